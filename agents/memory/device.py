"""Frames that stay on the accelerator. Each is sent there once, and after that the host sends only row numbers."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from envs.protocol import Observation, Spec
from envs.stacks import Stacked

STORES = ("auto", "host", "device")
_MAX_ROWS_PER_WRITE = 4096


class Buffer(Protocol):
    """A backend's array of frames, which is written in place. It starts as zeros."""

    def write(self, rows: np.ndarray, frames: np.ndarray) -> None: ...

    def copy(self, rows: np.ndarray, source_rows: np.ndarray) -> None: ...

    def read(self, rows: np.ndarray) -> np.ndarray: ...


MakeBuffer = Callable[[tuple[int, ...], str], Buffer]


class Stacks(np.lib.mixins.NDArrayOperatorsMixin):
    """Frame stacks that stand in for a `[..., *observation]` array, as `[..., history]` row numbers in a buffer.

    A compiled call gathers them on the device. Any other use as an array reads them back, which is slow, and is right
    only until those rows are written again.
    """

    def __init__(self, buffer: Buffer, rows: np.ndarray, spec: Spec) -> None:
        self.buffer = buffer
        self.rows = rows.astype(np.int32, copy=False)
        self.spec = spec
        self.shape = (*rows.shape[:-1], *spec.observation_shape)
        self.dtype = np.dtype(spec.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        picks_stacks = self.rows.ndim > 1 and isinstance(key, (int, slice, list, np.ndarray))
        return Stacks(self.buffer, self.rows[key], self.spec) if picks_stacks else np.asarray(self)[key]

    def reshape(self, *shape: Any) -> Any:
        leading = shape[: -len(self.spec.observation_shape)]
        if shape != (*leading, *self.spec.observation_shape):
            return np.asarray(self).reshape(*shape)
        return Stacks(self.buffer, self.rows.reshape(*leading, self.spec.history), self.spec)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.buffer.read(self.rows).reshape(self.shape), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Stacks) else x for x in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)


class DeviceFrames:
    """Manages a buffer of frames on the device.

    Its rows are: `kept` rows for a replay, then one of zeros, then a ring with the envs' last `moments` steps.
    """

    def __init__(self, make_buffer: MakeBuffer, spec: Spec, num_envs: int, kept: int = 0, moments: int = 0) -> None:
        self._spec = spec
        self._blank_row = kept
        self._moments = moments + spec.history
        self._ring = kept + 1 + np.arange(self._moments * num_envs, dtype=np.int32).reshape(self._moments, num_envs)
        self._buffer = make_buffer((kept + 1 + self._ring.size, *spec.frame_shape), spec.dtype)
        self._shown: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by id: the last stack's frames, and their rows
        self._count = 0

    def stacks(self, rows: np.ndarray, is_blank: np.ndarray) -> Stacks:
        """Returns the stacks at the `[..., history]` `rows`, with frames of zeros where `is_blank`."""
        return Stacks(self._buffer, np.where(is_blank, self._blank_row, rows), self._spec)

    def show(self, observation: Observation) -> Observation:
        """Returns `observation` as stacks on the device. Only new frames are sent: after a step, the newest alone."""
        stacked = Stacked.split(self._spec, observation)
        self._shown = {id(frames): self._shown.get(id(frames)) or self._send(frames) for frames in stacked.frames}
        rows = np.stack([rows for _, rows in self._shown.values()], axis=1)
        return Observation(self.stacks(rows, stacked.is_blank), observation.mask)  # type: ignore[arg-type]

    def keep(self, rows: np.ndarray, frames: np.ndarray) -> None:
        """Stores `frames` at `rows`. Frames that are on the device already are copied there, not sent again."""
        if id(frames) in self._shown:
            self._buffer.copy(rows.astype(np.int32), self._shown[id(frames)][1])
            return
        for start in range(0, len(rows), _MAX_ROWS_PER_WRITE):
            count = min(_MAX_ROWS_PER_WRITE, len(rows) - start)
            padded_count = 1 << (count - 1).bit_length()  # a power of 2, since each new size compiles again
            piece = start + np.arange(padded_count) % count
            self._buffer.write(rows[piece].astype(np.int32), frames[piece])

    def _send(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self._ring[self._count % self._moments]
        self._count += 1
        self._buffer.write(rows, frames)
        return frames, rows
