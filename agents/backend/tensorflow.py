"""TensorFlow: each forward pass and each update is one tf.function."""

import platform
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from agents.backend.native import library
from agents.backend.native import ops as native_ops
from agents.backend.native.fusion import NativePath
from agents.backend.stock import LayerPath, gradient_norm
from agents.memory.device import Stacks

XLA = "stock, with XLA"
_MIN_SHARED_BYTES = 2**19

# This pass drops edges that keep a weight's reads before its update, so a loss could see either value, by chance.
tf.config.optimizer.set_experimental_options({"dependency_optimization": False})


class Adam(keras.optimizers.Adam):
    """Keras's Adam through TensorFlow's fused kernel: one pass over each variable, not a dozen."""

    def apply_natively(self, kernels: library.Kernels, gradients: Sequence[Any], variables: Sequence[Any]) -> Any:
        """Does what `apply` does, in one native op, for the variables that it was built for.

        Returns the gradient norm.
        """
        slots = list(zip(variables, self._momentums, self._velocities, strict=True))
        decay = self.weight_decay or 0
        decays = [decay if self._use_weight_decay(variable) else 0 for variable in variables]
        norm = native_ops.adam(kernels, self, gradients, slots, decays)
        self.iterations.assign_add(1)
        return norm

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        count = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].handle,
            v=self._velocities[index].handle,
            beta1_power=self.beta_1**count,
            beta2_power=self.beta_2**count,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )


def scan(step: Callable[[Any, Any], Any], state: Any, inputs: Any) -> Any:
    """Stacks each `state = step(state, now)`. Keras's scan has no bound, so XLA cannot compile its gradient."""
    return tf.scan(step, inputs, state)


class Buffer:
    """Frames on the device.

    Rows are indexed as int64, since a GPU computes offsets in that type: int32 wraps at 2 GB.
    """

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self.frames = tf.Variable(lambda: tf.zeros(shape, dtype), trainable=False)

    def write(self, rows: np.ndarray, frames: Any) -> None:
        tf.raw_ops.ResourceScatterUpdate(resource=self.frames.handle, indices=rows.astype(np.int64), updates=frames)

    def copy(self, rows: np.ndarray, source_rows: np.ndarray) -> None:
        self.write(rows, self.frames.sparse_read(source_rows.astype(np.int64)))

    def read(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.frames.sparse_read(rows.astype(np.int64)))


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, tf.errors.ResourceExhaustedError)


def gpus() -> list[str]:
    devices = tf.config.list_physical_devices("GPU")
    return [tf.config.experimental.get_device_details(device).get("device_name", device.name) for device in devices]


def best_path(model: keras.Model) -> LayerPath:
    if gpus():
        return LayerPath(XLA, "the native kernel is for CPUs")
    try:
        instructions = library.supported_instructions()[0]
        if instructions == "portable" and platform.machine() not in ("aarch64", "arm64"):
            return LayerPath(note="the native kernel needs AVX2 or NEON")
        path = NativePath(library.Kernels(instructions))
    except library.Unavailable as reason:
        return LayerPath(note=str(reason))
    covered = path.fusion(model).covered
    if not covered:
        return LayerPath(
            note="the native kernel is for float32 convolutions and large dense layers, and there are none"
        )
    path.note = f"for {len(covered)} of {sum(bool(layer.weights) for layer in model.layers)} layers with weights"
    return path


