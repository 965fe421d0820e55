"""How any observation space becomes one array: a screen, another picture, numbers, or a picture and numbers."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from envs.errors import BrokenContract
from envs.filters import resized
from envs.protocol import Picture
from envs.settings import InputError

LAYOUTS = ("auto", "channels_first", "channels_last", "planes", "numbers", "byte_screens")
REVISION = 2
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_SMALLEST_SCREEN_SIDE = 32  # anything smaller is a board, which resizing would ruin
_SMALLEST_BOARD_SIDE = 5
_LARGEST_FLOAT32 = np.finfo(np.float32).max
_ARRAYS = (spaces.Box, spaces.MultiBinary)


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array or discrete value in an observation space. `keys` lead to it through any Dicts and Tuples."""

    keys: tuple[str | int, ...]
    space: Any
    picture: Picture | None
    is_screen: bool  # large, grey or RGB, and of a known range: it gets Atari's preprocessing

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.keys)

    @property
    def is_coloured(self) -> bool:
        return bool(self.is_screen and self.picture and self.picture.sides[2] == 3)

    def channels_move_along(self, observations: list[Any]) -> bool:
        """Returns whether each step drops a channel at one end and adds one at the other, as in a stack of frames."""
        assert self.picture
        pictures = np.array([self.picture.channels_last(self.take(observation)) for observation in observations])
        before, after = pictures[:-1], pictures[1:]
        shifts = ((before[..., 1:], after[..., :-1]), (before[..., :-1], after[..., 1:]))
        return bool((before != after).any()) and any(np.array_equal(*pair) for pair in shifts)

    def take(self, observation: Any) -> np.ndarray:
        """Returns this leaf's value in `observation`, after checking it. Discrete values come back one-hot."""
        try:
            value = np.asarray(functools.reduce(operator.getitem, self.keys, observation))
        except (LookupError, TypeError, ValueError):
            raise BrokenContract(f"{self.name} is missing or ragged in {observation!r:.80}") from None
        shape = self.space.shape
        if value.dtype.kind not in "biuf":
            raise BrokenContract(f"{self.name} should hold numbers, and is {value.tolist()!r:.80}")
        if value.shape != shape:
            given = [side for side in value.shape if side != 1]
            declared = [side for side in shape if side != 1]
            if given != declared and given != [math.prod(shape)]:
                raise BrokenContract(f"{self.name} has the shape {value.shape}, and observation_space says {shape}")
            value = value.reshape(shape)
        if value.dtype.kind == "f" and not (np.abs(value) <= _LARGEST_FLOAT32).all():
            problem = "NaN" if np.isnan(value).any() else "an infinity, or a number past float32"
            raise BrokenContract(f"{self.name} holds {problem}")
        if not isinstance(self.space, _ARRAYS):
            whole = value.astype(self.space.dtype)
            if whole not in self.space or (whole != value).any():
                raise BrokenContract(f"{self.name} is {value.tolist()}, which is not in {self.space}")
            return np.asarray(spaces.flatten(self.space, whole))
        if self.is_screen or (self.picture and _holds_bytes(self.space)):
            self._check_bytes(value)
        return value

    def _check_bytes(self, value: np.ndarray) -> None:
        """Refuses values outside the declared range, which would silently be lost when they are stored as bytes."""
        if value.dtype in (np.uint8, bool) and _holds_bytes(self.space):
            return
        assert self.picture
        low, high = value.min(), value.max()
        top = self.picture.top
        if low < -0.01 * top or high > 1.01 * top or (top > 1 >= high and (value % 1).any()):
            raise BrokenContract(f"{self.name} runs from {low:g} to {high:g}, and observation_space says 0 to {top:g}")

    def describe(self) -> str:
        label = ".".join(map(str, self.keys)) + ": " if self.keys else ""
        if not isinstance(self.space, _ARRAYS):
            return f"{label}one-hot of {spaces.flatdim(self.space)}"
        shape = "x".join(map(str, self.space.shape or (1,)))
        if not self.picture:
            return f"{label}{shape} numbers"
        order = "" if len(self.space.shape) == 2 else f", channels {'first' if self.picture.channels_first else 'last'}"
        return f"{label}a {shape} {self.space.dtype} picture{order}"


