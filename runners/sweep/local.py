"""Places jobs on this machine, as many at once as its cores and memory allow."""

import dataclasses
from collections.abc import Sequence

from envs.settings import InputError
from runners.machine import show_bytes
from runners.sweep.job import Job, State
from runners.sweep.process import TrainerProcess


@dataclasses.dataclass(frozen=True)
class Capacity:
    cores: int
    memory_bytes: int
    most_jobs: int | None = None  # stands in for the cores

    def holds(self, jobs: Sequence[Job]) -> bool:
        if self.most_jobs:
            has_cores = len(jobs) <= self.most_jobs
        else:
            has_cores = len(jobs) == 1 or sum(job.cores for job in jobs) <= self.cores
        return has_cores and sum(job.memory_bytes for job in jobs) <= self.memory_bytes

    def admit(self, running: Sequence[Job], waiting: Sequence[Job]) -> list[Job]:
        """Those that can start now. A small job may pass a large one that has to wait."""
        admitted: list[Job] = []
        for job in waiting:
            if self.holds([*running, *admitted, job]):
                admitted.append(job)
        return admitted

    def refuse_oversized(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if not self.holds([job]):
                raise InputError(
                    f"{job.name} needs {show_bytes(job.memory_bytes)} of memory, and {show_bytes(self.memory_bytes)} "
                    "is available here. Lower Replay.capacity, or use a cluster."
                )


class LocalPlacement:
    def __init__(self, capacity: Capacity, gpus: Sequence[int] = ()) -> None:
        self._capacity, self._gpus = capacity, gpus
        self._processes: dict[Job, TrainerProcess] = {}
        self._gpu_of: dict[Job, int] = {}

    @property
    def busy(self) -> bool:
        return bool(self._processes)

    def start(self, waiting: Sequence[Job]) -> None:
        for job in self._capacity.admit(list(self._processes), waiting):
            flags = []
            if self._gpus:
                gpu = self._gpu_of[job] = min(self._gpus, key=list(self._gpu_of.values()).count)
                flags, job.place = [f"--gpu={gpu}"], f"GPU {gpu}" if gpu >= 0 else ""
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

    def stop(self) -> None:
        for process in self._processes.values():
            process.stop()

    def kill(self) -> None:
        while self._processes:
            job, process = self._processes.popitem()
            process.kill()
            job.state = State.STOPPED
