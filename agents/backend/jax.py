"""JAX: the same Keras code, run in a stateless scope so that `jit` sees every variable as an argument."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np

from agents.backend.stock import LayerPath, gradient_norm

Adam = keras.optimizers.Adam  # XLA fuses it


def gpus() -> list[str]:
    return [device.device_kind for device in jax.devices() if device.platform != "cpu"]


def best_path(model: keras.Model) -> LayerPath:
    return LayerPath(note="the native kernel is for TensorFlow")


def _run(function: Callable[[], Any], variables: Sequence[Any], values: Sequence[Any]) -> tuple[Any, dict[int, Any]]:
    """The result of `function` when `variables` hold `values`, and what it wrote, by index."""
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        before = [scope.get_current_value(variable) for variable in variables]
        result = function()
    now = [scope.get_current_value(variable) for variable in variables]
    return result, {index: value for index, value in enumerate(now) if value is not before[index]}


def _merged(values: Sequence[Any], written: dict[int, Any]) -> list[Any]:
    return [written.get(index, value) for index, value in enumerate(values)]


def _stateful(pure: Callable[..., Any], variables: Sequence[Any], eager: bool) -> Callable[..., Any]:
    compiled = jax.disable_jit()(pure) if eager else jax.jit(pure)

    def call(*arguments: Any) -> Any:
        result, written = compiled([variable.value for variable in variables], *arguments)
        for index, value in written.items():
            variables[index].assign(value)
        return result

    return call


def compile_forward(function: Callable[..., Any], variables: Sequence[Any], eager: bool = False) -> Callable[..., Any]:
    call = _stateful(lambda values, *arrays: _run(lambda: function(*arrays), variables, values), variables, eager)
    return lambda *arrays: jax.tree.map(np.asarray, call(*arrays))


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
            values, report = _merged(values, written), (metrics | {"gradient_norm": gradient_norm(gradients)}, errors)
            return _merged(values, _run(apply, variables, values)[1]), report

        # XLA's CPU convolutions are slow inside a loop, so a lone step is unrolled.
        values, reports = jax.lax.scan(step, values, batches, unroll=len(jax.tree.leaves(batches)[0]) == 1)
        return reports, dict(enumerate(values))

    return _stateful(update, variables, eager)
