"""Torsos: from a scaled observation to features. Pictures arrive as `[batch, height, width, channel]`."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

from keras import layers

from agents.experience import Tensor


class LayerMaker(Protocol):
    """What the torsos here need of the `Builder` that they are given."""

    @property
    def dtype(self) -> str: ...

    def filters(self, count: int) -> int: ...

    def convolution(self, filters: int, size: int, name: str, residual: bool = False, **options: Any) -> Any: ...

    def activate(self, x: Tensor, name: str, convolution: bool = False) -> Tensor: ...

    def flatten(self, x: Tensor) -> Tensor: ...


def flat(x: Tensor, builder: LayerMaker) -> Tensor:
    return builder.flatten(x)


@dataclasses.dataclass(frozen=True)
class Torso:
    """The layers next to the input.

    `build` returns `[batch, feature]`, or `[batch, action, feature]` if all actions share the later layers.
    """

    summary: str
    build: Callable[[Tensor, Any], Tensor] = flat  # it is given a Builder
    hidden_units: tuple[int, ...] = ()
    convolutions: tuple[tuple[int, int, int], ...] = ()  # (filters, size, stride) of each, before `build`
    needs_images: bool = False

    def fits(self, side: int) -> bool:
        """Whether the convolutions leave anything of a picture with this shorter side."""
        for _, size, stride in self.convolutions:
            side = (side - size) // stride + 1
        return side > 0


def impala(x: Tensor, builder: LayerMaker) -> Tensor:
    """Returns the features of the deep ResNet of Espeholt et al. 2018."""
    for stage, filters in enumerate(map(builder.filters, (16, 32, 32)), 1):
        x = builder.convolution(filters, 3, f"stage{stage}", padding="same")(x)
        x = layers.MaxPooling2D(3, 2, padding="same", dtype=builder.dtype)(x)
        for block in "ab":
            branch = x
            for name in (f"stage{stage}{block}1", f"stage{stage}{block}2"):
                branch = builder.activate(branch, name, convolution=True)
                branch = builder.convolution(filters, 3, name, residual=True, padding="same")(branch)
            x = x + branch
    return flat(builder.activate(x, "stages", convolution=True), builder)


def deep(x: Tensor, builder: LayerMaker) -> Tensor:
    """Returns features after max-pooling, one residual block, and a convolution that halves the map again."""
    x = branch = layers.MaxPooling2D(2, dtype=builder.dtype)(x)
    for name in ("block1", "block2"):
        branch = builder.convolution(builder.filters(32), 3, name, padding="same")(branch)
        branch = builder.activate(branch, name, convolution=True)
    x = builder.convolution(builder.filters(32), 3, "last", strides=2)(x + branch)
    return flat(builder.activate(x, "last", convolution=True), builder)


TORSOS = {
    "nature": Torso("Mnih et al. 2015", flat, (512,), ((32, 8, 4), (64, 4, 2), (64, 3, 1)), True),
    # With a last kernel of 3, the bottom and right 8 pixels would be out of sight, and Breakout's paddle with them.
    "small": Torso("a seventh of Nature's arithmetic", flat, (256,), ((16, 4, 4), (32, 3, 2), (32, 4, 2)), True),
    "deep": Torso("overlap, pooling and a residual block", deep, (256,), ((16, 8, 4), (32, 3, 1)), True),
    "data_efficient": Torso("van Hasselt et al. 2019", flat, (256,), ((32, 5, 5), (64, 5, 5)), True),
    "board": Torso("Young and Tian 2019; stands in on small pictures", flat, (128,), ((16, 3, 1),), True),
    "impala": Torso("the IMPALA ResNet", impala, (256,), needs_images=True),
    "mlp": Torso("dense layers only; stands in for the others on vectors", flat, (128, 128)),
}
