"""Torsos: from a scaled observation to features. Pictures arrive as `[batch, height, width, channel]`."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

from keras import layers

from agents.experience import Tensor
from envs.settings import InputError

if TYPE_CHECKING:
    from agents.networks.builder import Builder


@dataclasses.dataclass(frozen=True)
class Torso:
    """`build` gives `[batch, feature]`, or `[batch, action, feature]` for layers that all actions share."""

    summary: str
    build: Callable[[Tensor, "Builder"], Tensor]
    hidden_units: tuple[int, ...] = ()
    needs_images: bool = False


def flat(x: Tensor, builder: "Builder") -> Tensor:
    return layers.Flatten(dtype=builder.dtype)(x)


def convolutions(*stack: tuple[int, int, int]) -> Callable[[Tensor, "Builder"], Tensor]:
    """A plain stack of (filters, kernel, stride)."""

    def build(x: Tensor, builder: "Builder") -> Tensor:
        for number, (filters, kernel, stride) in enumerate(stack, 1):
            if min(x.shape[1:3]) < kernel:
                raise InputError(
                    f"Network.torso = {builder.settings.torso!r} needs larger frames than a frame_shape of "
                    f"{builder.spec.frame_shape[:2]}: convolution {number} would get only {x.shape[1:3]}."
                )
            pool = builder.settings.max_pool and stride % 2 == 0  # takes over half of the stride
            x = layers.Conv2D(filters, kernel, stride // (1 + pool), dtype=builder.dtype, name=f"conv{number}")(x)
            x = builder.activate(x, f"conv{number}", convolution=True)
            if pool:
                x = layers.MaxPooling2D(2, padding="same", dtype=builder.dtype)(x)
        return flat(x, builder)

    return build


def impala(x: Tensor, builder: "Builder") -> Tensor:
    """The deep ResNet of Espeholt et al. 2018."""

    def convolve(x: Tensor, filters: int, name: str) -> Tensor:
        return layers.Conv2D(filters, 3, padding="same", dtype=builder.dtype, name=name)(x)

    for stage, filters in enumerate((16, 32, 32), 1):
        x = layers.MaxPooling2D(3, 2, padding="same", dtype=builder.dtype)(convolve(x, filters, f"stage{stage}"))
        for block in "ab":
            branch = x
            for name in (f"stage{stage}{block}1", f"stage{stage}{block}2"):
                branch = convolve(builder.activate(branch, name, convolution=True), filters, name)
            x = x + branch
    return flat(builder.activate(x, "stages", convolution=True), builder)


TORSOS = {
    "nature": Torso("Mnih et al. 2015", convolutions((32, 8, 4), (64, 4, 2), (64, 3, 1)), (512,), True),
    "small": Torso("an eighth of Nature's arithmetic", convolutions((16, 4, 4), (32, 3, 2), (32, 3, 2)), (256,), True),
    "data_efficient": Torso("van Hasselt et al. 2019", convolutions((32, 5, 5), (64, 5, 5)), (256,), True),
    "impala": Torso("the IMPALA ResNet", impala, (256,), True),
    "mlp": Torso("dense layers only; stands in for the others on vectors", flat, (128, 128)),
}
