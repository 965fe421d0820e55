"""0-1 Knapsack: pack items until none fits. The score is their value."""

from typing import NamedTuple

import numpy as np
from graph_env import GraphEnv, subsets

import qcade


class Items(NamedTuple):
    weights: np.ndarray
    values: np.ndarray
    capacity: float


class Knapsack(GraphEnv):
    """Two items are joined if both would fit together."""

    num_features = 5
    instance: Items

    def draw_instance(self, size: int) -> Items:
        weights, values = self.np_random.uniform(0.05, 1, (2, size))
        return Items(weights, values, max(weights.max(), self.np_random.uniform(0.3, 0.5) * weights.sum()))

    def allowed(self) -> np.ndarray:
        return self.unpicked(len(self.instance.weights)) & (self.instance.weights <= self._room())

    def reward(self) -> float:
        return float(self.instance.values[self.picked[-1]])

    def graph(self, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        (weights, values, _), room = self.instance, self._room()
        shares = weights / np.maximum(room, weights)
        features = np.column_stack([weights, values, values / (values + weights), shares, np.full(len(weights), room)])
        return allowed, features, (weights[:, None] + weights <= room) & ~np.eye(len(weights), dtype=bool)

    def greedy_action(self) -> int:
        """The most value for its weight."""
        return int(np.argmax(np.where(self.allowed(), self.instance.values / self.instance.weights, -1)))

    def optimum(self) -> float:
        weights, values, capacity = self.instance
        packs = subsets(len(weights))
        return float((packs @ values)[packs @ weights <= capacity].max())

    def drawing(self) -> tuple[np.ndarray, list[tuple[int, int]]]:
        return np.column_stack([self.instance.weights, self.instance.values]), []

    def _room(self) -> float:
        return max(0.0, self.instance.capacity - self.instance.weights[self.picked].sum())


qcade.register_env("Knapsack-v0", Knapsack)
