"""Places jobs on this machine, as many at once as its cores and memory allow."""

import dataclasses
from collections.abc import Mapping, Sequence

from envs.settings import InputError
from runners.sweep.job import Job, State
from runners.sweep.process import TrainerProcess
from runners.system.hardware import show_bytes


@dataclasses.dataclass(frozen=True)
class Capacity:
    cores: int
    memory_bytes: int
    most_jobs: int | None = None  # stands in for the cores

    def holds(self, jobs: Sequence[Job]) -> bool:
        return len(self.admit([], jobs)) == len(jobs)

    def admit(self, running: Sequence[Job], waiting: Sequence[Job]) -> list[Job]:
        """Those that can start now. A small job may pass a large one that has to wait."""
        admitted: list[Job] = []
        free_cores = self.cores - sum(job.cores for job in running)
        free_bytes = self.memory_bytes - sum(job.memory_bytes for job in running)
        for job in waiting:
            others = len(running) + len(admitted)
            has_cores = others < self.most_jobs if self.most_jobs else not others or job.cores <= free_cores
            if has_cores and job.memory_bytes <= free_bytes:
                admitted.append(job)
                free_cores, free_bytes = free_cores - job.cores, free_bytes - job.memory_bytes
        return admitted

    def refuse_oversized(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if not self.holds([job]):
                raise InputError(
                    f"{job.name} needs {show_bytes(job.memory_bytes)} of memory, and {show_bytes(self.memory_bytes)} "
                    "is available here. Lower Replay.capacity, or use a cluster."
                )


class LocalPlacement:
    def __init__(self, capacity: Capacity, gpus: Mapping[int, int] | None = None) -> None:
        """`gpus` gives the free bytes of each, or 0 where those are unknown."""
        self._capacity, self._gpus = capacity, gpus or {}
        self._processes: dict[Job, TrainerProcess] = {}
        self._gpu_of: dict[Job, int] = {}

    @property
    def busy(self) -> bool:
        return bool(self._processes)

    def check(self, jobs: Sequence[Job]) -> None:
        self._capacity.refuse_oversized(jobs)

    def has_room(self, job: Job) -> bool:
        return self._capacity.holds([*self._processes, job]) and (not self._gpus or self._gpu_for(job) is not None)

    def _gpu_for(self, job: Job) -> int | None:
        """The least used of those that have room. An idle one takes any job."""
        jobs = {gpu: [other for other, place in self._gpu_of.items() if place == gpu] for gpu in self._gpus}
        roomy = [
            gpu
            for gpu, free in self._gpus.items()
            if not (free and jobs[gpu]) or sum(one.gpu_bytes for one in (*jobs[gpu], job)) <= free
        ]
        return min(roomy, key=lambda gpu: len(jobs[gpu]), default=None)

    def start(self, waiting: Sequence[Job]) -> None:
        for job in self._capacity.admit(list(self._processes), waiting):
            flags = []
            if self._gpus:
                if (gpu := self._gpu_for(job)) is None:
                    continue
                self._gpu_of[job], flags, job.place = gpu, [f"--gpu={gpu}"], f"GPU {gpu}" if gpu >= 0 else ""
            try:
                self._processes[job], job.state = TrainerProcess(job, flags), State.RUNNING
            except OSError as error:
                job.state, job.failure = State.FAILED, f"it could not start: {error}"
                self._gpu_of.pop(job, None)

    def collect(self) -> dict[Job, int]:
        ended = {job: status for job, process in self._processes.items() if (status := process.poll()) is not None}
        for job in ended:
            del self._processes[job]
            self._gpu_of.pop(job, None)
        return ended

    def stop(self, only: Job | None = None) -> None:
        for job, process in self._processes.items():
            if only in (None, job):
                process.stop()

    def kill(self) -> None:
        while self._processes:
            job, process = self._processes.popitem()
            process.kill()
            job.state = State.STOPPED
