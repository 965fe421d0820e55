"""The travelling salesman: from city 0, visit every other and return. The score is minus the tour's length."""

import functools
import itertools

import numpy as np
from graph_env import GraphEnv

import qcade

_NEAR = 0.25  # the distance over which an edge fades to 1/e


class TSP(GraphEnv):
    """An instance is `[city, 2]` places in the unit square. The nearer two cities, the stronger their edge."""

    num_features = 6
    instance: np.ndarray

    def draw_instance(self, size: int) -> np.ndarray:
        return self.np_random.random((size, 2))

    def allowed(self) -> np.ndarray:
        cities = self.unpicked(len(self.instance))
        cities[0] = False
        return cities

    def reward(self) -> float:
        last_legs = self._route()[len(self.picked) - 1 :]
        return -float(self._distances()[last_legs[:-1], last_legs[1:]].sum())

    def graph(self, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        distances, is_city = self._distances(), np.eye(len(allowed), dtype=bool)
        here = self.picked[-1] if self.picked else 0
        live = allowed | is_city[here] | is_city[0]
        remoteness = distances[live].mean(axis=0)
        detours = np.maximum(distances[here] + distances[0] - distances[here, 0], 0)
        features = np.column_stack([is_city[here], is_city[0], distances[here], distances[0], detours, remoteness])
        return live, features, np.exp(-distances / _NEAR) * ~is_city

    def greedy_action(self) -> int:
        """The nearest city."""
        return int(np.argmin(np.where(self.allowed(), self._distances()[self._route()[-1]], np.inf)))

    def optimum(self) -> float:
        distances, tours = self._distances(), _tours(len(self.instance))
        return -float(np.min(sum(distances[starts, ends] for starts, ends in itertools.pairwise(tours))))

    def drawing(self) -> tuple[np.ndarray, list[tuple[int, int]]]:
        return self.instance, list(itertools.pairwise(self._route()))

    def _route(self) -> list[int]:
        """The way home is part of the last step."""
        return [0, *self.picked, 0] if len(self.picked) == len(self.instance) - 1 else [0, *self.picked]

    def _distances(self) -> np.ndarray:
        return np.hypot(*(self.instance[:, None] - self.instance).T)


@functools.cache
def _tours(size: int) -> np.ndarray:
    """`[stop, tour]`: every round trip from city 0, in one of its two directions."""
    orders = (order for order in itertools.permutations(range(1, size)) if order[0] <= order[-1])
    return np.array([(0, *order, 0) for order in orders]).T.copy()


qcade.register_env("TSP-v0", TSP)