class Reader:
    """Turns an observation into one array of `shape` and `dtype`. A lone screen keeps its size, for filters.

    In a `stacked` observation, three channels are successive frames and not colours. `layout` and `revision` are Gym's.
    """

    def __init__(
        self,
        space: spaces.Space,
        layout: str = "auto",
        grayscale: bool = True,
        frame_shape: tuple[int, int] = (84, 84),
        stacked: bool = False,
        revision: int = REVISION,
    ) -> None:
        self._grayscale = grayscale
        self._frame_shape = frame_shape
        leaves = list(_leaves(space))
        self.left_out = [keys for keys, leaf in leaves if keys and _is_text(leaf)]
        stacked &= revision > 1
        self.parts = [_make_leaf(keys, leaf, layout, stacked) for keys, leaf in leaves if keys not in self.left_out]
        if not self.parts:
            raise InputError(f"The observation space {space} holds no numbers.")
        first = self.parts[0]
        self.dtype = "float32"
        self.is_screen = len(self.parts) == 1 and first.is_screen
        self.picture: Picture | None = None
        self.shape: tuple[int, ...]
        self._starts = {first.keys: 0}  # where in the array each part begins that counts as numbers
        if self.is_screen:
            height, width, channels = self._sides(first)
            self.shape = (height, width) if channels == 1 else (height, width, channels)
            self.dtype = "uint8"
        elif len(self.parts) == 1:
            self.shape = (first.space.shape or (1,)) if isinstance(first.space, _ARRAYS) else (_size(first),)
            self.picture = first.picture
            self.dtype = "uint8" if first.picture and _holds_bytes(first.space) else "float32"
        else:
            self._lay_out_parts(scales_small_pictures=revision > 1)

    def __call__(self, observation: Any) -> np.ndarray:
        if self.is_screen:
            return self._read_screen(self.parts[0], observation).reshape(self.shape)
        if len(self.parts) == 1:
            return self.parts[0].take(observation).reshape(self.shape)
        arrays = [
            self._read_planes(part, observation) if part.picture else part.take(observation) for part in self.parts
        ]
        planes = [array for array, part in zip(arrays, self.parts, strict=True) if part.keys in self._largest]
        rest = [array.ravel() for array, part in zip(arrays, self.parts, strict=True) if part.keys not in self._largest]
        if not planes:
            return np.concatenate(rest)
        return np.concatenate([np.concatenate(planes, -1).ravel(), *rest])

    def byte_spans(self) -> tuple[tuple[int, int, float], ...]:
        """Returns (start, stop, upper bound) for each part that is bytes but no picture."""
        spans = []
        for part in self.parts:
            if isinstance(part.space, spaces.Box) and part.space.dtype == np.uint8 and not part.picture:
                start = self._starts[part.keys]
                top = _bounds(part.space)[1]
                if top > 1:
                    spans.append((start, start + _size(part), top))
        return tuple(spans)

    def describe(self) -> str:
        texts = [part.describe() for part in self.parts]
        return "; ".join(texts + [f"{'.'.join(map(str, keys))}: text, left out" for keys in self.left_out])

    def _lay_out_parts(self, scales_small_pictures: bool) -> None:
        """Decides where each of several parts goes in one flat array, and sets `shape` and `picture`.

        The pictures of the largest size come first, joined along their channels. Smaller ones are scaled alike, and
        follow among the numbers.
        """
        sides = {part.keys: self._sides(part) for part in self.parts if part.picture}
        largest = max((shape[:2] for shape in sides.values()), key=math.prod, default=())
        self._largest = {keys for keys, shape in sides.items() if shape[:2] == largest}
        if not scales_small_pictures:
            self.parts = [p if p.keys in self._largest else Leaf(p.keys, p.space, None, False) for p in self.parts]
        shape = (*largest, sum(sides[keys][2] for keys in self._largest))
        size = math.prod(shape)
        small = []
        for part in self.parts:
            if part.keys in self._largest:
                continue
            start = self._starts[part.keys] = size
            if part.picture:
                size += math.prod(sides[part.keys])
                small.append((start, size))
            else:
                size += _size(part)
        self.shape = (size,)
        self.picture = Picture(shape, small_pictures=tuple(small)) if sides else None

    def _sides(self, part: Leaf) -> tuple[int, int, int]:
        """Returns a picture's height, width and channels, after any resizing and turning grey."""
        assert part.picture
        height, width, channels = part.picture.sides
        if part.is_screen and not self.is_screen and height * width > math.prod(self._frame_shape):
            height, width = self._frame_shape
        return height, width, 1 if part.is_screen and self._grayscale else channels

    def _read_screen(self, part: Leaf, observation: Any) -> np.ndarray:
        """Returns a screen as `[height, width, channels]` values from 0 to 255."""
        assert part.picture
        pixels = part.picture.channels_last(part.take(observation))
        if self._grayscale and pixels.shape[-1] == 3:
            pixels = (pixels @ _LUMINANCE)[..., None]
        return pixels if pixels.dtype == np.uint8 else np.rint(pixels * (255 / part.picture.top)).clip(0, 255)

    def _read_planes(self, part: Leaf, observation: Any) -> np.ndarray:
        """Returns a picture as `[height, width, channels]` values, divided by their upper bound."""
        assert part.picture
        if part.is_screen:
            return resized(self._read_screen(part, observation), self._sides(part)[:2]) / np.float32(255)
        return part.picture.channels_last(part.take(observation)) / np.float32(part.picture.top)


