"""The storage of a replay: a stream, or ring of rows, for each env, with every frame held once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from agents.experience import Decision
from agents.memory.device import DeviceFrames
from envs.protocol import Observation, Spec, State, Transition
from envs.stacks import Stacked

# One step of some streams; each column is [stream, ...]. `frames` holds the newest frame of the observation.
# A row with `is_start` False only closes a truncated episode: it holds the frame that the last step led to.
Rows = dict[str, np.ndarray]
EXTRA = "extra_"


def to_rows(
    spec: Spec, observation: Observation, decision: Decision, transition: Transition
) -> Iterator[tuple[np.ndarray, Rows]]:
    """Yields one step as (envs, rows): a row for each env, and then a closing row for each truncated episode."""
    rows = {
        **_observation_columns(spec, observation),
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
    """Returns rows that truncate each stream's episode at `observation`, from which its last step bootstraps."""
    return {**_observation_columns(spec, observation), **closing_flags(observation.num_envs)}


def closing_flags(count: int) -> Rows:
    """Returns the columns that mark `count` rows as closing ones."""
    return {"game_over": np.ones(count, bool), "terminated": np.zeros(count, bool), "is_start": np.zeros(count, bool)}


def _observation_columns(spec: Spec, observation: Observation) -> Rows:
    frames = Stacked.split(spec, observation).frames[-1]
    return {"frames": frames} if observation.mask is None else {"frames": frames, "masks": observation.mask}


def taken(array: Any, index: np.ndarray) -> Any:
    """Returns `array[index]`, aligned to 64 bytes so that TensorFlow can read it without a copy."""
    if not isinstance(array, np.ndarray):
        return array[index]
    shape = (*index.shape, *array.shape[1:])
    spare = np.empty(math.prod(shape) * array.itemsize + 64, np.uint8)
    return array.take(index, 0, np.ndarray(shape, array.dtype, spare, -spare.ctypes.data % 64), mode="clip")


class Streams:
    """Rings of `slots` rows. A row is addressed by its stream and its position, which counts all rows ever added.

    A row never changes until it is overwritten.
    """

    def __init__(self, spec: Spec, num_streams: int, slots: int) -> None:
        self.spec = spec
        self.slots = slots
        self.counts = np.zeros(num_streams, np.int64)
        self.columns: dict[str, np.ndarray] = {}  # each [stream * slot, ...]
        self._next_ages = np.zeros(num_streams, np.uint8)
        self.device: DeviceFrames | None = None  # if set, it holds the frames too, at the same indices
        self._device_is_behind = False

    def index(self, streams: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Returns where these rows lie in each of `columns`."""
        return streams * self.slots + positions % self.slots

    def append(self, streams: np.ndarray, rows: Rows) -> None:
        """Adds one row to each of `streams`."""
        ages = self._next_ages[streams]  # earlier frames of the same episode, up to what a stack needs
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
        """Returns the `[row, *observation]` frame stacks that the agent saw at these rows, or zeros where `blank`.

        At the start of an episode they are padded with zeros, as Env pads them.
        """
        back = np.arange(self.spec.history)[::-1]
        frames = self.columns["frames"]
        index = self.index(streams[:, None], positions[:, None] - back)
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
        """Yields the rows from `starts` to `stops` of each stream and column, as bytes to save from or load into."""
        for _, column in sorted(self.columns.items()):
            for stream, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
                ring = column[stream * self.slots : (stream + 1) * self.slots]
                first, last = start % self.slots, start % self.slots + stop - start
                for piece in (ring[first:last], ring[: max(0, last - self.slots)]):
                    if len(piece):
                        yield piece.reshape(-1).view(np.uint8)

    def forget(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Marks the rows from `starts` to `stops` of each stream as lost, so that no sample begins in or reads them."""
        for stream, count in enumerate(self.counts.tolist()):
            oldest = max(0, count - self.slots)
            start, stop = max(oldest, int(starts[stream])), int(stops[stream])
            if start < stop:
                # The row before them now closes its episode, and the stacks of those just after reach back into them.
                near = np.arange(max(oldest, start - 1), min(count, stop + self.spec.history - 1))
                self.columns["is_start"][self.index(np.array(stream), near)] = False
                self._next_ages[stream] = min(self._next_ages[stream], count - stop)

    def state(self) -> State:
        """Returns everything but the rows, which are saved through `views`."""
        layout = {name: [column.shape[1:], column.dtype.str] for name, column in self.columns.items()}
        return {"counts": self.counts, "next_ages": self._next_ages, "layout": layout}

    def restore(self, state: State) -> None:
        self.counts, self._next_ages = state["counts"].copy(), state["next_ages"].copy()
        for name, (shape, dtype) in state["layout"].items():
            self._allocate(name, shape, dtype)
        self._device_is_behind = True  # the rows are loaded next

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: str) -> None:
        self.columns[name] = np.zeros((len(self.counts) * self.slots, *shape), dtype)
