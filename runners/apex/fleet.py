"""The actors, as the learner sees them. They play only when asked, so no queue can grow."""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import ray

from agents.algorithms.apex import Apex
from runners.apex.post import POLL_SECONDS, Lost, Post
from runners.apex.roles import Delivery, Weights
from runners.apex.worker_config import WorkerConfig

ORDERS_AN_ACTOR = 2  # it plays one while the other travels


class Arrival(NamedTuple):
    actor: int
    delivery: Delivery | None  # None: the actor died, and the next delivery is of new games
    version: int  # of the weights that played it


class Fleet:
    def __init__(self, apex: Apex, worker_config: WorkerConfig, seed: list[int], step: Callable[[], int]) -> None:
        seeds = np.random.default_rng(seed)  # no replacement plays the games of an earlier actor again

        def arguments(actor: int) -> tuple[Any, ...]:
            return worker_config, "Actor", actor, int(seeds.integers(2**53))

        self._posts = [
            Post(f"actor {actor}", apex.actor_cpus, functools.partial(arguments, actor))
            for actor in range(apex.num_actors)
        ]
        self._step = step
        self._orders: dict[Any, tuple[int, int]] = {}  # each one's actor and version, oldest first
        self._ready: collections.deque[Any] = collections.deque()
        self._versions: dict[int, int] = {}  # the newest that each actor was sent

    def start(self) -> None:
        """Call `publish` first."""
        for actor in list(range(len(self._posts))) * ORDERS_AN_ACTOR:
            self._order(actor)

    def publish(self, version: int, weights: Weights) -> None:
        """Stored once, and fetched once by each node that has an actor."""
        self.version, self._weights = version, ray.put(weights)

    def receive(self) -> Arrival | None:
        """The oldest order that is done, so that every actor gets its turn; or None, after a short wait."""
        if not self._ready and ray.wait(list(self._orders), timeout=POLL_SECONDS)[0]:
            done = set(ray.wait(list(self._orders), num_returns=len(self._orders), timeout=0)[0])
            behind = set()  # actors with an earlier order still on its way
            for reference, (actor, _) in self._orders.items():
                if reference in done and actor not in behind:
                    self._ready.append(reference)
                else:
                    behind.add(actor)
        if not self._ready:
            return None
        reference = self._ready.popleft()
        actor, version = self._orders.pop(reference)
        try:
            delivery = self._posts[actor].answer(reference)
        except Lost:
            self._replace(actor)
            return Arrival(actor, None, version)
        self._order(actor)
        return Arrival(actor, delivery, version)

    def _order(self, actor: int) -> None:
        weights = None if self._versions.get(actor) == self.version else self._weights
        self._versions[actor] = self.version
        self._orders[self._posts[actor].ask(self._step(), weights)] = actor, self.version

    def _replace(self, actor: int) -> None:
        self._orders = {reference: order for reference, order in self._orders.items() if order[0] != actor}
        self._ready = collections.deque(reference for reference in self._ready if reference in self._orders)
        del self._versions[actor]
        for _ in range(ORDERS_AN_ACTOR):
            self._order(actor)
