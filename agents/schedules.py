"""Numbers that change along a run."""

import dataclasses
import math
import re
from typing import Any

import numpy as np

_WORDS = ("geometric", "restarting")


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Straight lines between (position, value) points, constant before the first and after the last.

    A position is a step, or a share of `Experiment.schedule_steps` such as '10%'. A lone number is a constant.
    Words may come before the points: 'geometric' moves by a constant factor a step, and 'restarting' counts
    positions from the last reset.
    """

    points: tuple[tuple[int | str, float], ...]
    geometric: bool = False
    restarting: bool = False

    expected = "a number, or (step, value) points such as [(0, 1.0), (15_000, 0.1), ('100%', 0.01)]"

    @classmethod
    def parse(cls, value: Any) -> "Schedule":
        """Returns the schedule that a config's value describes. Raises TypeError or ValueError if it is none."""
        items = value if isinstance(value, (list, tuple)) else [(0, value)]
        words = [item for item in items if isinstance(item, str)]
        points = [item for item in items if not isinstance(item, str)]
        if not points or not all(isinstance(point, (list, tuple)) and len(point) == 2 for point in points):
            raise TypeError
        unknown = [word for word in words if word not in _WORDS]
        if unknown:
            raise ValueError(f"a schedule knows the words {' and '.join(map(repr, _WORDS))}, not {unknown[0]!r}")
        parsed = cls(
            tuple((_position(at), _level(level)) for at, level in points),
            geometric="geometric" in words,
            restarting="restarting" in words,
        )
        if parsed.geometric and min(parsed.levels) <= 0:
            raise ValueError("a geometric schedule needs values above 0")
        return parsed

    @property
    def literal(self) -> Any:
        """The value that stands for this schedule in a config."""
        words = [word for word in _WORDS if getattr(self, word)]
        return (*words, *self.points) if len(self.points) > 1 else self.points[0][1]

    @property
    def levels(self) -> list[float]:
        """The value at each point."""
        return [level for _, level in self.points]

    def steps(self, span_steps: int) -> list[float]:
        """Returns the step of each point, where '100%' is `span_steps`."""
        return [float(at[:-1]) / 100 * span_steps if isinstance(at, str) else at for at, _ in self.points]

    def at(self, step: int, span_steps: int) -> float:
        if self.geometric:
            return float(np.exp(np.interp(step, self.steps(span_steps), np.log(self.levels))))
        return float(np.interp(step, self.steps(span_steps), self.levels))

    def mapped(self, function: Any) -> "Schedule":
        """Returns the same schedule with `function` applied to each value."""
        return dataclasses.replace(self, points=tuple((at, function(level)) for at, level in self.points))


def levels(value: float | Schedule) -> list[float]:
    """Returns the value at each point of a schedule, or a plain number as a list of one."""
    return value.levels if isinstance(value, Schedule) else [value]


def _level(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not math.isfinite(value):
        raise TypeError
    return float(value)


def _position(value: Any) -> int | str:
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?%", value):
        return value
    if _level(value) < 0 or value != int(value):
        raise ValueError(f"the position {value} is neither a whole number of steps nor a share such as '10%'")
    return int(value)
