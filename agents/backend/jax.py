"""JAX: the same Keras code, run in a stateless scope so that `jit` sees every variable as an argument."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import keras
import numpy as np

from agents.backend.stock import LayerPath, gradient_norm
from agents.memory.device import Stacks

Adam = keras.optimizers.Adam  # XLA fuses it


@functools.partial(jax.jit, donate_argnums=0)
def _written(buffer: Any, rows: Any, frames: Any) -> Any:
    return buffer.at[rows].set(frames)


@jax.jit
def _taken(buffer: Any, rows: Any) -> Any:
    return buffer[rows]


def scan(step: Callable[[Any, Any], Any], state: Any, inputs: Any) -> Any:
    def carry_and_output(state: Any, now: Any) -> tuple[Any, Any]:
        state = step(state, now)
        return state, state

    return jax.lax.scan(carry_and_output, state, inputs)[1]


class Buffer:
    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self.frames = jax.numpy.zeros(shape, dtype)

    def write(self, rows: np.ndarray, frames: Any) -> None:
        self.frames = _written(self.frames, rows, frames)

    def copy(self, rows: np.ndarray, source_rows: np.ndarray) -> None:
        self.write(rows, _taken(self.frames, source_rows))

    def read(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(_taken(self.frames, rows))


class _Gather:
    """Stands for `Stacks` inside a trace. Calling it gathers their frames from the buffer."""

    def __init__(self, shape: tuple[int, ...], buffer: Any, rows: Any) -> None:
        self.shape = shape
        self.buffer = buffer
        self.rows = rows

    def __call__(self) -> Any:
        # Fused with what follows, it could round otherwise than stacks from the host do.
        return jax.lax.optimization_barrier(self.buffer[self.rows].reshape(self.shape))


jax.tree_util.register_pytree_node(
    Stacks, lambda stacks: ((stacks.buffer.frames, stacks.rows), stacks.shape), lambda shape, xs: _Gather(shape, *xs)
)


def is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)


def gpus() -> list[str]:
    return [device.device_kind for device in jax.devices() if device.platform != "cpu"]


def best_path(model: keras.Model) -> LayerPath:
    return LayerPath(note="the native kernel is for TensorFlow")


def _run(function: Callable[[], Any], variables: Sequence[Any], values: Sequence[Any]) -> tuple[Any, dict[int, Any]]:
    """Returns the result of `function` when `variables` hold `values`, and the values that it wrote, by index."""
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        before = [scope.get_current_value(variable) for variable in variables]
        result = function()
    now = [scope.get_current_value(variable) for variable in variables]
    return result, {index: value for index, value in enumerate(now) if value is not before[index]}


def _merged(values: Sequence[Any], written: dict[int, Any]) -> list[Any]:
    return [written.get(index, value) for index, value in enumerate(values)]


def _stateful(
    pure: Callable[..., Any], variables: Sequence[Any], eager: bool, donated: Collection[int] = ()
) -> Callable[..., Any]:
    """Compiles `pure(values, *arguments)` into a function of `arguments` that reads and writes `variables`.

    `pure` returns its result and the values that it wrote, by index. The variables at the indices `donated` are written
    in place, so it must write them all.
    """

    def whole(donated_values: dict[int, Any], other_values: dict[int, Any], *arguments: Any) -> Any:
        values = [value for _, value in sorted((donated_values | other_values).items())]
        gathered = jax.tree.map(lambda x: x() if isinstance(x, _Gather) else x, arguments)
        return pure(values, *gathered)

    compiled = jax.jit(whole, donate_argnums=0)

    def call(*arguments: Any) -> Any:
        other_values = {index: variable.value for index, variable in enumerate(variables)}
        if eager:
            with jax.disable_jit():
                arrays = jax.tree.map(np.asarray, arguments, is_leaf=lambda x: isinstance(x, Stacks))
                result, written = whole({}, other_values, *arrays)
        else:
            result, written = compiled({index: other_values.pop(index) for index in donated}, other_values, *arguments)
        for index, value in written.items():
            variables[index]._value = value  # `assign` would convert and check each again
        return result

    return call


def compile_forward(function: Callable[..., Any], variables: Sequence[Any], eager: bool = False) -> Callable[..., Any]:
    call = _stateful(lambda values, *arrays: _run(lambda: function(*arrays), variables, values), variables, eager)
    return lambda *arrays: jax.device_get(call(*arrays))


def compile_update(
    loss: Callable[..., Any],
    trained: Sequence[Any],
    optimizer: Any,
    others: Sequence[Any],
    after: Callable[[], None],
    eager: bool = False,
    path: LayerPath | None = None,
) -> Callable[..., Any]:
    variables = [*trained, *optimizer.variables, *others]
    changed: set[int] = set()  # the variables that an update writes, as tracing finds; only they are handed back

    def update(values: list[Any], batches: Any, learning_rate: Any, scalars: dict[str, Any]) -> Any:
        def step(values: list[Any], batch: Any) -> tuple[list[Any], Any]:
            def objective(weights: list[Any]) -> tuple[Any, Any]:
                (value, report), written = _run(
                    lambda: loss(batch, scalars), variables, weights + values[len(weights) :]
                )
                return value, (report, written)

            def apply() -> None:
                optimizer.learning_rate = learning_rate
                optimizer.apply(gradients, trained)
                after()

            gradients, ((metrics, errors), written) = jax.grad(objective, has_aux=True)(values[: len(trained)])
            values = _merged(values, written)
            report = (metrics | {"gradient_norm": gradient_norm(gradients)}, errors)
            applied = _run(apply, variables, values)[1]
            changed.update(written, applied)
            return _merged(values, applied), report

        # XLA's CPU convolutions are slow inside a loop, so a lone step is unrolled.
        values, reports = jax.lax.scan(step, values, batches, unroll=len(jax.tree.leaves(batches)[0]) == 1)
        return reports, {index: values[index] for index in changed}

    # Weights are not donated: a target network or a policy that was assigned from them shares their arrays.
    optimizer_slots = {index for index, variable in enumerate(optimizer.variables, len(trained)) if variable.shape}
    return _stateful(update, variables, eager, donated=optimizer_slots)