def _leaves(space: spaces.Space, keys: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Yields the keys and the space of each leaf under any Dicts and Tuples."""
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(inner, (*keys, key))
    else:
        yield keys, space


def _is_text(space: spaces.Space) -> bool:
    return space.dtype is not None and space.dtype.kind == "U"


def _holds_bytes(space: Any) -> bool:
    return isinstance(space, spaces.MultiBinary) or space.dtype in (np.uint8, bool)


def _size(part: Leaf) -> int:
    return int(spaces.flatdim(part.space))


def _make_leaf(keys: tuple[str | int, ...], space: Any, layout: str, stacked: bool) -> Leaf:
    """Decides whether a space is a screen, another picture or plain numbers, and returns its Leaf."""
    if not isinstance(space, (*_ARRAYS, spaces.Discrete, spaces.MultiDiscrete)):
        raise InputError(
            f"Qcade cannot read the observation space {space}. It reads Box, Discrete, MultiDiscrete and MultiBinary, "
            "alone or in a Dict or Tuple. One of Gym.wrappers can convert it."
        )
    picture = _as_picture(space, layout) if isinstance(space, _ARRAYS) else None
    if picture is None:
        return Leaf(keys, space, None, False)
    is_stack = len(space.shape or ()) > 3 or layout == "planes" or (stacked and picture.sides[2] == 3)
    is_screen = not is_stack and picture.sides[2] in (1, 3) and min(picture.sides[:2]) >= _SMALLEST_SCREEN_SIDE
    if layout == "byte_screens":
        is_screen = is_screen and space.dtype == np.uint8 and not picture.channels_first
        return Leaf(keys, space, dataclasses.replace(picture, top=255) if is_screen else None, is_screen)
    if is_screen and space.dtype == np.uint8:
        return Leaf(keys, space, dataclasses.replace(picture, top=255), True)
    return Leaf(keys, space, picture, is_screen and not _holds_bytes(space) and _bounds(space) in ((0, 1), (0, 255)))


def _bounds(space: Any) -> tuple[float, float]:
    return (0, 1) if isinstance(space, spaces.MultiBinary) else (float(space.low.min()), float(space.high.max()))


def _as_picture(space: Any, layout: str) -> Picture | None:
    """Returns how to read an array space as a picture, or None if it is better taken as numbers."""
    shape = space.shape
    low, high = _bounds(space)
    if layout == "numbers" or len(shape) not in (2, 3, 4):
        return None
    first, middle, last = (shape if len(shape) > 2 else (*shape, 1))[-3:]
    # Pictures are square more often than not, and otherwise have fewer channels than columns.
    channels_first = first != middle and (middle == last or first < last)
    if layout in ("channels_first", "channels_last"):
        channels_first = layout == "channels_first"
    if len(shape) == 2:
        channels_first = False
    top = max(-low, high)
    picture = Picture(shape, channels_first, top if 0 < top <= 2**16 else 1.0)
    if layout.startswith(("channels", "planes")):
        return picture
    side = min(picture.sides[:2])
    if len(shape) == 2 and not _holds_bytes(space):  # as likely a table, with a row for each thing
        one_range = top <= 2**16 and (space.low == low).all() and (space.high == high).all()
        if not (one_range and (first == middle or side >= _SMALLEST_SCREEN_SIDE)):
            return None
    return picture if side >= _SMALLEST_BOARD_SIDE else None
