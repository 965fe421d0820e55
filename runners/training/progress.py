"""Progress on stderr: a bar in a terminal, plain lines elsewhere."""

import collections
import datetime
import sys
import time

from rich import progress
from rich.console import Console

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_BARS = 30, 0.5
_SPEED_SAMPLES = 60  # the speed is that of the last half minute, since the warm-up is much faster than the rest


class Progress:
    def __init__(self, step: int, budget_steps: int, quiet: bool = False) -> None:
        self._budget_steps, self._quiet = budget_steps, quiet
        self._last_line = time.monotonic()
        self._samples = collections.deque([(step, self._last_line)], maxlen=_SPEED_SAMPLES)
        self._bar = None
        if sys.stderr.isatty() and not quiet:
            columns = progress.TaskProgressColumn(), progress.BarColumn(None), "{task.description}"
            self._bar = progress.Progress(
                *columns,
                console=Console(stderr=True),
                auto_refresh=False,
                expand=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._task = self._bar.add_task("", total=budget_steps, completed=step)
            self._bar.start()
            self._bar.console.show_cursor()  # a process that is killed could not bring it back

    def update(self, step: int, recent_score: float | None) -> None:
        step, now = min(step, self._budget_steps), time.monotonic()
        is_last = step == self._budget_steps
        if now - self._samples[-1][1] < _SECONDS_BETWEEN_BARS and not is_last:
            return
        self._samples.append((step, now))
        if self._bar is not None:
            self._bar.update(self._task, completed=step, description=self._line(recent_score), refresh=True)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES or is_last:
            self._last_line = now
            self.say(self._line(recent_score))

    def say(self, message: str) -> None:
        if self._bar is not None:
            self._bar.console.out(message, highlight=False)
        elif not self._quiet:
            print(message, file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        """Prints a note, even in a quiet run."""
        if self._bar is not None:
            self.say(f"Note: {message}")
        else:
            print(f"Note: {message}", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _line(self, recent_score: float | None) -> str:
        (first_step, first_time), (step, now) = self._samples[0], self._samples[-1]
        speed = (step - first_step) / max(now - first_time, 1e-9)
        score = "no game finished yet" if recent_score is None else f"recent score {recent_score:.1f}"
        left = datetime.timedelta(seconds=round(min((self._budget_steps - step) / speed, 1e10))) if speed > 0 else "?"
        return f"step {step:,}/{self._budget_steps:,}, {speed:,.0f} steps/s, {score}, {left} left"
