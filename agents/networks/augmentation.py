"""Random shifts and changes of intensity (Kostrikov et al. 2021), drawn afresh for each stack that a loss looks at."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import keras
from keras import ops

from agents.experience import Tensor
from agents.networks.nesting import leaves
from agents.schedules import Schedule
from envs.settings import InputError, Settings, setting


class Augmentation(Settings):
    enabled: bool | None = setting(None, "vary pictures while learning; None: as the agent's recipe says")
    shift_pixels: int = setting(
        4, "the furthest shift each way; edges repeat", low=0, high=64, when=lambda s: s.enabled
    )
    shift_share: Schedule = setting(1.0, "of shift_pixels, to fade shifts out", low=0, high=1, when=lambda s: s.enabled)
    intensity: float = setting(
        0.05, "spread of a factor around 1, cut at two spreads", low=0, high=0.49, when=lambda s: s.enabled
    )

    @property
    def fades(self) -> bool:
        return set(self.shift_share.levels) != {1}


class Augment(keras.Layer):
    """Does nothing outside `augmented`. It follows the centring, or a shifted background would no longer cancel."""

    def __init__(self, settings: Augmentation, **options: Any) -> None:
        super().__init__(**options)
        self.settings, self.is_on, self.was_on = settings, False, False
        self.shift_share: Tensor | None = None
        self.seeds = keras.random.SeedGenerator()

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Shifts as `[down or across, stack]`, and a factor for each stack. The native kernel applies them itself."""
        reach = self.settings.shift_pixels
        shifts = keras.random.randint((2, count), -reach, reach + 1, seed=self.seeds)
        if self.shift_share is not None:
            shifts = ops.cast(ops.round(ops.cast(shifts, "float32") * self.shift_share), shifts.dtype)
        elif self.settings.fades:
            raise InputError("Augmentation.shift_share has no effect: the agent must give it to `qcade.augmented`.")
        draws = keras.random.normal((count,), dtype=self.compute_dtype, seed=self.seeds)
        return shifts, 1 + self.settings.intensity * ops.clip(draws, -2, 2)

    def call(self, pictures: Tensor) -> Tensor:
        if not self.is_on:
            return pictures
        count, height, width, channels = ops.shape(pictures)
        shifts, factors = self.draw(count)
        rows = ops.clip(ops.arange(height) + shifts[0, :, None], 0, height - 1) + height * ops.arange(count)[:, None]
        columns = ops.clip(ops.arange(width) + shifts[1, :, None], 0, width - 1)
        pixels = width * rows[:, :, None] + columns[:, None, :]
        return ops.take(ops.reshape(pictures, (-1, channels)), pixels, axis=0) * factors[:, None, None, None]


@contextlib.contextmanager
def augmented(*models: keras.Model, shift_share: Tensor | None = None) -> Iterator[None]:
    """Inside, these models vary each stack. It is not `training` that decides, since targets are varied too."""
    layers = [layer for model in models for layer in leaves(model) if isinstance(layer, Augment)]
    for layer in layers:
        layer.is_on = layer.was_on = True
        layer.shift_share = shift_share
    try:
        yield
    finally:
        for layer in layers:
            layer.is_on, layer.shift_share = False, None


def refuse_if_never_on(models: Iterable[keras.Model]) -> None:
    layers = [layer for model in models for layer in leaves(model) if isinstance(layer, Augment)]
    if layers and not any(layer.was_on for layer in layers):
        raise InputError("Augmentation.enabled has no effect: the agent's loss must use `with qcade.augmented(...)`.")
