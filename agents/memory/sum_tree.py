"""Sampling in proportion to priorities."""

import math

import numpy as np

# NumPy's cost is per call, not per element, so a wide, shallow tree beats a binary one.
_BRANCHES = 32


class SumTree:
    """A tree of sums over priorities. Parents are always summed afresh, so rounding errors never build up."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # leaves first
        while not self._levels or size > 1:
            size = math.ceil(size / _BRANCHES)
            self._levels.append(np.zeros(size * _BRANCHES))

    @property
    def leaves(self) -> np.ndarray:
        return self._levels[0]

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, indices: np.ndarray, priorities: np.ndarray | float) -> None:
        self.leaves[indices] = priorities
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            indices = indices // _BRANCHES
            parents[indices] = children.reshape(-1, _BRANCHES)[indices].sum(axis=1)

    def load(self, leaves: np.ndarray) -> None:
        self.leaves[:] = leaves
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            parents[: len(children) // _BRANCHES] = children.reshape(-1, _BRANCHES).sum(axis=1)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """Returns the index of the leaf at each fraction, in [0, 1), of the total. Its priority is never 0."""
        nodes = np.zeros(len(fractions), np.int64)
        rows = np.arange(len(fractions))
        mass = fractions * self.total
        for level in reversed(self._levels):
            children = level.reshape(-1, _BRANCHES)[nodes]
            ends = children.cumsum(axis=1)
            mass = np.clip(mass, 0, np.nextafter(ends[:, -1], 0))  # rounding must not carry it past the last child
            chosen = (ends <= mass[:, None]).sum(axis=1)
            mass = mass - (ends[rows, chosen] - children[rows, chosen])
            nodes = nodes * _BRANCHES + chosen
        return nodes
