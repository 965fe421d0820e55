"""The learner's end of the outboxes: it adds the actors' steps to replay, and truncates a lost actor's episodes."""

import collections
from collections.abc import Iterable

import numpy as np

from agents.memory.outbox import ActorStep
from agents.memory.replay import ReplayMemory
from agents.memory.streams import Rows, closing_flags
from envs.protocol import Episode, State


class Intake:
    """Queues the actors' steps. The newest of each is held back, to be the last successor if that actor dies."""

    def __init__(self, memory: ReplayMemory, num_envs: int) -> None:
        self._memory = memory
        self._num_envs = num_envs
        self._held: dict[int, ActorStep] = {}
        self._arrived: collections.deque[tuple[int, ActorStep]] = collections.deque()

    def extend(self, actor: int, steps: Iterable[ActorStep]) -> None:
        for step in steps:
            if actor in self._held:
                self._arrived.append((actor, step))
            else:
                self._held[actor] = step

    @property
    def is_empty(self) -> bool:
        return not self._arrived

    def feed(self) -> list[Episode]:
        """Adds one step of one actor's envs to replay, and returns the episodes that it ended."""
        actor, next_step = self._arrived.popleft()
        step = self._held[actor]
        self._held[actor] = next_step
        for envs, rows in step.entries:
            self._memory.append(self._streams(actor)[envs], rows)
        return step.episodes

    def close(self, actor: int) -> None:
        """Truncates an actor's episodes, so that no n-step return runs on into those of its replacement.

        Call it only while `is_empty`.
        """
        step = self._held.pop(actor, None)
        if step is not None:
            self._close(actor, step.entries[0][1])

    def state(self) -> State:
        return {str(actor): step.entries[0][1] for actor, step in self._held.items()}

    def restore(self, state: State) -> None:
        """Truncates the episodes of every actor in `state`, since no actor outlives its learner."""
        for actor, rows in state.items():
            self._close(int(actor), rows)

    def _close(self, actor: int, next_rows: Rows) -> None:
        streams = self._streams(actor)
        if self._memory.streams.counts[streams].any():
            self._memory.append(streams, next_rows | closing_flags(self._num_envs))

    def _streams(self, actor: int) -> np.ndarray:
        return actor * self._num_envs + np.arange(self._num_envs)
