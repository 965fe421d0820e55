"""The learner's end of the outboxes: it feeds the actors' ticks to replay, and closes the games of a lost actor."""

import collections
from collections.abc import Iterable

import numpy as np

from agents.memory.outbox import Tick
from agents.memory.replay import ReplayMemory
from agents.memory.streams import Rows
from envs.protocol import Episode, State


class Intake:
    """Each actor's newest tick is held back: if the actor dies, its frames are the successors of the last step."""

    def __init__(self, memory: ReplayMemory, num_envs: int) -> None:
        self._memory, self._num_envs = memory, num_envs
        self._held: dict[int, Tick] = {}
        self._arrived: collections.deque[tuple[int, Tick]] = collections.deque()

    def extend(self, actor: int, ticks: Iterable[Tick]) -> None:
        for tick in ticks:
            if actor in self._held:
                self._arrived.append((actor, tick))
            else:
                self._held[actor] = tick

    @property
    def is_empty(self) -> bool:
        return not self._arrived

    def feed(self) -> list[Episode]:
        """Adds one step of one actor's envs to replay, and returns the games that it ended."""
        actor, following = self._arrived.popleft()
        tick, self._held[actor] = self._held[actor], following
        for envs, rows in tick.entries:
            self._memory.append(self._streams(actor)[envs], rows)
        return tick.episodes

    def close(self, actor: int) -> None:
        """Call it only when empty. Without it, an n-step window would run on into the next actor's games."""
        if tick := self._held.pop(actor, None):
            self._close(actor, tick.entries[0][1])

    def state(self) -> State:
        return {str(actor): tick.entries[0][1] for actor, tick in self._held.items()}

    def restore(self, state: State) -> None:
        """No actor outlives its learner, so every game is closed."""
        for actor, rows in state.items():
            self._close(int(actor), rows)

    def _close(self, actor: int, following: Rows) -> None:
        streams, yes = self._streams(actor), np.ones(self._num_envs, bool)
        if self._memory.streams.counts[streams].any():
            self._memory.append(streams, following | {"game_over": yes, "terminated": ~yes, "is_start": ~yes})

    def _streams(self, actor: int) -> np.ndarray:
        return actor * self._num_envs + np.arange(self._num_envs)
