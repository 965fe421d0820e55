"""The share of hidden units that have all but stopped responding (Sokar et al. 2023)."""

import keras
from keras import ops

from agents.experience import Tensor

_THRESHOLD = 0.025  # of the mean activity of the unit's layer


def dormancy_model(network: keras.Model) -> keras.Model | None:
    """From a batch of observations to that share, over the network's Activation layers. A filter is one unit."""
    outputs = [layer.output for layer in network.layers if isinstance(layer, keras.layers.Activation)]
    if not outputs:
        return None
    return keras.Model(network.inputs[0], ops.mean(ops.concatenate([_is_dormant(x) for x in outputs])))


def _is_dormant(x: Tensor) -> Tensor:
    activity = ops.mean(ops.abs(ops.cast(x, "float32")), axis=tuple(range(len(x.shape) - 1)))
    return ops.cast(activity <= _THRESHOLD * ops.mean(activity), "float32")
