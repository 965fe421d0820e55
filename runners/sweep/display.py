"""Shows progress on stderr: one live table in a terminal, plain lines elsewhere."""

import collections
import contextlib
import datetime
import time
from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from envs.words import counted
from runners.sweep.job import Job, JobState
from runners.sweep.run_files import RunProgress, live_progress, saved_progress

_SECONDS_BETWEEN_TABLES = 1
_SECONDS_BETWEEN_LINES = 60
_COLOURS = {JobState.RUNNING: "cyan", JobState.FAILED: "red", JobState.STOPPED: "yellow", JobState.FINISHED: "green"}
_WIDE_COLUMNS = 110
_MOST_SECONDS_LEFT = 10**10  # a timedelta overflows on far more


def tally(jobs: Sequence[Job]) -> str:
    """Returns the jobs counted in words, such as "3 runs: 2 finished, 1 failed"."""
    counts = collections.Counter(job.state for job in jobs)
    states = ", ".join(f"{counts[state]:,} {state}" for state in reversed(JobState) if counts[state])
    return f"{counted(len(jobs), 'run')}: {states}"


def show_score(progress: RunProgress) -> str:
    return "" if progress.recent_score is None else f"{progress.recent_score:,.1f}"


class Display:
    """Shows the states of `jobs`, a list that may grow."""

    def __init__(self, jobs: Sequence[Job], console: Console | None = None) -> None:
        self._jobs = jobs
        self._console = console or Console(stderr=True)
        self._shown_states = {job: job.state for job in jobs}
        self._shown_at = time.monotonic()
        self._live = None
        if self._console.is_interactive:
            self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()

    def update(self) -> None:
        changed = [job for job in self._jobs if job.state is not self._shown_states.get(job, JobState.WAITING)]
        self._shown_states |= {job: job.state for job in changed}
        period = _SECONDS_BETWEEN_TABLES if self._live else _SECONDS_BETWEEN_LINES
        is_due = time.monotonic() - self._shown_at >= period
        if is_due:
            self._shown_at = time.monotonic()
        if self._live:
            if is_due or changed:
                with contextlib.suppress(OSError):
                    self._live.update(self._table(), refresh=True)
            return
        for job in changed:
            line = f"{job.name}: {_state(job)}"
            if job.state is JobState.FAILED:
                line += f", see {job.log}"
            self.say(line)
        if is_due:
            self.say(tally(self._jobs))
            for job in (job for job in self._jobs if job.state is JobState.RUNNING):
                progress = live_progress(job.run_dir)
                score = show_score(progress) or "none"
                self.say(f"  {job.name}: step {progress.step:,}/{job.steps:,}, recent score {score}")

    def say(self, message: str) -> None:
        with contextlib.suppress(OSError):  # a terminal that hung up must not keep the runs from saving
            self._console.out(message, highlight=False)

    def close(self) -> None:
        if self._live:
            with contextlib.suppress(OSError):
                self._live.stop()

    def _table(self) -> Group:
        """Returns a table of as many runs as the terminal has lines for, with those that need watching first."""
        jobs = sorted(self._jobs, key=lambda job: list(JobState).index(job.state))[: max(1, self._console.height - 4)]
        wide = self._console.width >= _WIDE_COLUMNS
        table = Table(Column("run", overflow="fold"), Column("state", no_wrap=True), box=None, pad_edge=False)
        if wide:
            table.add_column("")  # for the bar
            titles = ["step", "score", "steps/s", "left"]
        else:
            titles = ["step", "score", "left"]
        for title in titles:
            table.add_column(title, justify="right", no_wrap=True)
        for job in jobs:
            table.add_row(*_row(job, wide))
        total = tally(self._jobs)
        hidden = len(self._jobs) - len(jobs)
        if hidden:
            total += f" ({hidden:,} not shown)"
        return Group(table, Text(total))


def _row(job: Job, wide: bool) -> list[RenderableType]:
    progress = live_progress(job.run_dir) if job.state is JobState.RUNNING else saved_progress(job.run_dir)
    step = min(progress.step, job.steps)
    speed = ""
    time_left = ""
    if progress.steps_per_second:
        speed = f"{progress.steps_per_second:,.0f}"
        seconds = round((job.steps - step) / progress.steps_per_second)
        time_left = str(datetime.timedelta(seconds=min(seconds, _MOST_SECONDS_LEFT)))
    name = Text(job.name)
    state = Text(_state(job), _COLOURS.get(job.state, "dim"))
    if wide:
        bar = ProgressBar(job.steps, step, width=12)
        return [name, state, bar, f"{step:,}/{job.steps:,}", show_score(progress), speed, time_left]
    return [name, state, f"{step / job.steps:.0%}", show_score(progress), time_left]


def _state(job: Job) -> str:
    return f"running on {job.place}" if job.state is JobState.RUNNING and job.place else job.state.value
