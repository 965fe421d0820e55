"""Frame filters: what happens to a picture between the screen and the agent."""

import ast
import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from envs.settings import InputError, Settings, choose, setting


class Filter(Settings):
    """One step of processing for a frame."""

    def apply(self, frame: np.ndarray, frame_shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
        """Returns a filtered `[height, width, ...]` frame. `frame_shape` is the size that the agent finally gets."""
        raise NotImplementedError


class _Rectangle(Filter):
    """The base of the filters that act on a rectangle of the frame."""

    top: int = setting(0, "first row of the rectangle", low=0)
    bottom: int | None = setting(None, "first row below the rectangle; None is the frame's edge", low=1)
    left: int = setting(0, "first column of the rectangle", low=0)
    right: int | None = setting(None, "first column right of the rectangle; None is the frame's edge", low=1)

    def _area(self, frame: np.ndarray) -> tuple[slice, slice]:
        height, width = frame.shape[:2]
        if not (self.top < (self.bottom or height) <= height and self.left < (self.right or width) <= width):
            raise InputError(f"Filters: {self} is not a rectangle inside the {height}x{width} frame that it gets.")
        return slice(self.top, self.bottom), slice(self.left, self.right)


class Crop(_Rectangle):
    """Keeps only a rectangle of the frame."""

    def apply(self, frame: np.ndarray, frame_shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
        return frame[self._area(frame)]


class Blackout(_Rectangle):
    """Makes a rectangle of the frame black."""

    def apply(self, frame: np.ndarray, frame_shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
        frame = frame.copy()
        frame[self._area(frame)] = 0
        return frame


class Noise(Filter):
    """Adds Gaussian noise to each pixel."""

    std: float = setting(8.0, "standard deviation of the noise, in grey levels", low=0)

    def apply(self, frame: np.ndarray, frame_shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
        return _to_pixels(frame + self.std * random.standard_normal(frame.shape, np.float32))


class Resize(Filter):
    """Resizes to the agent's frame shape by averaging over areas, as the native emulator does."""

    def apply(self, frame: np.ndarray, frame_shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
        return resized(frame, frame_shape)


def resized(frame: np.ndarray, frame_shape: tuple[int, ...]) -> np.ndarray:
    """Returns the `[height, width, ...]` frame at the size `frame_shape`, averaged over areas."""
    if frame.shape[:2] == frame_shape:
        return frame
    rows, columns = (_area_weights(old, new) for old, new in zip(frame.shape, frame_shape, strict=False))
    return _to_pixels((columns @ (rows @ frame.T.swapaxes(-1, -2)).swapaxes(-1, -2)).T)


@functools.cache
def _area_weights(old: int, new: int) -> np.ndarray:
    """Returns scikit-image's resize along one axis as a `[new, old]` matrix, so that it is worked out only once."""
    from skimage.transform import resize_local_mean  # slow to import, and most runs never resize in Python

    return resize_local_mean(np.eye(old, dtype=np.float32), (new, old))


def _to_pixels(values: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


FILTERS: dict[str, Callable[..., Filter]] = {"crop": Crop, "blackout": Blackout, "noise": Noise, "resize": Resize}


def parse_filter(binding: str, text: str) -> Filter:
    """Returns the Filter that text such as `'crop(bottom=176)'` names. Nothing in `text` is run."""
    try:
        call = ast.parse(text.strip() if "(" in text else f"{text.strip()}()", mode="eval").body
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError("name each argument")
        kind = FILTERS[choose(binding, ast.unparse(call.func), FILTERS)]
        return kind(**{str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords})
    except (SyntaxError, ValueError, TypeError) as error:
        raise InputError(f"{binding}: expected a filter such as 'crop(bottom=176)', got {text!r} ({error}).") from None


class Filters(Settings):
    """Each list runs in order on the full-size frame, `both` first. A resize to the frame shape ends the chain."""

    both: tuple[str, ...] = setting((), "frame filters for training and evaluation, such as ['crop(bottom=176)']")
    train: tuple[str, ...] = setting((), "frame filters for training only, such as ['resize', 'noise(std=8)']")
    eval: tuple[str, ...] = setting(
        (), "frame filters for evaluation only, such as ['blackout(top=90, bottom=120)']", neutral=True
    )

    def validate(self) -> None:
        self.chain(training=True)
        self.chain(training=False)

    def chain(self, training: bool) -> list[Filter]:
        """Returns the filters of training, or of evaluation, in the order in which they run."""
        names = ("both", "train" if training else "eval")
        return [parse_filter(f"Filters.{name}", text) for name in names for text in getattr(self, name)]


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """Runs filters on a frame, and then resizes it to `frame_shape`."""

    filters: Sequence[Filter]
    frame_shape: tuple[int, int]

    def __call__(self, frame: np.ndarray, random: np.random.Generator) -> np.ndarray:
        for step in (*self.filters, Resize()):
            frame = step.apply(frame, self.frame_shape, random)
        return frame

    def check(self, screen_shape: tuple[int, ...]) -> None:
        """Raises InputError if the filters do not fit a screen of this shape."""
        self(np.zeros(screen_shape, np.uint8), np.random.default_rng(0))
