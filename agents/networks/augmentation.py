"""Random shifts and changes of intensity (Kostrikov et al. 2021), drawn anew for each observation in a loss."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import keras
from keras import ops

from agents.experience import Tensor
from agents.networks.nesting import layers_of_type
from agents.schedules import Schedule
from envs.settings import InputError, Settings, setting


class Augmentation(Settings):
    enabled: bool | None = setting(
        None, "randomly shift and brighten pictures while learning; None: as the agent's recipe says"
    )
    shift_pixels: int = setting(
        4, "the largest shift in each direction; edge pixels fill the gap", low=0, high=64, when=lambda s: s.enabled
    )
    shift_share: Schedule = setting(
        1.0, "multiplies shift_pixels; a schedule can fade shifts out", low=0, high=1, when=lambda s: s.enabled
    )
    intensity: float = setting(
        0.05,
        "standard deviation of a brightness factor around 1, clipped at two of them",
        low=0,
        high=0.49,
        when=lambda s: s.enabled,
    )

    @property
    def fades(self) -> bool:
        """Whether shifts are ever scaled down by `shift_share`."""
        return set(self.shift_share.levels) != {1}


class Augment(keras.Layer):
    """Shifts and scales each picture inside `augmented`, and does nothing outside it.

    It comes after the centring of inputs, since a shifted background would no longer cancel against the mean.
    """

    def __init__(self, settings: Augmentation, **options: Any) -> None:
        super().__init__(**options)
        self.settings = settings
        self.is_on = False
        self.was_on = False
        self.shift_share: Tensor | None = None
        self.seeds = keras.random.SeedGenerator()

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Returns `[2, count]` shifts, down and across, and `[count]` factors.

        The native kernel applies them itself.
        """
        max_shift = self.settings.shift_pixels
        shifts = keras.random.randint((2, count), -max_shift, max_shift + 1, seed=self.seeds)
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
    """Turns augmentation on in these models. `training` does not decide that, since targets are augmented too."""
    layers = layers_of_type(models, Augment)
    for layer in layers:
        layer.is_on = layer.was_on = True
        layer.shift_share = shift_share
    try:
        yield
    finally:
        for layer in layers:
            layer.is_on = False
            layer.shift_share = None


def refuse_if_never_on(models: Iterable[keras.Model]) -> None:
    """Raises InputError if the models have augmentation layers, and no loss has turned any of them on."""
    layers = layers_of_type(models, Augment)
    if layers and not any(layer.was_on for layer in layers):
        raise InputError("Augmentation.enabled has no effect: the agent's loss must use `with qcade.augmented(...)`.")
