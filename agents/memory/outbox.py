"""An actor's memory: it keeps steps until their n-step errors are known, then packs them for the learner."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import zstandard

from agents.config import Config
from agents.experience import Decision
from agents.memory.replay import Batch, Replay, ReplayMemory, reach_steps
from agents.memory.streams import Rows, to_rows
from envs.protocol import Episode, Observation, Spec, Transition


class Tick(NamedTuple):
    """One step of an actor's envs."""

    entries: list[tuple[np.ndarray, Rows]]  # as `to_rows` gives them
    episodes: list[Episode]


class Chunk(NamedTuple):
    """Ticks on their way: a few long arrays, since each array costs more to send than its bytes do."""

    frames: bytes  # compressed, without loss
    rows: Rows  # the other columns
    envs: np.ndarray  # of each row
    sizes: list[list[int]]  # rows in each entry of each tick
    episodes: list[list[Episode]]

    def unpack(self, spec: Spec) -> Iterator[Tick]:
        frames = np.frombuffer(zstandard.decompress(self.frames), spec.dtype).reshape(-1, *spec.frame_shape)
        columns, start = self.rows | {"frames": frames}, 0
        for sizes, episodes in zip(self.sizes, self.episodes, strict=True):
            entries = []
            for size in sizes:
                piece, start = slice(start, start + size), start + size
                entries.append((self.envs[piece], {name: column[piece] for name, column in columns.items()}))
            yield Tick(entries, episodes)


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
        self._chunk_steps, self._batch_size = chunk_steps, replay.batch_size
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
        """The oldest `chunk_steps` ticks, with first priorities if `errors_of` is given."""
        ticks, episodes = zip(*(self._waiting.popleft() for _ in range(self._chunk_steps)), strict=True)
        entries, places = list(itertools.chain(*ticks)), []
        for envs in entries:
            places.append(self._sent[envs])
            self._sent[envs] += 1
        envs, positions = np.concatenate(entries), np.concatenate(places)
        index = self.streams.index(envs, positions)
        rows = {name: column[index] for name, column in self.streams.columns.items() if name != "ages"}
        if errors_of:
            rows["errors"] = np.zeros(len(envs), np.float32)
            starts = np.flatnonzero(rows["is_start"])
            for part in np.array_split(starts, -(-len(starts) // self._batch_size)):
                rows["errors"][part] = errors_of(self.gather(envs[part], positions[part]))
        frames = zstandard.compress(rows.pop("frames").data, 1)
        return Chunk(frames, rows, envs.astype(np.int16), [list(map(len, tick)) for tick in ticks], list(episodes))
