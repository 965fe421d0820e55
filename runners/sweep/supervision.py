"""Keeps jobs going until all have ended, or a signal stops them."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from runners.sweep.display import Display
from runners.sweep.job import Job, State
from runners.sweep.readings import last_lines, saved_record
from runners.system.signals import StopRequest, stop_on_signals

_POLL_SECONDS = 0.2


class Placement(Protocol):
    """Where jobs run. It sets their states, except for what an exit status decides."""

    @property
    def busy(self) -> bool: ...

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuses a job that could never start."""

    def has_room(self, job: Job) -> bool: ...

    def start(self, waiting: Sequence[Job]) -> None:
        """Takes those that it has room for."""

    def collect(self) -> dict[Job, int]:
        """The exit status of each job that has ended since the last call."""

    def stop(self, only: Job | None = None) -> None:
        """Asks one job to save and exit, or every job."""

    def kill(self) -> None: ...


# Between polls, it may add jobs and prune them. It returns whether it has more to add.
Steer = Callable[[Placement, Callable[[str], None]], bool]


def supervise(jobs: Sequence[Job], placement: Placement, display: Display, steer: Steer | None = None) -> int | None:
    """Returns the signal that stopped the sweep, if one did."""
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
        more = False
        if not stopping:
            more = bool(steer and steer(placement, display.say))
            placement.start([job for job in jobs if job.state is State.WAITING])
        display.update()
        if not placement.busy and not more and (stopping or all(job.state is not State.WAITING for job in jobs)):
            return
        time.sleep(_POLL_SECONDS)


def _settle(job: Job, status: int, stopping: bool) -> None:
    if job.pruned:
        job.state = State.PRUNED
    elif status == 0:  # Experiment.max_minutes stops a run with 0 too
        record = saved_record(job.run_dir)
        job.state = State.FINISHED if record and record.status == "finished" else State.STOPPED
    elif stopping and (status > 128 or status == -signal.SIGTERM):
        job.state = State.STOPPED
    else:
        job.state, job.failure = State.FAILED, _failure(job, status)


def _failure(job: Job, status: int) -> str:
    if status < 0:
        return f"signal {-status} killed it{', as happens when memory runs out' if status == -9 else ''}"
    if status in range(129, 128 + signal.NSIG):
        return f"signal {status - 128} stopped it"
    last = next((line.strip() for line in reversed(last_lines(job.log)) if line.strip()), "")
    return f"exit status {status}: {last}"


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """`stop_on_signals` hands a second Ctrl-C to the handler before it. Make that one raise."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
