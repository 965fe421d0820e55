"""Keeps jobs going until all have ended, or a signal stops them."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from runners.sweep.display import Display
from runners.sweep.job import Job, JobState
from runners.sweep.run_files import has_finished, last_lines
from runners.system.signals import StopRequest, stop_on_signals

_POLL_SECONDS = 0.2


class Placement(Protocol):
    """Where jobs run. It sets their states, except for what an exit status decides."""

    @property
    def busy(self) -> bool:
        """Whether any job that it took has yet to end."""

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuses a job that could never start."""

    def has_room(self, job: Job) -> bool:
        """Returns whether it could take `job` now."""

    def start(self, waiting: Sequence[Job]) -> None:
        """Takes the waiting jobs that it has room for."""

    def collect(self) -> dict[Job, int]:
        """Returns the exit status of each job that has ended since the last call."""

    def stop(self, only: Job | None = None) -> None:
        """Asks one job to save and exit, or every job."""

    def kill(self) -> None:
        """Ends every job at once, without a save."""


# A function that is called between polls, and may add jobs and prune them. It returns whether it has more to add.
Steer = Callable[[Placement, Callable[[str], None]], bool]


def supervise(jobs: Sequence[Job], placement: Placement, display: Display, steer: Steer | None = None) -> int | None:
    """Runs the jobs until all have ended. Returns the signal that stopped the sweep, if one did."""
    with _interruptible(), stop_on_signals() as stop:
        try:
            _run(jobs, placement, display, stop, steer)
        except KeyboardInterrupt:
            placement.kill()
        finally:
            placement.stop()
    return stop.signal


def _run(jobs: Sequence[Job], placement: Placement, display: Display, stop: StopRequest, steer: Steer | None) -> None:
    stopping = False
    while True:
        for job, status in placement.collect().items():
            _settle(job, status, stopping)
        if stop.signal and not stopping:
            stopping = True
            placement.stop()
            display.say(
                "Saving every run. A second Ctrl-C does not wait, and loses the steps since the last checkpoint."
            )
        more_to_come = False
        if not stopping:
            if steer:
                more_to_come = steer(placement, display.say)
            placement.start([job for job in jobs if job.state is JobState.WAITING])
        display.update()
        some_will_start = not stopping and any(job.state is JobState.WAITING for job in jobs)
        if not (placement.busy or more_to_come or some_will_start):
            return
        time.sleep(_POLL_SECONDS)


def _settle(job: Job, status: int, stopping: bool) -> None:
    """Sets the state of a job whose process has ended with the exit status `status`."""
    if job.pruned:
        job.state = JobState.PRUNED
    elif status == 0:  # Experiment.max_minutes stops a run with 0 too
        job.state = JobState.FINISHED if has_finished(job.run_dir) else JobState.STOPPED
    elif stopping and (status > 128 or status == -signal.SIGTERM):
        job.state = JobState.STOPPED
    else:
        job.fail(_failure(job, status))


def _failure(job: Job, status: int) -> str:
    """Returns, in words, why a job's process ended badly."""
    if status == -9:
        return "signal 9 killed it, as happens when memory runs out"
    if status < 0:
        return f"signal {-status} killed it"
    if status in range(129, 128 + signal.NSIG):
        return f"signal {status - 128} stopped it"
    last = next((line.strip() for line in reversed(last_lines(job.log)) if line.strip()), "")
    return f"exit status {status}: {last}"


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Makes a second Ctrl-C raise KeyboardInterrupt. `stop_on_signals` hands it to the handler that this sets."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
