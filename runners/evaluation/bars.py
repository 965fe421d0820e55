"""A policy's outputs as bars that start from zero, on an axis that only ever widens."""

import math
from typing import NamedTuple

import numpy as np

from envs.protocol import Spec

MOST_BARS = 18


class Bar(NamedTuple):
    action: int
    value: float


class Bars:
    def __init__(self, spec: Spec, output_kind: str) -> None:
        self._spec, self._kind = spec, output_kind
        self.low, self.high = 0.0, float(output_kind in ("logits", "keys"))
        if spec.action_low is not None and spec.action_high is not None:
            self.low, self.high = min(0, *spec.action_low), max(0, *spec.action_high)

    def of(self, outputs: np.ndarray, mask: np.ndarray | None) -> list[Bar]:
        """For the allowed actions, or for the best of very many."""
        actions = np.arange(len(outputs)) if mask is None else np.flatnonzero(mask)
        values = np.nan_to_num(outputs[actions])
        if self._kind == "logits":
            values = np.exp(values - np.logaddexp.reduce(values))
        shown = np.sort(np.argsort(-values)[:MOST_BARS])
        if self._kind == "q_values":
            self.low = min(self.low, -_round_up(-values[shown].min()))
            self.high = max(self.high, _round_up(values[shown].max()))
        return [Bar(*bar) for bar in zip(actions[shown].tolist(), values[shown].tolist(), strict=True)]

    def position(self, value: float) -> float:
        """From 0 at the axis's left end to 1 at its right."""
        return float(np.clip((value - self.low) / ((self.high - self.low) or 1), 0, 1))

    def ticks(self) -> list[float]:
        """The ends, and zero or the middle where its label has room."""
        inner = 0.0 if self.low < 0 < self.high else (self.low + self.high) / 2
        return [self.low, *[inner] * (0.19 < self.position(inner) < 0.81), self.high]


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten; 0 for anything that is not positive."""
    if value <= 0:
        return 0.0
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= value)
