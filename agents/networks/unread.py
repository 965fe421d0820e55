"""Finds the settings that a torso never reads. A user's own may read any of them, so only building it can tell."""

import dataclasses
import functools
import random
from typing import Any

import keras

from agents.networks.builder import Builder, Network
from agents.networks.torsos import TORSOS, Torso
from envs.protocol import Spec
from envs.settings import InputError

TORSO_FIELDS = ("width", "padding", "pooling", "max_pool", "frame_differences", "pooled_filters")


def unread_fields(network: Network, spec: Spec) -> list[str]:
    """Returns those of TORSO_FIELDS that differ from their defaults, although the default gives the same layers."""
    torso = TORSOS[network.torso_for(spec)]
    unread = []
    for field in TORSO_FIELDS:
        default = dataclasses.replace(network, **{field: getattr(Network, field)})
        if default != network:
            layers = _layers(network, spec, torso)
            if layers is not None and layers == _layers(default, spec, torso):
                unread.append(field)
    return unread


@functools.lru_cache(maxsize=64)  # a sweep asks for each of its runs
def _layers(network: Network, spec: Spec, torso: Torso) -> list[Any] | None:
    """Returns each layer's class, output shapes and options. None if the torso fails to build, as a launch reports."""
    before = random.getstate()  # Keras seeds its initializers from this
    try:
        model = keras.Model(*Builder(network, spec).features())
    except (InputError, ValueError):
        return None
    finally:
        random.setstate(before)
    return [(type(layer).__name__, _shapes(layer), _options(layer)) for layer in model.operations]


def _shapes(layer: Any) -> list[tuple[int, ...]]:
    return [output.shape for output in keras.tree.flatten(layer.output)]


def _options(layer: Any) -> dict[str, Any]:
    public = {name: value for name, value in vars(layer).items() if name != "name" and not name.startswith("_")}
    return {name: value for name, value in public.items() if isinstance(value, (int, float, str, tuple))}
