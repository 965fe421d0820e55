"""Progress on stderr: one live table in a terminal, plain lines elsewhere."""

import collections
import contextlib
import datetime
import time
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from runners.sweep.job import Job, State
from runners.sweep.readings import Reading, live_reading, saved_reading

_SECONDS_BETWEEN_TABLES, _SECONDS_BETWEEN_LINES = 1, 60
_COLOURS = {State.RUNNING: "cyan", State.FAILED: "red", State.STOPPED: "yellow", State.FINISHED: "green"}
_WIDE_COLUMNS = 110


def tally(jobs: Sequence[Job]) -> str:
    counts = collections.Counter(job.state for job in jobs)
    states = ", ".join(f"{counts[state]:,} {state}" for state in reversed(State) if counts[state])
    return f"{len(jobs):,} run{'s' * (len(jobs) != 1)}: {states}"


def show_score(reading: Reading) -> str:
    return "" if reading.recent_score is None else f"{reading.recent_score:,.1f}"


class Display:
    def __init__(self, jobs: Sequence[Job], console: Console | None = None) -> None:
        self._jobs, self._console = jobs, console or Console(stderr=True)
        self._shown_states = {job: job.state for job in jobs}
        self._shown_at = time.monotonic()
        self._live = None
        if self._console.is_interactive:
            self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()

    def update(self) -> None:
        changed = [job for job in self._jobs if job.state is not self._shown_states.get(job, State.WAITING)]
        self._shown_states |= {job: job.state for job in changed}
        is_due = time.monotonic() - self._shown_at >= (
            _SECONDS_BETWEEN_TABLES if self._live else _SECONDS_BETWEEN_LINES
        )
        if is_due:
            self._shown_at = time.monotonic()
        if self._live:
            if is_due or changed:
                with contextlib.suppress(OSError):
                    self._live.update(self._table(), refresh=True)
            return
        for job in changed:
            self.say(f"{job.name}: {_state(job)}{f', see {job.log}' if job.state is State.FAILED else ''}")
        if is_due:
            self.say(tally(self._jobs))
            for job in (job for job in self._jobs if job.state is State.RUNNING):
                reading = live_reading(job.run_dir)
                score = show_score(reading) or "none"
                self.say(f"  {job.name}: step {reading.step:,}/{job.steps:,}, recent score {score}")

    def say(self, message: str) -> None:
        with contextlib.suppress(OSError):  # a terminal that hung up must not keep the runs from saving
            self._console.out(message, highlight=False)

    def close(self) -> None:
        if self._live:
            with contextlib.suppress(OSError):
                self._live.stop()

    def _table(self) -> Group:
        """As many runs as the terminal has lines for, those that need watching first."""
        jobs = sorted(self._jobs, key=lambda job: list(State).index(job.state))[: max(1, self._console.height - 4)]
        wide = self._console.width >= _WIDE_COLUMNS
        numbers = ["step", "score", "steps/s", "left"] if wide else ["step", "score", "left"]
        table = Table(
            Column("run", overflow="fold"),
            Column("state", no_wrap=True),
            *[""] * wide,
            *(Column(name, justify="right", no_wrap=True) for name in numbers),
            box=None,
            pad_edge=False,
        )
        for job in jobs:
            reading = (live_reading if job.state is State.RUNNING else saved_reading)(job.run_dir)
            step, speed = min(reading.step, job.steps), reading.steps_per_second
            cells = {
                "step": f"{step:,}/{job.steps:,}" if wide else f"{step / job.steps:.0%}",
                "score": show_score(reading),
                "steps/s": f"{speed:,.0f}" if speed else "",
                "left": str(datetime.timedelta(seconds=min(round((job.steps - step) / speed), 10**10)))
                if speed
                else "",
            }
            bar = [ProgressBar(job.steps, step, width=12)] * wide
            table.add_row(
                Text(job.name), Text(_state(job), _COLOURS.get(job.state, "dim")), *bar, *map(cells.get, numbers)
            )
        hidden = len(self._jobs) - len(jobs)
        return Group(table, Text(tally(self._jobs) + (f" ({hidden:,} not shown)" if hidden else "")))


def _state(job: Job) -> str:
    return f"running on {job.place}" if job.state is State.RUNNING and job.place else job.state.value
