"""The kernels as differentiable functions of tensors. They run only inside a traced function."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from agents.backend.native.library import Kernels, threads

MOST_LAYERS = 8  # as in convolutions.c
_SAMPLES_A_SHARE = 4  # fewer would not pay for the share's own copy of the gradients


def _shape(tensor: Any) -> list[Any]:
    return [tf.shape(tensor, tf.int64)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]


def matmul(kernels: Kernels, inputs: Any, weights: Any) -> Any:
    def product(a: Any, b: Any, transposed: bool = False) -> Any:
        rows, (depth, columns) = _shape(a)[transposed], _shape(b)
        return kernels("matmul", [rows, columns, depth, int(transposed)], [a, b], [[rows, columns]])[0]

    @tf.custom_gradient
    def differentiable(x: Any, w: Any) -> Any:
        # The input's gradient is worked out transposed, so that the large matrix need not be.
        return product(x, w), lambda dy: (tf.transpose(product(w, tf.transpose(dy))), product(x, dy, transposed=True))

    return differentiable(tf.convert_to_tensor(inputs), tf.convert_to_tensor(weights))


class Convolution(NamedTuple):
    kernel: Any  # [y, x, channel, filter]
    bias: Any
    strides: tuple[int, int]
    relu: bool


@dataclasses.dataclass(frozen=True)
class Decoding:
    """Turns `[batch, frame, y, x]` bytes, or those with a last axis of colours, into `(byte - mean) * scale`."""

    mean: np.ndarray  # one frame of bytes
    scale: float
    variation: tuple[Any, Any] | None = None  # as `Augment.draw` gives it

    def views(self) -> Any:
        """Rows of (scale, rows down, bytes across, colours): one for each sample, or one for all."""
        colours = math.prod(self.mean.shape[2:])
        if self.variation is None:
            return np.array([self.scale, 0, 0, colours], np.float32)
        shifts, factors = self.variation
        down, across = tf.unstack(tf.cast(shifts, tf.float32))
        return tf.stack([self.scale * factors, down, colours * across, colours * tf.ones_like(down)], axis=1)


def _as_wide_grey(inputs: Any, layer: Convolution) -> tuple[Any, Convolution]:
    """Colour stacks, read in place as grey ones with a column for each colour, and the same convolution of those."""
    batch, frames, height, width, colours = _shape(inputs)
    tall, wide, _, filters = layer.kernel.shape
    kernel = tf.transpose(tf.reshape(layer.kernel, (tall, wide, frames, colours, filters)), (0, 1, 3, 2, 4))
    kernel = tf.reshape(kernel, (tall, wide * colours, frames, filters))
    strides = (layer.strides[0], layer.strides[1] * colours)
    return tf.reshape(inputs, (batch, frames, height, width * colours)), layer._replace(kernel=kernel, strides=strides)


def convolutions(
    kernels: Kernels,
    inputs: Any,
    layers: Sequence[Convolution],
    decoding: Decoding | None = None,
    keep: bool = True,
    input_gradient: bool = True,
    padding: str = "valid",
) -> Any:
    """Convolutions of `[batch, y, x, channel]` floats, or of bytes with their `decoding`. Only the first has `padding`.

    Without `keep`, what the layers pass on stays in cache, and a gradient has to work it out again.
    """
    if len(inputs.shape) == 5:
        inputs, widened = _as_wide_grey(inputs, layers[0])
        layers = [widened, *layers[1:]]
    extra = [0, 0]
    if padding == "same":
        first, picture = layers[0], inputs.shape[2:] if decoding else inputs.shape[1:3]
        axes = zip(picture, first.kernel.shape[:2], first.strides, strict=True)
        extra = [max(0, size - (side % stride or stride)) for side, size, stride in axes]
        if decoding is None:
            inputs, extra = tf.pad(inputs, [(0, 0), *((n // 2, n - n // 2) for n in extra), (0, 0)]), [0, 0]
    batch, *sides = _shape(inputs)
    height, width, channels = (*sides[1:], sides[0]) if decoding else sides
    shares = 1 if threads() == 1 else 2 * threads()  # two each, since the emulator may hold one thread up
    shares = max(1, min(shares, batch // _SAMPLES_A_SHARE)) if isinstance(batch, int) else shares
    geometry, shapes = [height, width, channels, *extra], []
    height, width = height + extra[0], width + extra[1]
    for layer in layers:
        tall, wide, _, filters = layer.kernel.shape
        height, width = (height - tall) // layer.strides[0] + 1, (width - wide) // layer.strides[1] + 1
        geometry += [filters, tall, wide, *layer.strides, int(layer.relu)]
        shapes.append([batch, height, width, filters])
    constants = [decoding.mean, decoding.views()] if decoding else [np.uint8(0), np.float32(1)]
    input_gradient &= decoding is None
    raw = 0 if decoding is None else 1 if decoding.variation is None else 2  # as in convolutions.c

    def plan(flag: bool) -> list[Any]:
        return [batch, len(layers), raw, int(flag), shares, *geometry]

    @tf.custom_gradient
    def differentiable(x: Any, *weights: Any) -> Any:
        def forward(keep: bool) -> list[Any]:
            wanted = shapes if keep else [*[[0]] * (len(layers) - 1), shapes[-1]]
            return kernels("convolutions", plan(keep), [x, *constants, *weights], wanted)

        def backward(upstream: Any) -> list[Any]:
            arrays = [x, *constants, *weights, *(outputs if keep else forward(True)), upstream]
            wanted = [[batch, *sides] if input_gradient else [0], *map(_shape, weights)]
            dx, *rest = kernels("convolution_gradients", plan(input_gradient), arrays, wanted)
            return [dx if input_gradient else None, *rest]

        outputs = forward(keep)
        return outputs[-1], backward

    return differentiable(inputs, *(tf.convert_to_tensor(w) for layer in layers for w in (layer.kernel, layer.bias)))


def adam(
    kernels: Kernels, optimizer: Any, gradients: Sequence[Any], slots: Sequence[Any], decays: Sequence[float]
) -> Any:
    """One step on each (variable, first moment, second moment) of `slots`. Returns the norm before clipping."""
    rate, count = tf.convert_to_tensor(optimizer.learning_rate), tf.cast(optimizer.iterations + 1, tf.float32)
    corrected = rate * tf.sqrt(1 - optimizer.beta_2**count) / (1 - optimizer.beta_1**count)
    most_norm = optimizer.global_clipnorm or math.inf
    inputs = [tf.stack([rate, corrected, optimizer.beta_1, optimizer.beta_2, optimizer.epsilon, most_norm])]
    inputs.append(np.array(decays, np.float32))
    for gradient, variables in zip(gradients, slots, strict=True):
        inputs += [gradient, *(variable.value.handle for variable in variables)]
    return kernels("adam", [len(slots), *(math.prod(slot[0].shape) for slot in slots)], inputs, [[]])[0]
