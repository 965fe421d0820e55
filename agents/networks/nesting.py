"""The layers of a model, however deep other models hold them."""

from typing import Any, Protocol, runtime_checkable

import keras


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


def copy_weights(source: keras.Layer, destination: keras.Layer) -> None:
    """Of a layer or a model. A noisy layer's first weights are those of a plain one, so either may be on each side."""
    for giver, taker in zip(weighted_layers(source), weighted_layers(destination), strict=True):
        weights = giver.plain_weights() if isinstance(giver, Reparametrized) else giver.weights
        for old, new in zip(weights, taker.weights, strict=False):
            new.assign(old)
