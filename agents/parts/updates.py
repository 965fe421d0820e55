"""A loss and an optimizer, compiled into one call."""

import collections
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from agents import backend
from agents.backend.stock import LayerPath
from agents.experience import Lesson, Loss, Tensor, Weighted
from agents.parts.soap import Soap
from agents.schedules import Schedule
from envs.settings import InputError, Settings, setting

OPTIMIZERS = {
    name.lower(): kind
    for name, kind in vars(keras.optimizers).items()
    if isinstance(kind, type) and issubclass(kind, keras.Optimizer) and not name.endswith("Optimizer")
} | {"soap": Soap}


def _takes(name: str, argument: str) -> bool:
    return argument in inspect.signature(OPTIMIZERS[name]).parameters


class _EpsilonAfterCorrection:
    """Makes Adam add epsilon after its bias correction. Keras adds it before, so this shrinks it by that bias."""

    beta_2: float
    iterations: Tensor

    @property
    def epsilon(self) -> Tensor:
        return self._epsilon * ops.sqrt(1 - ops.power(self.beta_2, ops.cast(self.iterations + 1, "float32")))

    @epsilon.setter
    def epsilon(self, value: float) -> None:
        self._epsilon = value


class Optimizer(Settings):
    name: str = setting("adam", "'soap', a Keras optimizer in lower case, or your own", choices=OPTIMIZERS)
    learning_rate: Schedule = setting(1e-4, "step size", low=0)
    epsilon: float = setting(
        1e-5,
        "added to the divisor to keep it above 0; RMSProp adds it under the root",
        low=1e-20,
        when=lambda s: _takes(s.name, "epsilon"),
    )
    epsilon_after_correction: bool = setting(
        False,
        "add Adam's epsilon after its bias correction, as optax and PyTorch do; Keras adds it before",
        when=lambda s: s.name in ("adam", "adamw"),
    )
    max_gradient_norm: float | None = setting(
        None, "limit on the norm of all gradients together; None: no clipping", low=1e-9
    )
    weight_decay: float = setting(0.0, "rate of decoupled weight decay, as in AdamW", low=0)
    decay_biases: bool = setting(
        True, "apply weight decay to biases and other vectors too", when=lambda s: s.weight_decay
    )
    adam_betas: tuple[float, float] = setting(
        (0.9, 0.999),
        "decay rates of the initial and second moments",
        low=0,
        high=0.999999,
        when=lambda s: _takes(s.name, "beta_2"),
    )
    rmsprop_decay: float = setting(
        0.95, "decay rate of RMSProp's running averages", low=0, high=1, when=lambda s: s.name == "rmsprop"
    )
    rmsprop_centered: bool = setting(
        True,
        "divide by the gradient's standard deviation, not its root mean square",
        when=lambda s: s.name == "rmsprop",
    )
    kwargs: dict[str, Any] | None = setting(None, "further arguments for the optimizer, such as {'momentum': 0.9}")

    def build(self, trained: Sequence[keras.Variable] = ()) -> keras.Optimizer:
        options = {"epsilon": self.epsilon, "beta_1": self.adam_betas[0], "beta_2": self.adam_betas[1]}
        if self.name == "rmsprop":
            options |= {"rho": self.rmsprop_decay, "centered": self.rmsprop_centered}
        options = {argument: value for argument, value in options.items() if _takes(self.name, argument)}
        kind = backend.current().Adam if self.name == "adam" and not self.kwargs else OPTIMIZERS[self.name]
        if self.epsilon_after_correction and self.name in ("adam", "adamw"):
            kind = type(kind.__name__, (_EpsilonAfterCorrection, kind), {})
        decay = self.weight_decay or None
        if decay is None and self.name == "adamw":  # AdamW refuses None
            decay = 0.0
        try:
            optimizer = kind(global_clipnorm=self.max_gradient_norm, weight_decay=decay, **options, **self.kwargs or {})
        except (TypeError, ValueError) as error:
            raise InputError(f"Optimizer.name = {self.name!r} with Optimizer.kwargs = {self.kwargs}: {error}") from None
        if not self.decay_biases:
            optimizer.exclude_from_weight_decay([variable for variable in trained if len(variable.shape) < 2])
        return optimizer


class Update:
    """Gradient steps on `loss(batch, **scalars)`, which trains `trained` and may read or write `others`.

    A call takes `[update, batch, ...]` arrays, and runs one step for each update, then `after` (a soft target, say).
    """

    def __init__(
        self,
        loss: Callable[..., Loss],
        trained: Sequence[keras.Variable],
        others: Sequence[keras.Variable],
        settings: Optimizer,
        after: Callable[[], None] = lambda: None,
        eager: bool = False,
        path: LayerPath | None = None,
    ) -> None:
        self.optimizer = settings.build(trained)
        self.optimizer.build(trained)  # restoring into an unbuilt optimizer would load no moments
        self._settings = settings
        self._trained = trained

        def mean_loss(batch: Any, scalars: dict[str, Tensor]) -> tuple[Tensor, Any]:
            per_sample, errors, metrics = loss(batch, **scalars)
            weights = batch.weights if isinstance(batch, Weighted) else None
            value = ops.mean(per_sample if weights is None else weights * per_sample)
            means = {name: ops.mean(ops.cast(metric, "float32")) for name, metric in metrics.items()}
            return value, (means | {"loss": value}, per_sample if errors is None else errors)

        trained_ids = set(map(id, trained))
        others = [variable for variable in others if id(variable) not in trained_ids]
        self.compiled = backend.current().compile_update(mean_loss, trained, self.optimizer, others, after, eager, path)

    def __call__(self, batches: Any, learning_rate: float, **scalars: float) -> Lesson:
        arrays = {name: np.asarray(value, np.float32) for name, value in scalars.items()}  # floats would retrace
        metrics, errors = self.compiled(batches, np.asarray(learning_rate, np.float32), arrays)
        return Lesson(errors.shape[0], metrics, errors)

    def moments(self, weights: keras.Variable) -> list[keras.Variable]:
        """Returns the optimizer's variables that hold one number for each of `weights`, such as Adam's two moments."""
        # Keras names them after the weights. Models may share a layer's name, and then the order tells them apart.
        namesakes = [id(variable) for variable in self._trained if variable.path == weights.path]
        prefix = weights.path.replace("/", "_") + "_"
        by_name = collections.defaultdict(list)
        for variable in self.optimizer.variables:
            if variable.name.startswith(prefix):
                by_name[variable.name].append(variable)
        index = namesakes.index(id(weights))
        own = [variables[index] for variables in by_name.values() if len(variables) == len(namesakes)]
        return [variable for variable in own if variable.shape == weights.shape]

    def restart(self) -> None:
        """Puts the optimizer's moments and its count of updates back to their initial values."""
        fresh = self._settings.build(self._trained)
        fresh.build(self._trained)
        for variable, initial in zip(self.optimizer.variables, fresh.variables, strict=True):
            variable.assign(initial.value)

    def epochs(self, epochs: Any, learning_rate: float, **scalars: float) -> Lesson:
        """Runs the updates for each item of `epochs`. Returns their total count, and the last epoch's metrics."""
        lessons = [self(batches, learning_rate, **scalars) for batches in epochs]
        return lessons[-1]._replace(updates=sum(lesson.updates for lesson in lessons))