def _compile(function: Callable[..., Any], eager: bool, any_batch_size: bool = False) -> Callable[..., Any]:
    """Compiles a function of nested arrays.

    Calls skip tf.function's dispatch, which outlasts a small network's update.
    """
    traces: dict[Any, Any] = {}
    needs_pair: dict[Any, bool] = {}
    free_axes = 1 if any_batch_size else 0  # leading axes whose size a trace leaves open

    def trace(arguments: Any) -> Any:
        leaves = keras.tree.flatten(arguments)

        def flat_function(*tensors: Any) -> Any:
            return function(*keras.tree.pack_sequence_as(arguments, list(map(_gathered, leaves, tensors))))

        specs = [
            None if x is None else tf.TensorSpec((None,) * free_axes + x.shape[free_axes:], x.dtype)
            for x in map(_array_to_send, leaves)
        ]
        return tf.function(flat_function, autograph=False).get_concrete_function(*specs)

    def call(*arguments: Any) -> Any:
        if eager:
            tensors = keras.tree.map_structure(lambda x: tf.constant(np.asarray(x)), arguments, none_is_leaf=False)
            return function(*tensors)
        arrays = {path: x for path, x in keras.tree.flatten_with_path(arguments) if x is not None}
        key = tuple((path, x.shape[free_axes:], x.dtype, getattr(x, "buffer", None)) for path, x in arrays.items())
        if key not in traces:
            traces[key] = trace(arguments)
            needs_pair[key] = any_batch_size and _prefers_pairs(traces[key].graph)
        if needs_pair[key] and all(len(x) == 1 for x in arrays.values()):
            pair = keras.tree.map_structure(lambda x: x[[0, 0]], arguments, none_is_leaf=False)
            return tf.nest.map_structure(lambda outputs: outputs[: len(outputs) // 2], call(*pair))
        tensors = [*(_tensor(_array_to_send(x)) for x in arrays.values()), *traces[key].captured_inputs]
        return traces[key].inference_fn.call_preflattened(tensors)

    return call


def _tensor(array: Any) -> Any:
    """Returns `array` as a tensor. A large batch of pictures is shared, since a copy takes longer than sampling did."""
    is_large = isinstance(array, np.ndarray) and array.dtype == np.uint8 and array.nbytes >= _MIN_SHARED_BYTES
    if is_large and array.flags.carray and array.ctypes.data % 64 == 0 and not tf.config.list_logical_devices("GPU"):
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.constant(array)


def _array_to_send(leaf: Any) -> Any:
    return leaf.rows if isinstance(leaf, Stacks) else leaf


def _gathered(leaf: Any, sent: Any) -> Any:
    """Returns the frames if `leaf` is Stacks, and otherwise `sent`.

    It runs outside XLA, which would read all frames.
    """
    if not (isinstance(leaf, Stacks) and isinstance(leaf.buffer, Buffer)):
        return sent
    leading = [-1 if size is None else size for size in sent.shape[:-1]]
    stacks = leaf.buffer.frames.sparse_read(tf.cast(sent, tf.int64))
    return tf.reshape(stacks, (*leading, *leaf.spec.observation_shape))


def _prefers_pairs(graph: tf.Graph) -> bool:
    """Whether to run a lone sample as a batch of two.

    With AVX2, oneDNN convolves one a hundred times slower than two.
    """
    is_by_sample = all(x.shape.rank and x.shape[0] is None for x in graph.outputs)
    return is_by_sample and any(op.type == "Conv2D" for op in graph.get_operations())


def compile_forward(function: Callable[..., Any], variables: Sequence[Any], eager: bool = False) -> Callable[..., Any]:
    compiled = _compile(function, eager, any_batch_size=True)
    return lambda *arrays: tf.nest.map_structure(lambda tensor: tensor.numpy(), compiled(*arrays))


def compile_update(
    loss: Callable[..., Any],
    trained: Sequence[Any],
    optimizer: Any,
    others: Sequence[Any],
    after: Callable[[], None],
    eager: bool = False,
    path: LayerPath | None = None,
) -> Callable[..., Any]:
    def descend(gradients: Sequence[Any]) -> Any:
        is_plain_adam = isinstance(optimizer, Adam) and not any(v.constraint for v in trained)
        if isinstance(path, NativePath) and is_plain_adam and library.can_write_variables():
            return optimizer.apply_natively(path.kernels, gradients, trained)
        optimizer.apply(gradients, trained)
        return gradient_norm(gradients)

    def step(batches: Any, index: Any, learning_rate: Any, scalars: dict[str, Any]) -> Any:
        batch = tf.nest.map_structure(lambda array: None if array is None else array[index], batches)
        with tf.GradientTape() as tape:
            value, (metrics, errors) = loss(batch, scalars)
        gradients = tape.gradient(value, [v.value for v in trained], unconnected_gradients="zero")
        optimizer.learning_rate = learning_rate
        norm = descend(gradients)
        after()
        return metrics | {"gradient_norm": norm}, errors

    def update(batches: Any, learning_rate: Any, scalars: dict[str, Any]) -> Any:
        count = next(array.shape[0] for array in tf.nest.flatten(batches) if array is not None)
        # The first step runs outside the loop: that shows the shape of a report, and most calls need no loop.
        reports = [step(batches, index, learning_rate, scalars) for index in range(count if eager else 1)]
        stacked = tf.nest.map_structure(lambda *parts: tf.stack(parts), *reports)
        if len(reports) == count:
            return stacked
        rest = tf.map_fn(
            lambda index: step(batches, index, learning_rate, scalars),
            tf.range(1, count),
            fn_output_signature=tf.nest.map_structure(tf.TensorSpec.from_tensor, reports[0]),
            parallel_iterations=1,
        )
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), stacked, rest)

    is_xla = path is not None and path.name == XLA
    return _compile(tf.function(update, autograph=False, jit_compile=True) if is_xla else update, eager)
