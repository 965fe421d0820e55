"""An actor's memory: it keeps steps until their n-step errors are known, then packs them for the learner."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import zstandard

from agents.config import Config
from agents.experience import Decision
from agents.memory.replay import Batch, Replay, ReplayMemory, reach_steps
from agents.memory.streams import Rows, to_rows
from envs.protocol import Episode, Observation, Spec, Transition


class ActorStep(NamedTuple):
    """One step of an actor's envs."""

    entries: list[tuple[np.ndarray, Rows]]  # as `to_rows` gives them
    episodes: list[Episode]


class Chunk(NamedTuple):
    """An actor's steps, packed to be sent as a few long arrays, since each array has a high fixed cost."""

    frames: bytes  # compressed, without loss
    rows: Rows  # the other columns
    envs: np.ndarray  # the env of each row
    sizes: list[list[int]]  # rows in each entry of each step
    episodes: list[list[Episode]]

    def unpack(self, spec: Spec) -> Iterator[ActorStep]:
        frames = np.frombuffer(zstandard.decompress(self.frames), spec.dtype).reshape(-1, *spec.frame_shape)
        columns = self.rows | {"frames": frames}
        start = 0
        for sizes, episodes in zip(self.sizes, self.episodes, strict=True):
            entries = []
            for size in sizes:
                piece = slice(start, start + size)
                start += size
                entries.append((self.envs[piece], {name: column[piece] for name, column in columns.items()}))
            yield ActorStep(entries, episodes)


class Outbox(ReplayMemory):
    """A short replay that nothing learns from, so that errors are those of the very transitions the learner builds."""

    def __init__(self, config: Config, spec: Spec, num_envs: int, *, discount: float, chunk_steps: int) -> None:
        replay = config[Replay]
        slots = 2 * (chunk_steps + reach_steps(config)) + spec.history  # any step may bring a closing row
        short = dataclasses.replace(replay, capacity=num_envs * slots, warmup_steps=0, prioritized=False)
        super().__init__(
            Config({**config.parts, "Replay": short}.values()),
            spec,
            num_envs,
            discount=discount,
            seed=0,
            schedule_steps=1,
        )
        self._chunk_steps = chunk_steps
        self._batch_size = replay.batch_size
        self._waiting: collections.deque[tuple[list[np.ndarray], list[Episode]]] = collections.deque()
        self._sent = np.zeros(num_envs, np.int64)

    def add(self, observation: Observation, decision: Decision, transition: Transition) -> None:
        entries = list(to_rows(self.streams.spec, observation, decision, transition))
        for envs, rows in entries:
            self.append(envs, rows)
        self._waiting.append(([envs for envs, _ in entries], transition.episodes))

    def due_batches(self, step: int) -> Iterator[Any]:
        return iter(())

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= self._chunk_steps + self.reach_steps

    def take(self, errors_of: Callable[[Batch], np.ndarray] | None) -> Chunk:
        """Removes and returns the oldest `chunk_steps` steps, with first priorities if `errors_of` is given."""
        steps, episodes = zip(*(self._waiting.popleft() for _ in range(self._chunk_steps)), strict=True)
        entries = list(itertools.chain(*steps))
        places = []
        for envs in entries:
            places.append(self._sent[envs])
            self._sent[envs] += 1
        envs, positions = np.concatenate(entries), np.concatenate(places)
        index = self.streams.index(envs, positions)
        rows = {name: column[index] for name, column in self.streams.columns.items() if name != "ages"}
        if errors_of:
            rows["errors"] = np.zeros(len(envs), np.float32)
            starts = np.flatnonzero(rows["is_start"])
            for part in np.array_split(starts, math.ceil(len(starts) / self._batch_size)):
                rows["errors"][part] = errors_of(self.gather(envs[part], positions[part]))
        frames = zstandard.compress(rows.pop("frames").data, 1)
        return Chunk(frames, rows, envs.astype(np.int16), [list(map(len, step)) for step in steps], list(episodes))
