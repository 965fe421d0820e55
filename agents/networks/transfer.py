"""Starting a network from a saved policy."""

import collections
import math

import keras
import numpy as np

from agents.networks.builder import HEAD
from agents.networks.differences import DifferenceConv2D
from agents.networks.inputs import BYTES_LAYER, SCALING_LAYER, STATISTICS_LAYER
from agents.networks.nesting import copy_weights, weighted_layers
from agents.networks.scaling import Scaling
from envs.protocol import Spec
from envs.settings import InputError, Settings, setting


class Transfer(Settings):
    policy: str | None = setting(None, "a policy file whose weights start the run")
    run: str | None = setting(None, "a run folder whose checkpoint this run starts from, including its replay and step")
    frozen_layers: int = setting(
        0, "number of leading convolutions and dense layers that are never trained", low=0, when=lambda s: s.policy
    )


def _leading_layers(model: keras.Model, count: int) -> list[keras.Layer]:
    """Returns the first `count` layers with weights. A normalization layer counts with the one before it."""
    layers = weighted_layers(model)
    numbers = np.cumsum([not layer.name.endswith("_norm") for layer in layers])
    if count >= numbers[-1]:
        raise InputError(f"Transfer.frozen_layers = {count} leaves nothing to learn: the network has {numbers[-1]}.")
    return [layer for layer, number in zip(layers, numbers, strict=True) if number <= count]


def freeze(model: keras.Model, count: int) -> None:
    if count:
        for layer in _leading_layers(model, count):
            layer.trainable = False


def load_matching(source: keras.Model, model: keras.Model, settings: Transfer, num_actions: int) -> str:
    """Copies each layer whose name and shapes match. Returns a note of which are loaded, frozen and fresh."""
    if any(isinstance(layer, DifferenceConv2D) for layer in weighted_layers(model)):
        raise InputError("Transfer.policy cannot start a network with Network.frame_differences.")
    saved = collections.defaultdict(list)  # nested models may repeat a name, so those are matched in order
    for layer in weighted_layers(source):
        saved[layer.name].append(layer)
    same_actions = source.outputs[0].shape[-1] == num_actions
    loaded, fresh = [], []
    for layer in weighted_layers(model):
        old = saved[layer.name].pop(0) if saved[layer.name] else None
        fits = old is not None and all(a.shape == b.shape for a, b in zip(old.weights, layer.weights, strict=False))
        if fits and (same_actions or not layer.name.startswith(HEAD)):
            copy_weights(old, layer)
            loaded.append(layer.name)
        else:
            fresh.append(layer.name)
    if not set(loaded) - {STATISTICS_LAYER}:
        raise InputError(
            f"Transfer.policy = {settings.policy!r} has no layer that fits this network: see Network.torso."
        )
    frozen = [layer.name for layer in weighted_layers(model) if not layer.trainable and layer.name != STATISTICS_LAYER]
    unloaded = [name for name in frozen if name in fresh]
    if unloaded:
        raise InputError(
            f"Transfer.frozen_layers = {settings.frozen_layers} would freeze {', '.join(unloaded)} at random weights: "
            f"nothing in {settings.policy} fits there."
        )
    groups = {"loaded": loaded, "frozen": frozen, "fresh": fresh}
    return "; ".join(f"{word} {', '.join(names)}" for word, names in groups.items() if names)


def check_input_scaling(policy: keras.Model, spec: Spec, settings: Transfer) -> None:
    """Raises InputError if `policy` scales its inputs otherwise than this run.

    Centring is exempt: the run adopts it.
    """
    names = {layer.name for layer in policy.layers}
    if (STATISTICS_LAYER in names) != spec.normalized:
        theirs = f"Gym.normalize_observations = {not spec.normalized}"
    elif not names & {STATISTICS_LAYER, SCALING_LAYER} and (BYTES_LAYER in names) != bool(spec.byte_spans):
        theirs = f"Gym.scale_bytes = {not spec.byte_spans}"
    else:
        return
    raise InputError(
        f"Transfer.policy = {settings.policy!r} was trained with {theirs}, and its weights mean nothing on inputs that "
        "are scaled otherwise. Give this run the same setting."
    )


def scaling_of(policy: keras.Model, spec: Spec) -> Scaling | None:
    """Returns the centring that a policy's weights expect, or None if it has none."""
    layer = next((layer for layer in policy.layers if layer.name == SCALING_LAYER), None)
    if layer is None:
        return None
    mean, variance = (np.asarray(layer.get_config()[name], np.float32) for name in ("mean", "variance"))
    if spec.is_image:
        channels = math.prod(spec.frame_shape[2:])  # the mean may be tiled, once for each frame of a stack
        return Scaling(np.atleast_3d(mean)[..., :channels].reshape(spec.frame_shape), np.asarray(variance.flat[0]))
    return Scaling(mean, variance)
