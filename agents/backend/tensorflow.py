"""TensorFlow: each forward pass and each update is one tf.function."""

import functools
import os
import platform
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# This pass drops edges that keep a weight's reads before its update, so a loss could see either value, by chance.
tf.config.optimizer.set_experimental_options({"dependency_optimization": False})


class Adam(keras.optimizers.Adam):
    """Keras's Adam through TensorFlow's fused kernel: one pass over each variable, not a dozen."""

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


def gpus() -> list[str]:
    devices = tf.config.list_physical_devices("GPU")
    return [tf.config.experimental.get_device_details(device).get("device_name", device.name) for device in devices]


def has_fast_3d_convolution() -> bool:
    """Measured with oneDNN's x86 kernels only."""
    return platform.machine() in ("x86_64", "AMD64") and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" and not gpus()


def compile_forward(function: Callable[..., Any], variables: Sequence[Any], eager: bool = False) -> Callable[..., Any]:
    @functools.cache
    def compiled(*rows: tuple[tuple[int, ...], np.dtype]) -> Callable[..., Any]:
        specs = [tf.TensorSpec((None, *shape), dtype) for shape, dtype in rows]  # one trace for every batch size
        return function if eager else tf.function(function, autograph=False).get_concrete_function(*specs)

    def forward(*arrays: np.ndarray) -> Any:
        outputs = compiled(*((array.shape[1:], array.dtype) for array in arrays))(*map(tf.constant, arrays))
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs)

    return forward


def compile_update(
    loss: Callable[..., Any],
    trained: Sequence[Any],
    optimizer: Any,
    others: Sequence[Any],
    after: Callable[[], None],
    eager: bool = False,
) -> Callable[..., Any]:
    def step(batches: Any, index: Any, learning_rate: Any, scalars: dict[str, Any]) -> Any:
        batch = tf.nest.map_structure(lambda array: None if array is None else array[index], batches)
        with tf.GradientTape() as tape:
            value, report = loss(batch, scalars)
        gradients = tape.gradient(value, [v.value for v in trained], unconnected_gradients="zero")
        optimizer.learning_rate = learning_rate
        optimizer.apply(gradients, trained)
        after()
        return report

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

    if eager:
        return lambda *arguments: update(
            *tf.nest.map_structure(lambda x: x if x is None else tf.constant(x), arguments)
        )
    return tf.function(update, autograph=False)
