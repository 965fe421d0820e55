"""A loss and an optimizer, compiled into one call."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from agents import backend
from agents.experience import Lesson, Loss, Tensor
from agents.parts.schedules import Schedule
from envs.settings import Settings, setting


class Optimizer(Settings):
    name: str = setting("adam", "the update rule", choices=("adam", "rmsprop"))
    learning_rate: Schedule = setting(1e-4, "step size", low=0)
    epsilon: float = setting(1e-5, "keeps the divisor above 0; RMSProp adds it under the root", low=1e-20)
    max_gradient_norm: float | None = setting(None, "clips the norm of all gradients together", low=1e-9)
    weight_decay: float = setting(0.0, "decoupled, as in AdamW", low=0)
    rmsprop_decay: float = setting(0.95, "of the running averages", low=0, high=1, when=lambda s: s.name == "rmsprop")
    rmsprop_centered: bool = setting(True, "divide by the gradient's spread", when=lambda s: s.name == "rmsprop")

    def build(self) -> keras.Optimizer:
        options = {
            "epsilon": self.epsilon,
            "global_clipnorm": self.max_gradient_norm,
            "weight_decay": self.weight_decay or None,
        }
        if self.name == "rmsprop":
            return keras.optimizers.RMSprop(rho=self.rmsprop_decay, centered=self.rmsprop_centered, **options)
        return backend.current().Adam(**options)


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
    ) -> None:
        self.optimizer = settings.build()
        self.optimizer.build(trained)  # restoring into an unbuilt optimizer would leave it cold

        def mean_loss(batch: Any, scalars: dict[str, Tensor]) -> tuple[Tensor, Any]:
            per_sample, errors, metrics = loss(batch, **scalars)
            weights = getattr(batch, "weights", None)
            value = ops.mean(per_sample if weights is None else weights * per_sample)
            means = {name: ops.mean(ops.cast(metric, "float32")) for name, metric in metrics.items()}
            return value, (means | {"loss": value}, per_sample if errors is None else errors)

        trained_ids = set(map(id, trained))
        others = [variable for variable in others if id(variable) not in trained_ids]
        self.compiled = backend.current().compile_update(mean_loss, trained, self.optimizer, others, after, eager)

    def __call__(self, batches: Any, learning_rate: float, **scalars: float) -> Lesson:
        arrays = {name: np.asarray(value, np.float32) for name, value in scalars.items()}  # floats would retrace
        metrics, errors = self.compiled(batches, np.asarray(learning_rate, np.float32), arrays)
        return Lesson(errors.shape[0], metrics, errors)

    def epochs(self, epochs: Any, learning_rate: float, **scalars: float) -> Lesson:
        """One call for each item of `epochs`. The metrics are those of the last."""
        lessons = [self(batches, learning_rate, **scalars) for batches in epochs]
        return lessons[-1]._replace(updates=sum(lesson.updates for lesson in lessons))
