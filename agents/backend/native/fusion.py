"""Finds the layers of a stock Keras model that the kernels cover, and computes them there while a function is traced.

The model keeps its own layers and weights, so checkpoints and policies are the same on either path.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from agents.backend.native import ops
from agents.backend.native.library import Kernels
from agents.backend.stock import LayerPath, Models
from agents.networks.augmentation import Augment
from agents.networks.differences import DifferenceConv2D
from agents.networks.nesting import Reparametrized
from agents.networks.noisy import NoisyDense
from agents.networks.spectral import SpectralConv2D

_MIN_DENSE_WEIGHTS = 20_000  # below this, the call costs more than the product
_MAX_VALUES_PER_SAMPLE = 2**27  # eight samples must fit the kernels' 32-bit offsets


@dataclasses.dataclass(frozen=True)
class _Chain:
    """A run of operations, starting at the tensor `source`, that one call of the kernel can compute."""

    source: Any
    decoding: ops.Decoding | None = None
    steps: tuple[tuple[layers.Conv2D, bool], ...] = ()  # each convolution, and whether a ReLU follows
    input_gradient: bool = False
    augment: Augment | None = None  # between the decoding and the first step

    def __call__(self, kernels: Kernels, x: Any, training: bool) -> Any:
        stack = []
        for layer, relu in self.steps:
            kernel, bias = layer.plain_weights() if isinstance(layer, Reparametrized) else (layer.kernel, layer.bias)
            stack.append(ops.Convolution(kernel, bias, layer.strides, relu))
        decoding = self.decoding
        if decoding and self.augment and self.augment.is_on:
            decoding = dataclasses.replace(decoding, augmentation=self.augment.draw(keras.ops.shape(x)[0]))
        padding = self.steps[0][0].padding
        return ops.convolutions(kernels, x, stack, decoding, bool(training), self.input_gradient, padding)


class NativeStep(keras.Layer):
    """A layer that calls a native `function`, in place of the operations that gave the symbolic tensor `stock`."""

    def __init__(self, function: Callable[[Any, bool], Any], stock: Any) -> None:
        super().__init__(autocast=False)
        self._function = function
        self._make_spec = functools.partial(keras.KerasTensor, stock.shape, stock.dtype)

    def call(self, x: Any, training: bool = False) -> Any:
        return self._function(x, training)

    def compute_output_spec(self, x: Any, training: bool = False) -> Any:
        return self._make_spec()


class Fusion:
    """Builds `native_model`, which computes what `model` does from the same weights, but with the kernels.

    `covered` names the layers that it runs natively.
    """

    def __init__(self, model: keras.Model, kernels: Kernels) -> None:
        self._kernels = kernels
        self.covered: set[str] = set()
        # By the id of a symbolic tensor, which `_seen` keeps alive.
        self._seen: list[Any] = []
        self._chains: dict[int, _Chain] = {}
        self._stacks: dict[int, Any] = {}  # raw stacks, by their channels-last view
        self._fixed: set[int] = set()  # made from bytes with no weight, so no gradient is wanted
        self.native_model = model
        if hasattr(model, "operations") and not isinstance(model, keras.Sequential):  # a functional model
            self.native_model = keras.models.clone_model(
                model, clone_function=lambda layer: layer, call_function=self._call
            )

    def _call(self, operation: Any, *arguments: Any, **options: Any) -> Any:
        """Clones one operation of the model, and returns its output, natively computed where possible.

        Each operation in a chain gets a native step for the chain so far. Keras drops those whose output is never used.
        """
        output = operation(*arguments, **options)
        tensors = [x for x in keras.tree.flatten((arguments, options)) if isinstance(x, keras.KerasTensor)]
        if len(tensors) != 1 or not isinstance(output, keras.KerasTensor):
            return output
        x = tensors[0]
        chain = None
        is_fixed = x.dtype == "uint8" or id(x) in self._fixed
        if x.dtype == "uint8" and len(x.shape) in (4, 5) and _moves_history_last(operation):
            self._stacks[id(output)] = x
        elif id(x) in self._stacks and _joins_colours(operation, x.shape, output.shape):
            self._stacks[id(output)] = self._stacks[id(x)]
        elif _is_large_dense(operation, x):
            self.covered.add(operation.name)
            output = NativeStep(functools.partial(_dense, self._kernels, operation), output)(x)
        else:
            chain = self._extended(operation, x, is_fixed)
            if chain and chain.steps:
                self.covered.add(chain.steps[-1][0].name)
                output = NativeStep(functools.partial(chain, self._kernels), output)(chain.source)
        self._seen.append(output)
        if chain:
            self._chains[id(output)] = chain
        if is_fixed and not getattr(operation, "trainable_weights", None):
            self._fixed.add(id(output))
        return output

    def _extended(self, operation: Any, x: Any, is_fixed: bool) -> _Chain | None:
        """Returns the chain that ends with `operation` on `x`, or None if the kernel cannot compute that operation."""
        chain = self._chains.get(id(x))
        if id(x) in self._stacks:
            stacks = self._stacks[id(x)]
            decoding = _decoding(operation, x.shape, stacks.shape[2:])
            if decoding:
                return _Chain(stacks, decoding)
        if type(operation) is Augment and chain and not (chain.steps or chain.augment):
            return dataclasses.replace(chain, augment=operation)
        if _is_plain_convolution(operation, x):
            can_pad = chain and not chain.steps and len(chain.source.shape) == 4  # only grey bytes are padded in C
            if chain is None or (operation.padding == "same" and not can_pad) or len(chain.steps) == ops.MOST_LAYERS:
                chain = _Chain(x, input_gradient=not is_fixed)
            step = (operation, operation.activation is keras.activations.relu)
            return dataclasses.replace(chain, steps=(*chain.steps, step))
        is_relu = type(operation) is layers.Activation and operation.activation is keras.activations.relu
        if chain and chain.steps and is_relu and operation.compute_dtype == "float32":
            return dataclasses.replace(chain, steps=(*chain.steps[:-1], (chain.steps[-1][0], True)))
        return None


def _moves_history_last(operation: Any) -> bool:
    if type(operation).__name__ != "Moveaxis":
        return False
    return keras.tree.flatten([operation.source, operation.destination]) == [1, 3]


def _joins_colours(operation: Any, before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    """Whether `[batch, y, x, frame, colour]` becomes `[batch, y, x, channel]`."""
    return type(operation).__name__ == "Reshape" and after[1:] == (*before[1:3], math.prod(before[3:]))


def _decoding(layer: Any, shape: tuple[int, ...], frame_shape: tuple[int, ...]) -> ops.Decoding | None:
    """Returns what `layer` does as one scale and one mean frame of bytes, or None if it does something else."""
    if type(layer) is layers.Rescaling and np.isscalar(layer.scale) and np.all(layer.offset == 0):
        mean, scale = np.zeros(1), np.asarray(layer.scale)
    elif type(layer) is layers.Normalization and not layer.weights and not layer.invert:
        mean, scale = np.asarray(layer.mean), 1 / np.maximum(np.sqrt(layer.variance), keras.config.epsilon())
    else:
        return None
    mean = np.broadcast_to(mean, (1, *shape[1:])).reshape(*frame_shape[:2], -1, math.prod(frame_shape[2:]))
    frame = np.clip(mean[:, :, :1], 0, 255).astype(np.uint8)
    fits = (mean == frame).all() and np.ptp(scale) == 0 and layer.compute_dtype == "float32"
    return ops.Decoding(frame.reshape(frame_shape), float(scale.flat[0])) if fits else None


def _is_float32(layer: keras.Layer, x: Any) -> bool:
    return layer.dtype_policy.name == x.dtype == "float32" and not layer.activity_regularizer


def _is_plain_convolution(layer: Any, x: Any) -> bool:
    if type(layer) not in (layers.Conv2D, SpectralConv2D, DifferenceConv2D):
        return False
    if not _is_float32(layer, x) or None in x.shape[1:]:
        return False
    is_plain = layer.use_bias and (layer.data_format, layer.dilation_rate, layer.groups) == ("channels_last", (1, 1), 1)
    fits = math.prod(x.shape[1:3]) * max(x.shape[3], layer.filters) < _MAX_VALUES_PER_SAMPLE
    return is_plain and fits and layer.activation in (keras.activations.linear, keras.activations.relu)


def _is_large_dense(layer: Any, x: Any) -> bool:
    is_dense = type(layer) in (layers.Dense, NoisyDense) and _is_float32(layer, x) and len(x.shape) == 2
    return is_dense and math.prod(layer.kernel.shape) >= _MIN_DENSE_WEIGHTS


def _dense(kernels: Kernels, layer: layers.Dense, x: Any, training: bool) -> Any:
    matmul = functools.partial(ops.matmul, kernels)
    outputs = matmul(x, layer.kernel)
    outputs = layer.activation(tf.nn.bias_add(outputs, layer.bias) if layer.use_bias else outputs)
    return layer.with_noise(x, outputs, matmul) if isinstance(layer, NoisyDense) else outputs


class NativePath(LayerPath):
    """Computes the layers that the kernels cover natively, and the rest with Keras's own code."""

    def __init__(self, kernels: Kernels) -> None:
        super().__init__(f"native {kernels.instructions}")
        self.kernels = kernels
        self._fusions: dict[keras.Model, Fusion] = {}

    def fusion(self, model: keras.Model) -> Fusion:
        if model not in self._fusions:
            with tf.init_scope():
                self._fusions[model] = Fusion(model, self.kernels)
        return self._fusions[model]

    def wrap(self, function: Callable[..., Any], models: Models) -> Callable[..., Any]:
        def natively(*arguments: Any, **options: Any) -> Any:
            fused = {model for model in models() if self.fusion(model).covered and "call" not in vars(model)}
            for model in fused:
                vars(model)["call"] = self.fusion(model).native_model.call
            try:
                return function(*arguments, **options)
            finally:
                for model in fused:
                    del vars(model)["call"]

        return natively
