"""Proof, before any training, that a network's policy file will load and play as the network does."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from agents.networks.nesting import first, leaves
from envs.settings import InputError


def check_export(make_policy: Callable[[], keras.Model], inputs: np.ndarray, expected: np.ndarray, rough: bool) -> None:
    """`rough` allows for a network that computes in bfloat16."""
    policy = None
    try:
        policy = make_policy()
        with tempfile.TemporaryDirectory() as folder:
            policy.save(Path(folder, "policy.keras"))
            loaded = keras.saving.load_model(Path(folder, "policy.keras"), compile=False, safe_mode=True)
        blank = [np.zeros((len(inputs), state.shape[1]), np.float32) for state in loaded.inputs[1:]]
        found = keras.ops.convert_to_numpy(first(loaded([inputs, *blank] if blank else inputs)))
    except (TypeError, ValueError, NotImplementedError, AttributeError) as error:
        raise InputError(
            f"This network's policy could not be saved and loaded again: {_cause(policy, error)}. Build it of stock "
            "Keras layers and keras.ops, the same each time that it is built."
        ) from None
    gap = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
    if gap > (0.2 if rough else 0.01) * np.abs(expected).max() + 1e-6:
        raise InputError(
            f"This network's policy would not play as the network does: their outputs differ by up to {gap:.3g}. "
            "Build it the same each time, with no random constants and no randomness outside training."
        )


def _cause(policy: keras.Model | None, error: Exception) -> str:
    for layer in leaves(policy) if policy else ():
        kind = type(layer)
        is_known = kind.__module__.startswith("keras.") or kind in keras.saving.get_custom_objects().values()
        if isinstance(layer, keras.layers.Lambda) or not is_known:
            return f"Keras's safe mode refuses the layer {layer.name!r}, a {kind.__name__}"
    return str(error).strip().partition("\n")[0][:200].rstrip(".")
