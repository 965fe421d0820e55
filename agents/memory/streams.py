"""The store under replay: a ring of rows for each env, with every frame held once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from agents.experience import Decision
from agents.memory.device import DeviceFrames
from envs.protocol import Observation, Spec, State, Transition
from envs.stacks import Stacked

# One step of some streams; each column is [stream, ...]. `frames` holds the newest frame of the observation.
# A row with `is_start` False only closes a game that was cut short: it holds the frame that the last step led to.
Rows = dict[str, np.ndarray]
EXTRA = "extra_"


def to_rows(
    spec: Spec, observation: Observation, decision: Decision, transition: Transition
) -> Iterator[tuple[np.ndarray, Rows]]:
    """One step as (envs, rows): a row for each env, then a closing row for each truncated game."""
    rows = {
        **_seen(spec, observation),
        **{EXTRA + name: values for name, values in decision.extras.items()},
        "actions": transition.actions,
        "rewards": transition.rewards,
        "terminated": transition.terminated,
        "game_over": transition.game_over & ~transition.truncated,
        "is_start": np.ones(len(transition.actions), bool),
    }
    yield np.arange(len(transition.actions)), rows
    if transition.truncated.any():
        envs = np.flatnonzero(transition.truncated)
        yield envs, {name: column[envs] for name, column in closing_rows(spec, transition.successor).items()}


def closing_rows(spec: Spec, observation: Observation) -> Rows:
    """Rows that end each stream's game at `observation`, keeping the bootstrap."""
    yes = np.ones(observation.num_envs, bool)
    return {**_seen(spec, observation), "game_over": yes, "terminated": ~yes, "is_start": ~yes}


def _seen(spec: Spec, observation: Observation) -> Rows:
    frames = Stacked.split(spec, observation).frames[-1]
    return {"frames": frames} if observation.mask is None else {"frames": frames, "masks": observation.mask}


def taken(array: Any, index: np.ndarray) -> Any:
    """`array[index]`, on a 64-byte boundary, so that TensorFlow can read it where it lies."""
    if not isinstance(array, np.ndarray):
        return array[index]
    shape = (*index.shape, *array.shape[1:])
    spare = np.empty(math.prod(shape) * array.itemsize + 64, np.uint8)
    return array.take(index, 0, np.ndarray(shape, array.dtype, spare, -spare.ctypes.data % 64), mode="clip")


class Streams:
    """A row is addressed by its stream and its absolute position, and never changes until it is overwritten."""

    def __init__(self, spec: Spec, num_streams: int, slots: int) -> None:
        self.spec, self.slots = spec, slots
        self.counts = np.zeros(num_streams, np.int64)
        self.columns: dict[str, np.ndarray] = {}  # each [stream * slot, ...]
        self._next_ages = np.zeros(num_streams, np.uint8)
        self.device: DeviceFrames | None = None  # if set, it holds the frames too, at the same indices
        self._device_is_behind = False

    def index(self, streams: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return streams * self.slots + positions % self.slots

    def append(self, streams: np.ndarray, rows: Rows) -> None:
        """Adds one row to each of `streams`."""
        ages = self._next_ages[streams]  # earlier frames of the same game, up to what a stack needs
        index = self.index(streams, self.counts[streams])
        for name, values in {**rows, "ages": ages}.items():
            if name not in self.columns:
                self._allocate(name, values.shape[1:], values.dtype.str)
            self.columns[name][index] = values
        if self.device:
            self.device.keep(index, rows["frames"])
        self._next_ages[streams] = np.where(rows["game_over"], 0, np.minimum(ages + 1, self.spec.history - 1))
        self.counts[streams] += 1

    def observations(self, streams: np.ndarray, positions: np.ndarray, blank: np.ndarray | bool = False) -> Any:
        """The stacks that the agent saw, zero-padded at the start of a game as Env pads them, or all 0 if `blank`."""
        back = np.arange(self.spec.history)[::-1]
        frames, index = self.columns["frames"], self.index(streams[:, None], positions[:, None] - back)
        is_blank = (back > self.columns["ages"][index[:, -1:]]) | np.reshape(blank, (-1, 1))
        if self.device:
            if self._device_is_behind:
                for stream, count in enumerate(np.minimum(self.counts, self.slots).tolist()):
                    first = stream * self.slots
                    self.device.keep(first + np.arange(count), frames[first : first + count])
                self._device_is_behind = False
            return self.device.stacks(index, is_blank)
        stacks = taken(frames, index)
        stacks[is_blank] = 0
        return stacks.reshape(len(streams), *self.spec.observation_shape)

    def views(self, starts: np.ndarray, stops: np.ndarray) -> Iterator[np.ndarray]:
        """Rows `starts` to `stops` of every stream and column, as byte views to save from or load into."""
        for _, column in sorted(self.columns.items()):
            for stream, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
                ring = column[stream * self.slots : (stream + 1) * self.slots]
                first, last = start % self.slots, start % self.slots + stop - start
                for piece in (ring[first:last], ring[: max(0, last - self.slots)]):
                    if len(piece):
                        yield piece.reshape(-1).view(np.uint8)

    def forget(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """These rows of each stream are lost, so no sample may begin in them or look into them."""
        for stream, count in enumerate(self.counts.tolist()):
            oldest, streams = max(0, count - self.slots), np.array(stream)
            start, stop = max(oldest, int(starts[stream])), int(stops[stream])
            if start < stop:
                # The row before closes its game. The stacks of those after reach back.
                near = np.arange(max(oldest, start - 1), min(count, stop + self.spec.history - 1))
                self.columns["is_start"][self.index(streams, near)] = False
                self._next_ages[stream] = min(self._next_ages[stream], count - stop)

    def state(self) -> State:
        """Everything but the rows, which are saved through `views`."""
        layout = {name: [column.shape[1:], column.dtype.str] for name, column in self.columns.items()}
        return {"counts": self.counts, "next_ages": self._next_ages, "layout": layout}

    def restore(self, state: State) -> None:
        self.counts, self._next_ages = state["counts"].copy(), state["next_ages"].copy()
        for name, (shape, dtype) in state["layout"].items():
            self._allocate(name, shape, dtype)
        self._device_is_behind = True  # the rows are loaded next

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: str) -> None:
        self.columns[name] = np.zeros((len(self.counts) * self.slots, *shape), dtype)
