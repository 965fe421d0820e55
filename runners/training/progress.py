"""Progress on stderr: a bar in a terminal, plain lines elsewhere."""

import sys
import time

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30
_FORMAT = "step {n:,}/{total:,}, {rate_noinv_fmt}{postfix}, {remaining} left"


class Progress:
    def __init__(self, step: int, budget_steps: int, quiet: bool = False) -> None:
        self._first_step, self._budget_steps, self._quiet = step, budget_steps, quiet
        self._started = self._last_line = time.monotonic()
        self._bar = None
        if sys.stderr.isatty() and not quiet:
            bar_format = "{percentage:3.0f}%|{bar}| " + _FORMAT
            self._bar = tqdm(
                total=budget_steps, initial=step, unit=" steps", bar_format=bar_format, smoothing=0.05, mininterval=0.5
            )

    def update(self, step: int, recent_score: float | None) -> None:
        score = "no game finished yet" if recent_score is None else f"recent score {recent_score:.1f}"
        step, now = min(step, self._budget_steps), time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(score, refresh=False)
            self._bar.update(step - self._bar.n)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES or step == self._budget_steps:
            self._last_line = now
            options = {"unit": " steps", "bar_format": _FORMAT, "postfix": score, "initial": self._first_step}
            self.say(tqdm.format_meter(step, self._budget_steps, now - self._started, **options))

    def say(self, message: str) -> None:
        if not self._quiet:
            tqdm.write(message, file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
