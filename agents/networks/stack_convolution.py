"""A first convolution that reads raw stacks. On a CPU, transposing and scaling them takes 40% of an update."""

from typing import Any

import keras
import numpy as np
from keras import ops

from agents.experience import Tensor
from agents.networks.scaling import Scaling


class StackConvolution(keras.layers.Layer):
    """Equal to scaling `[batch, history, height, width]` bytes, moving history last, and a Conv2D with these weights.

    Each run of `stride` pixels in a row counts as channels, and history as depth, which takes only a reshape.
    Scaling is linear, so it moves into the kernel and the bias.
    """

    def __init__(self, filters: int, size: int, stride: int, scaling: Scaling | None, **options: Any) -> None:
        super().__init__(**options)
        self.filters, self.size, self.stride = filters, size, stride
        self.mean = None if scaling is None else scaling.mean
        self.scale = 1 / 255 if scaling is None else float(scaling.variance) ** -0.5

    @staticmethod
    def fits(frame_shape: tuple[int, ...], size: int, stride: int) -> bool:
        return len(frame_shape) == 2 and stride >= 4 and size % stride == 0 and frame_shape[1] % stride == 0

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (self.size, self.size, input_shape[1], self.filters)
        self.kernel = self.add_weight(shape, "glorot_uniform", name="kernel")
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def call(self, stacks: Tensor) -> Tensor:
        _, history, height, width = stacks.shape
        kernel = ops.moveaxis(self.kernel * self.scale, 2, 0)
        kernel = ops.reshape(kernel, (history, self.size, self.size // self.stride, self.stride, self.filters))

        def convolve(x: Tensor) -> Tensor:
            x = ops.reshape(ops.cast(x, "float32"), (-1, history, height, width // self.stride, self.stride))
            return ops.squeeze(ops.conv(x, kernel, (1, self.stride, 1)), axis=1)

        if self.mean is None:
            return convolve(stacks) + self.bias
        return convolve(stacks) + (self.bias - convolve(np.tile(self.mean, (history, 1, 1))))
