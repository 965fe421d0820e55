"""Numbers that change along a run."""

import dataclasses
import math
import re
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Straight lines between (position, value) points, level before the first and after the last.

    A position is a step, or a share of `Experiment.schedule_steps` such as '10%'. A lone number is a constant.
    """

    points: tuple[tuple[int | str, float], ...]

    expected = "a number, or (step, value) points such as [(0, 1.0), (15_000, 0.1), ('100%', 0.01)]"

    @classmethod
    def parse(cls, value: Any) -> "Schedule":
        points = value if isinstance(value, (list, tuple)) else [(0, value)]
        if not points or not all(isinstance(point, (list, tuple)) and len(point) == 2 for point in points):
            raise TypeError
        return cls(tuple((_position(position), _level(level)) for position, level in points))

    @property
    def literal(self) -> Any:
        return self.points if len(self.points) > 1 else self.points[0][1]

    @property
    def levels(self) -> list[float]:
        return [level for _, level in self.points]

    def steps(self, span_steps: int) -> list[float]:
        return [float(at[:-1]) / 100 * span_steps if isinstance(at, str) else at for at, _ in self.points]

    def at(self, step: int, span_steps: int) -> float:
        return float(np.interp(step, self.steps(span_steps), self.levels))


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
