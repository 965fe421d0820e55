"""Places jobs on this machine, as many at once as its cores and memory allow."""

import dataclasses
from collections.abc import Mapping, Sequence

from envs.settings import InputError
from runners.sweep.job import Job, JobState
from runners.sweep.process import TrainerProcess
from runners.system.hardware import show_bytes


@dataclasses.dataclass(frozen=True)
class Capacity:
    """The cores and RAM that this machine has for jobs."""

    cores: int
    memory_bytes: int
    most_jobs: int | None = None  # stands in for the cores

    def holds(self, jobs: Sequence[Job]) -> bool:
        """Returns whether all of `jobs` can run at once."""
        return len(self.admit([], jobs)) == len(jobs)

    def admit(self, running: Sequence[Job], waiting: Sequence[Job]) -> list[Job]:
        """Returns the waiting jobs that can start now. A small job may pass a large one that has to wait."""
        admitted: list[Job] = []
        free_cores = self.cores - sum(job.cores for job in running)
        free_bytes = self.memory_bytes - sum(job.memory_bytes for job in running)
        for job in waiting:
            if self._has_cores(job, len(running) + len(admitted), free_cores) and job.memory_bytes <= free_bytes:
                admitted.append(job)
                free_cores -= job.cores
                free_bytes -= job.memory_bytes
        return admitted

    def _has_cores(self, job: Job, other_jobs: int, free_cores: int) -> bool:
        if self.most_jobs:
            return other_jobs < self.most_jobs
        return other_jobs == 0 or job.cores <= free_cores  # alone, a job may ask for more cores than there are

    def refuse_oversized(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if not self.holds([job]):
                raise InputError(
                    f"{job.name} needs {show_bytes(job.memory_bytes)} of memory, and {show_bytes(self.memory_bytes)} "
                    "is available here. Lower Replay.capacity, or use a cluster."
                )


class LocalPlacement:
    """The `Placement` that runs each job in a process on this machine."""

    def __init__(self, capacity: Capacity, gpus: Mapping[int, int] | None = None) -> None:
        """`gpus` gives the free bytes of each GPU, or 0 where those are unknown."""
        self._capacity = capacity
        self._gpus = gpus or {}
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
        """Returns the least used GPU that has room for `job`, or None. An idle one takes any job."""
        jobs_on_roomy_gpus = {}
        for gpu, free_bytes in self._gpus.items():
            others = [other for other, place in self._gpu_of.items() if place == gpu]
            needed_bytes = sum(one.gpu_bytes for one in (*others, job))
            if not others or not free_bytes or needed_bytes <= free_bytes:
                jobs_on_roomy_gpus[gpu] = len(others)
        return min(jobs_on_roomy_gpus, key=lambda gpu: jobs_on_roomy_gpus[gpu], default=None)

    def start(self, waiting: Sequence[Job]) -> None:
        for job in self._capacity.admit(list(self._processes), waiting):
            flags = []
            if self._gpus:
                gpu = self._gpu_for(job)
                if gpu is None:
                    continue
                self._gpu_of[job] = gpu
                flags = [f"--gpu={gpu}"]
                job.place = f"GPU {gpu}" if gpu >= 0 else ""
            try:
                self._processes[job] = TrainerProcess(job, flags)
                job.state = JobState.RUNNING
            except OSError as error:
                job.fail(f"it could not start: {error}")
                self._gpu_of.pop(job, None)

    def collect(self) -> dict[Job, int]:
        statuses = {job: process.poll() for job, process in self._processes.items()}
        ended = {job: status for job, status in statuses.items() if status is not None}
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
            job.state = JobState.STOPPED
