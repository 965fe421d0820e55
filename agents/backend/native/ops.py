"""The kernels as differentiable functions of tensors. They run only inside a traced function."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from agents.backend.native.library import Kernels, threads

MOST_LAYERS = 8  # as in convolutions.c
_FLOATS, _BYTES, _AUGMENTED_BYTES = range(3)  # the kinds of input, as in convolutions.c
_MIN_SAMPLES_PER_TASK = 4  # fewer would not pay for the task's own copy of the gradients


def _shape(tensor: Any) -> list[Any]:
    return [tf.shape(tensor, tf.int64)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]


def matmul(kernels: Kernels, inputs: Any, weights: Any) -> Any:
    def product(a: Any, b: Any, transposed: bool = False) -> Any:
        rows = _shape(a)[1 if transposed else 0]
        depth, columns = _shape(b)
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
    augmentation: tuple[Any, Any] | None = None  # as `Augment.draw` gives it

    def views(self) -> Any:
        """Returns rows of (scale, shift in rows, shift in bytes, colours): one for each sample, or one for all."""
        colours = math.prod(self.mean.shape[2:])
        if self.augmentation is None:
            return np.array([self.scale, 0, 0, colours], np.float32)
        shifts, factors = self.augmentation
        down, across = tf.unstack(tf.cast(shifts, tf.float32))
        return tf.stack([self.scale * factors, down, colours * across, colours * tf.ones_like(down)], axis=1)


def _as_wide_grey(inputs: Any, layer: Convolution) -> tuple[Any, Convolution]:
    """Returns colour stacks reshaped as grey ones with a column for each colour, and the equal convolution of those."""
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
    keep_activations: bool = True,
    input_gradient: bool = True,
    padding: str = "valid",
) -> Any:
    """Returns the result of `layers` on `[batch, y, x, channel]` floats, or on bytes with their `decoding`.

    Only the first layer has `padding`. Without `keep_activations`, what the layers pass on stays in the CPU's cache,
    and a gradient has to compute it again.
    """
    if len(inputs.shape) == 5:
        inputs, widened = _as_wide_grey(inputs, layers[0])
        layers = [widened, *layers[1:]]
    padded_by = [0, 0]
    if padding == "same":
        first = layers[0]
        picture = inputs.shape[2:] if decoding else inputs.shape[1:3]
        axes = zip(picture, first.kernel.shape[:2], first.strides, strict=True)
        padded_by = [max(0, size - (side % stride or stride)) for side, size, stride in axes]
        if decoding is None:
            inputs = tf.pad(inputs, [(0, 0), *((n // 2, n - n // 2) for n in padded_by), (0, 0)])
            padded_by = [0, 0]
    batch, *sides = _shape(inputs)
    height, width, channels = (*sides[1:], sides[0]) if decoding else sides
    tasks = 1 if threads() == 1 else 2 * threads()  # two each, since the emulator may hold one thread up
    tasks = max(1, min(tasks, batch // _MIN_SAMPLES_PER_TASK)) if isinstance(batch, int) else tasks
    geometry = [height, width, channels, *padded_by]
    shapes = []
    height, width = height + padded_by[0], width + padded_by[1]
    for layer in layers:
        tall, wide, _, filters = layer.kernel.shape
        height, width = (height - tall) // layer.strides[0] + 1, (width - wide) // layer.strides[1] + 1
        geometry += [filters, tall, wide, *layer.strides, int(layer.relu)]
        shapes.append([batch, height, width, filters])
    constants = [decoding.mean, decoding.views()] if decoding else [np.uint8(0), np.float32(1)]
    input_gradient &= decoding is None
    if decoding is None:
        input_kind = _FLOATS
    elif decoding.augmentation is None:
        input_kind = _BYTES
    else:
        input_kind = _AUGMENTED_BYTES

    def plan(flag: bool) -> list[Any]:
        return [batch, len(layers), input_kind, int(flag), tasks, *geometry]

    @tf.custom_gradient
    def differentiable(x: Any, *weights: Any) -> Any:
        def forward(keep_activations: bool) -> list[Any]:
            wanted = shapes if keep_activations else [*[[0]] * (len(layers) - 1), shapes[-1]]
            return kernels("convolutions", plan(keep_activations), [x, *constants, *weights], wanted)

        def backward(upstream: Any) -> list[Any]:
            arrays = [x, *constants, *weights, *(outputs if keep_activations else forward(True)), upstream]
            wanted = [[batch, *sides] if input_gradient else [0], *map(_shape, weights)]
            dx, *rest = kernels("convolution_gradients", plan(input_gradient), arrays, wanted)
            return [dx if input_gradient else None, *rest]

        outputs = forward(keep_activations)
        return outputs[-1], backward

    return differentiable(inputs, *(tf.convert_to_tensor(w) for layer in layers for w in (layer.kernel, layer.bias)))


def adam(
    kernels: Kernels, optimizer: Any, gradients: Sequence[Any], slots: Sequence[Any], decays: Sequence[float]
) -> Any:
    """Makes one Adam step on each (variable, first moment, second moment) of `slots`. Returns the unclipped norm."""
    rate = tf.convert_to_tensor(optimizer.learning_rate)
    count = tf.cast(optimizer.iterations + 1, tf.float32)
    corrected = rate * tf.sqrt(1 - optimizer.beta_2**count) / (1 - optimizer.beta_1**count)
    max_norm = optimizer.global_clipnorm or math.inf
    inputs = [tf.stack([rate, corrected, optimizer.beta_1, optimizer.beta_2, optimizer.epsilon, max_norm])]
    inputs.append(np.array(decays, np.float32))
    for gradient, variables in zip(gradients, slots, strict=True):
        inputs += [gradient, *(variable.value.handle for variable in variables)]
    return kernels("adam", [len(slots), *(math.prod(slot[0].shape) for slot in slots)], inputs, [[]])[0]
