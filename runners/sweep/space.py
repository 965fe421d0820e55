"""What --search says: the range or the choices of each binding."""

import dataclasses
import json
import math
import re
from collections.abc import Sequence
from typing import Any

from envs.settings import InputError
from runners.config.command_line import parse_value
from runners.config.gin_files import Binding
from runners.config.resolve import GAME_BINDINGS, cleaned
from runners.sweep.axes import SEED

ORIGIN = "--search"
_FORMS = "expected a binding, then log(1e-5, 1e-2), uniform(0.95, 0.999) or choices such as [1, 3, 5]"
# These say how a trial is judged, so all trials must share them.
_NOT_SEARCHED = {
    SEED: "Give --seeds",
    **dict.fromkeys(GAME_BINDINGS, "Give --games"),
    "Experiment.eval_period_steps": "Set it with --gin_param",
}


@dataclasses.dataclass(frozen=True)
class Choices:
    """The values that a search may give a binding, listed one by one."""

    values: list[Any]  # as JSON reads them back

    @property
    def size(self) -> float:
        return len(self.values)

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def __str__(self) -> str:
        return repr(self.values)


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers that a search may give a binding, with both ends included."""

    low: float
    high: float
    log: bool
    whole: bool  # the binding takes whole numbers only

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.whole else math.inf

    def rounded(self, value: float) -> float:
        """Returns `value` to three digits, of itself or of the range if that is narrower. More would be clutter."""
        if self.whole:
            return value
        scale = self.high - self.low
        if self.log:
            scale = min(scale, value)
        decimals = 2 - math.floor(math.log10(scale))
        return min(max(round(value, decimals), self.low), self.high)

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, (int, float)) and self.low <= value <= self.high

    def __str__(self) -> str:
        return f"{'log' if self.log else 'uniform'}({self.low!r}, {self.high!r})"


Space = dict[str, Choices | Range]


def read_space(texts: Sequence[str]) -> Space:
    """Returns what each --search flag offers, by the name of its binding."""
    space: Space = {}
    for text in texts:
        name, _, rest = (part.strip() for part in text.partition("="))
        if name in space:
            raise InputError(f"--search names {name} twice. Drop one.")
        if name in _NOT_SEARCHED:
            raise InputError(f"--search cannot vary {name}, since every trial is judged alike. {_NOT_SEARCHED[name]}.")
        call = re.fullmatch(r"(log|uniform)\s*\((.*)\)", rest)
        if call:
            space[name] = _range(text, name, parse_value(f"[{call[2]}]"), log=call[1] == "log")
        else:
            space[name] = _choices(text, name, rest)
    return dict(sorted(space.items()))


def _choices(text: str, name: str, listed: str) -> Choices:
    values = parse_value(listed) if listed.startswith("[") else None
    if not isinstance(values, list) or not values:
        raise InputError(f"--search={text!r}: {_FORMS}.")
    for value in values:
        cleaned(Binding(name, value, ORIGIN))  # refuses an unknown name, or a value out of range
    distinct = dict.fromkeys(json.dumps(value) for value in values)
    return Choices([json.loads(one) for one in distinct])


def _range(text: str, name: str, ends: Any, log: bool) -> Range:
    if not (isinstance(ends, list) and len(ends) == 2 and all(type(end) in (int, float) for end in ends)):
        raise InputError(f"--search={text!r}: a range takes two numbers, as in log(1e-5, 1e-2).")
    stored = [cleaned(Binding(name, end, ORIGIN)) for end in ends]
    if not ends[0] < ends[1]:
        raise InputError(f"--search={text!r}: the first number must be below the second.")
    if log and ends[0] <= 0:
        raise InputError(f"--search={text!r}: a log range must start above 0. Use uniform, or a small number.")
    whole = all(isinstance(value, int) for value in stored)
    low, high = map(int if whole else float, ends)
    return Range(low, high, log, whole)
