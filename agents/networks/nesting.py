"""The layers of a model, however deep other models hold them."""

from typing import Any, Protocol, runtime_checkable

import keras

STATE_LAYER = "recurrent_state"


@runtime_checkable
class Reparametrized(Protocol):
    """A layer that computes with other weights than those it trains."""

    def plain_weights(self) -> list[Any]:
        """Those with which its stock counterpart gives the same outputs."""


def leaves(layer: keras.Layer) -> list[keras.Layer]:
    """`layer`, or the layers inside it if it only holds others. A shared one comes once."""
    if isinstance(layer, keras.layers.TimeDistributed):
        return leaves(layer.layer)
    if not isinstance(layer, (keras.Model, keras.layers.Pipeline)):
        return [layer]
    return list(dict.fromkeys(leaf for inner in layer.layers for leaf in leaves(inner)))


def weighted_layers(model: keras.Layer) -> list[keras.Layer]:
    return [layer for layer in leaves(model) if layer.weights]


def first(tensors: Any) -> Any:
    """Of a policy's inputs or outputs, or their shapes. A recurrent one has its state second."""
    return tensors[0] if isinstance(tensors, list) else tensors


def copy_weights(source: keras.Layer, destination: keras.Layer) -> None:
    """Of a layer or a model. A noisy layer's first weights are those of a plain one, so either may be on each side."""
    # A policy reads its state from an input, which moves that layer in Keras's order.
    ordered = (sorted(weighted_layers(x), key=lambda layer: layer.name == STATE_LAYER) for x in (source, destination))
    for giver, taker in zip(*ordered, strict=True):
        weights = giver.plain_weights() if isinstance(giver, Reparametrized) else giver.weights
        for old, new in zip(weights, taker.weights, strict=False):
            new.assign(old)
