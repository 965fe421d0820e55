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
        """Returns the dormant share of all hidden units on a batch, and that of each layer, by names for the logs."""
        if not self._activations:
            return {}
        by_layer = self._dormant_units(observation.array[:_MAX_OBSERVATIONS])
        shares = {f"dormant_{name}": float(units.mean()) for name, units in by_layer.items()}
        return {"dormant_share": float(np.concatenate(list(by_layer.values())).mean())} | dict(sorted(shares.items()))

    @functools.cached_property
    def _activations(self) -> dict[str, Tensor]:
        """The output of each Activation layer, by the name of the nearest layer with a kernel that leads to it."""
        makers = {id(tensor): op for op in self._network.operations for tensor in keras.tree.flatten(op.output)}
        activations: dict[str, Tensor] = {}
        for layer in self._network.layers:
            if isinstance(layer, keras.layers.Activation):
                source = layer
                while source and not hasattr(source, "kernel"):
                    inputs = keras.tree.flatten(source.input)
                    source = makers.get(id(inputs[0])) if inputs else None
                name = source.name if source else "input"
                if name in activations:  # in a residual block, several may follow one layer
                    name += f"_{len(activations)}"
                activations[name] = layer.output
        return activations

    @functools.cached_property
    def _dormant_units(self) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        flags = {name: _is_dormant(output) for name, output in self._activations.items()}
        model = keras.Model(self._network.inputs[0], flags)
        return backend.current().compile_forward(model, model.variables, self._eager)


def _is_dormant(x: Tensor) -> Tensor:
    """Maps `[batch, ..., unit]` activations to `[unit]`: 1 where the unit is dormant, and otherwise 0."""
    activity = ops.mean(ops.abs(ops.cast(x, "float32")), axis=tuple(range(len(x.shape) - 1)))
    return ops.cast(activity <= _THRESHOLD * ops.mean(activity), "float32")
