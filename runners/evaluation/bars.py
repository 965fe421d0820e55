"""The scale of the bar chart in which a video shows a policy's outputs."""

import math
from typing import NamedTuple

import numpy as np

from envs.protocol import Spec

_MAX_BARS = 18


class Bar(NamedTuple):
    """An action's index, and its Q-value, probability or continuous value."""

    action: int
    value: float


class BarChart:
    """Turns outputs into bars that start from zero, on an axis from `low` to `high` that only ever widens."""

    def __init__(self, spec: Spec, output_kind: str) -> None:
        self._kind = output_kind
        self.low = 0.0
        self.high = 1.0 if output_kind in ("logits", "keys") else 0.0
        if spec.action_low is not None and spec.action_high is not None:
            self.low, self.high = min(0, *spec.action_low), max(0, *spec.action_high)

    def update(self, outputs: np.ndarray, mask: np.ndarray | None) -> list[Bar]:
        """Returns a bar for each allowed action, or for the best of very many, and widens the axis to hold them."""
        actions = np.arange(len(outputs)) if mask is None else np.flatnonzero(mask)
        values = np.nan_to_num(outputs[actions])
        if self._kind == "logits":
            values = np.exp(values - np.logaddexp.reduce(values))
        shown = np.sort(np.argsort(-values)[:_MAX_BARS])
        if self._kind == "q_values":
            self.low = min(self.low, -_round_up(-values[shown].min()))
            self.high = max(self.high, _round_up(values[shown].max()))
        return [Bar(*bar) for bar in zip(actions[shown].tolist(), values[shown].tolist(), strict=True)]

    def position(self, value: float) -> float:
        """Returns where `value` lies, from 0 at the axis's left end to 1 at its right."""
        return float(np.clip((value - self.low) / ((self.high - self.low) or 1), 0, 1))

    def ticks(self) -> list[float]:
        """Returns the values to label: both ends, and zero or the middle if its label has room."""
        inner = 0.0 if self.low < 0 < self.high else (self.low + self.high) / 2
        if 0.19 < self.position(inner) < 0.81:
            return [self.low, inner, self.high]
        return [self.low, self.high]


def _round_up(value: float) -> float:
    """Rounds up to 1, 2 or 5 times a power of ten. Returns 0 for anything that is not positive."""
    if value <= 0:
        return 0.0
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= value)
