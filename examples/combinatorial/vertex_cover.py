"""Minimum vertex cover: pick vertices until every edge touches one. The score is minus their number."""

import numpy as np
from graph_env import GraphEnv, subsets

import qcade

EDGE_PROBABILITY = 0.4


class VertexCover(GraphEnv):
    """An instance is a symmetric `[node, node]` matrix of booleans. The agent sees the uncovered edges."""

    num_features = 1
    instance: np.ndarray

    def draw_instance(self, size: int) -> np.ndarray:
        upper = np.triu(self.np_random.random((size, size)) < EDGE_PROBABILITY, 1)
        return upper | upper.T if upper.any() else self.draw_instance(size)

    def allowed(self) -> np.ndarray:
        return np.asarray(self._uncovered().any(axis=1))

    def reward(self) -> float:
        return -1.0

    def graph(self, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        edges = self._uncovered()
        return allowed, edges.sum(axis=1, keepdims=True) / 4, edges  # degrees, scaled to about 1

    def greedy_action(self) -> int:
        """The vertex with the most uncovered edges."""
        return int(self._uncovered().sum(axis=1).argmax())

    def optimum(self) -> float:
        picks, (starts, ends) = subsets(len(self.instance)), np.nonzero(self.instance)
        covers = picks[(picks[:, starts] | picks[:, ends]).all(axis=1)]
        return -float(covers.sum(axis=1).min())

    def drawing(self) -> tuple[np.ndarray, list[tuple[int, int]]]:
        angles = np.linspace(0, 2 * np.pi, len(self.instance), endpoint=False)
        places = (1 + np.column_stack([np.sin(angles), np.cos(angles)])) / 2
        return places, [(start, end) for start, end in np.argwhere(self._uncovered())]

    def _uncovered(self) -> np.ndarray:
        left = self.unpicked(len(self.instance))
        return self.instance & left & left[:, None]


qcade.register_env("VertexCover-v0", VertexCover)
