"""The share of hidden units that have all but stopped responding (Sokar et al. 2023)."""

import functools
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from agents import backend
from agents.experience import Tensor
from envs.protocol import Observation

_THRESHOLD = 0.025  # a unit is dormant at or below this share of its layer's mean activity
_MAX_OBSERVATIONS = 64


class DormancyMeter:
    """Measures dormancy over a network's Activation layers. A convolution's filter counts as one unit."""

    def __init__(self, network: keras.Model, eager: bool) -> None:
        self._network = network
        self._eager = eager

    def metrics(self, observation: Observation) -> dict[str, float]:
        """Returns the dormant share on a batch, by its name in the logs, or nothing if there are no hidden units."""
        if self._dormant_share is None:
            return {}
        return {"dormant_share": float(self._dormant_share(observation.array[:_MAX_OBSERVATIONS]))}

    @functools.cached_property
    def _dormant_share(self) -> Callable[[np.ndarray], np.ndarray] | None:
        outputs = [layer.output for layer in self._network.layers if isinstance(layer, keras.layers.Activation)]
        if not outputs:
            return None
        model = keras.Model(self._network.inputs[0], ops.mean(ops.concatenate([_is_dormant(x) for x in outputs])))
        return backend.current().compile_forward(model, model.variables, self._eager)


def _is_dormant(x: Tensor) -> Tensor:
    """Maps `[batch, ..., unit]` activations to `[unit]`: 1 where the unit is dormant, and otherwise 0."""
    activity = ops.mean(ops.abs(ops.cast(x, "float32")), axis=tuple(range(len(x.shape) - 1)))
    return ops.cast(activity <= _THRESHOLD * ops.mean(activity), "float32")
