"""Places jobs on a Ray cluster. Ray decides where; the runs meet only in shared storage."""

import collections
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from envs.settings import InputError
from runners.sweep.job import Job, JobState
from runners.sweep.node import JobActor, storage_fault
from runners.system.hardware import show_bytes
from runners.system.paths import start_folder

_MOST_SUBMITTED = 1000
_MOST_LOSSES = 10  # a run that takes its node down with it must not do so for ever
_CHECK_SECONDS = 120
_KILL_SECONDS = 5


class RayPlacement:
    """The `Placement` that gives each job a `JobActor` on a Ray cluster."""

    def __init__(self, gpus_per_run: float, most_jobs: int | None) -> None:
        self._gpus = gpus_per_run
        self._most_jobs = most_jobs or _MOST_SUBMITTED
        self._actor_class = ray.remote(JobActor)
        self._actors: dict[Job, Any] = {}
        self._polls: dict[Any, Job] = {}  # one unanswered call to each actor
        self._losses: collections.Counter[Job] = collections.Counter()
        self._stopping = False

    def check(self, jobs: Sequence[Job], sweep_dir: Path | None = None) -> None:
        """Refuses a job that no node can hold, and any node that could get one but does not share `sweep_dir`."""
        nodes = [node for node in ray.nodes() if node["Alive"]]
        used: dict[str, str] = {}
        for job in {(job.cores, job.memory_bytes): job for job in jobs}.values():
            needs = {"CPU": job.cores, "memory": job.memory_bytes, "GPU": self._gpus}
            fitting = [node for node in nodes if _offers(node["Resources"], needs)]
            if not fitting:
                offers = "; ".join(sorted({_describe(node["Resources"]) for node in nodes}))
                raise InputError(f"{job.name} needs {_describe(needs)}, and no node has that. They offer {offers}.")
            used |= {node["NodeID"]: node["NodeManagerAddress"] for node in fitting}
        if sweep_dir:
            _check_storage(used, sweep_dir)

    @property
    def busy(self) -> bool:
        return bool(self._actors)

    def has_room(self, job: Job) -> bool:
        return len(self._actors) < self._most_jobs

    def start(self, waiting: Sequence[Job]) -> None:
        unsubmitted = [job for job in waiting if job not in self._actors]
        flags = [] if self._gpus else ["--gpu=-1"]
        for job in unsubmitted[: self._most_jobs - len(self._actors)]:
            request = self._actor_class.options(num_cpus=job.cores, memory=job.memory_bytes, num_gpus=self._gpus)
            self._actors[job] = request.remote(job, flags, start_folder())
            self._polls[self._actors[job].poll.remote(False)] = job

    def collect(self) -> dict[Job, int]:
        if not self._polls:
            return {}
        ended = {}
        answers, _ = ray.wait(list(self._polls), num_returns=len(self._polls), timeout=0)
        for answer in answers:
            job = self._polls.pop(answer)
            try:
                job.place, status = ray.get(answer)
            except RayTaskError as error:
                job.fail(f"it could not start: {error.cause}")
            except RayError as error:
                self._lose(job, error)
            else:
                if status is None:
                    job.state = JobState.RUNNING
                    self._polls[self._actors[job].poll.remote(self._stopping or job.pruned)] = job
                    continue
                ended[job] = status
            ray.kill(self._actors.pop(job))
        return ended

    def stop(self, only: Job | None = None) -> None:
        """Withdraws the jobs that Ray has not placed yet. A running one is told to stop with its next poll."""
        if only is None:
            self._stopping = True
        for answer, job in list(self._polls.items()):
            if job.state is JobState.WAITING and only in (None, job):
                del self._polls[answer]
                ray.kill(self._actors.pop(job))

    def kill(self) -> None:
        answers = [actor.kill.remote() for actor in self._actors.values()]
        if answers:
            ray.wait(answers, num_returns=len(answers), timeout=_KILL_SECONDS)
        self._polls.clear()
        while self._actors:
            job, actor = self._actors.popitem()
            ray.kill(actor)
            job.state = JobState.STOPPED

    def _lose(self, job: Job, error: RayError) -> None:
        """Settles a job whose actor has died. As a rule it waits again, to continue on another node."""
        self._losses[job] += 1
        if self._losses[job] >= _MOST_LOSSES:
            job.fail(f"Ray lost it {_MOST_LOSSES} times, last by {type(error).__name__}")
        elif job.pruned:
            job.state = JobState.PRUNED
        elif self._stopping:
            job.state = JobState.STOPPED
        else:
            job.state = JobState.WAITING


def _offers(resources: dict[str, float], needs: dict[str, float]) -> bool:
    return all(resources.get(name, 0) >= amount for name, amount in needs.items())


def _describe(resources: dict[str, float]) -> str:
    cpus, memory, gpus = (resources.get(name, 0) for name in ("CPU", "memory", "GPU"))
    return f"{cpus:g} CPU, {gpus:g} GPU and {show_bytes(memory)} of memory"


def _check_storage(addresses: dict[str, str], sweep_dir: Path) -> None:
    """Refuses the sweep unless each node shares its folder. `addresses` has each node's address, by its id."""
    probe = sweep_dir / f".probe-{uuid.uuid4().hex}"
    probe.mkdir()
    try:
        task = ray.remote(num_cpus=0, max_retries=0)(storage_fault)
        answers = {
            task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(probe): address
            for node, address in addresses.items()
        }
        for answer, address in answers.items():
            try:
                fault = ray.get(answer, timeout=_CHECK_SECONDS)
            except RayError as error:
                reason = str(error).strip().splitlines()[-1]
                raise InputError(f"The node {address} cannot run Qcade ({reason}). Install it on every node.") from None
            if fault:
                raise InputError(
                    f"--sweep_dir={sweep_dir}: the node {address} {fault}. A sweep on a cluster needs a folder that "
                    "every node mounts at the same path, such as on NFS, so that a run can continue anywhere."
                )
    finally:
        shutil.rmtree(probe, ignore_errors=True)
