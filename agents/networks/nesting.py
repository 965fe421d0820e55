"""Finds the layers of a model, including those inside nested models, and copies their weights."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

import keras

STATE_LAYER = "recurrent_state"


@runtime_checkable
class Reparametrized(Protocol):
    """A layer that computes with other weights than those it trains."""

    def plain_weights(self) -> list[Any]:
        """Returns the weights with which the stock Keras layer gives the same outputs."""


def leaves(layer: keras.Layer) -> list[keras.Layer]:
    """Returns the layers inside `layer` if it only holds others, and otherwise itself. A shared one comes once."""
    if isinstance(layer, keras.layers.TimeDistributed):
        return leaves(layer.layer)
    if not isinstance(layer, (keras.Model, keras.layers.Pipeline)):
        return [layer]
    return list(dict.fromkeys(leaf for inner in layer.layers for leaf in leaves(inner)))


def layers_of_type(models: Iterable[keras.Layer], kind: type) -> list[keras.Layer]:
    """Returns the layers of class `kind` in all of `models`, at any depth."""
    return [layer for model in models for layer in leaves(model) if isinstance(layer, kind)]


def weighted_layers(model: keras.Layer) -> list[keras.Layer]:
    return [layer for layer in leaves(model) if layer.weights]


def first(tensors: Any) -> Any:
    """Returns the first of a policy's inputs, outputs or their shapes. A recurrent policy's state comes second."""
    return tensors[0] if isinstance(tensors, list) else tensors


def copy_weights(source: keras.Layer, destination: keras.Layer) -> None:
    """Copies the weights of a layer or a model to another with the same layers.

    Either side may be noisy, since a noisy layer's first weights are those of a plain one.
    """
    for source_layer, destination_layer in zip(_in_copy_order(source), _in_copy_order(destination), strict=True):
        weights = source_layer.plain_weights() if isinstance(source_layer, Reparametrized) else source_layer.weights
        for value, variable in zip(weights, destination_layer.weights, strict=False):
            variable.assign(value)


def _in_copy_order(model: keras.Layer) -> list[keras.Layer]:
    """Returns the weighted layers, the recurrent one last: Keras orders it differently in an exported policy."""
    return sorted(weighted_layers(model), key=lambda layer: layer.name == STATE_LAYER)
