"""Checks, before any training, that an agent's policy file will load, and will play as its network does."""

import tempfile
from pathlib import Path

import keras
import numpy as np

from agents.base import Agent
from agents.networks.builder import Network
from agents.networks.nesting import first, leaves
from agents.networks.torsos import TORSOS
from agents.parts.heads import Head
from agents.values import assess_in_env_units
from envs.protocol import Observation
from envs.settings import InputError


def check_policy(agent: Agent, observation: Observation) -> None:
    """Raises InputError unless the policy, saved and loaded again, gives the agent's outputs on `observation`."""
    if _is_built_in(agent):
        return
    expected = assess_in_env_units(agent, observation)[0]
    found = _reloaded_outputs(agent, observation.array)
    gap = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
    tolerance = 0.01 if agent.config[Network].precision == "float32" else 0.2
    if gap > tolerance * np.abs(expected).max() + 1e-6:
        raise InputError(
            f"This network's policy would not play as the network does: their outputs differ by up to {gap:.3g}. "
            "Build it the same each time, with no random constants and no randomness outside training."
        )


def _is_built_in(agent: Agent) -> bool:
    """Whether the agent, its torso and its head are all Qcade's own, which need no check."""
    makers: list[object] = [type(agent), TORSOS[agent.config[Network].torso_for(agent.spec)].build]
    head = agent.config.get(Head)
    if head is not None:
        makers.append(type(head))
    return all(getattr(maker, "__module__", "").startswith("agents.") for maker in makers)


def _reloaded_outputs(agent: Agent, observations: np.ndarray) -> np.ndarray:
    """Saves the policy, loads it in Keras's safe mode, and returns its `[batch, action]` outputs."""
    policy = None
    try:
        policy = agent.policy()
        with tempfile.TemporaryDirectory() as folder:
            policy.save(Path(folder, "policy.keras"))
            loaded = keras.saving.load_model(Path(folder, "policy.keras"), compile=False, safe_mode=True)
        states = [np.zeros((len(observations), state.shape[1]), np.float32) for state in loaded.inputs[1:]]
        return keras.ops.convert_to_numpy(first(loaded([observations, *states] if states else observations)))
    except (TypeError, ValueError, NotImplementedError, AttributeError) as error:
        raise InputError(
            f"This network's policy could not be saved and loaded again: {_cause(policy, error)}. Build it of stock "
            "Keras layers and keras.ops, the same each time that it is built."
        ) from None


def _cause(policy: keras.Model | None, error: Exception) -> str:
    """Returns a phrase that names the layer to blame, or else the first line of `error`."""
    layers = [] if policy is None else leaves(policy)
    for layer in layers:
        kind = type(layer)
        is_known = kind.__module__.startswith("keras.") or kind in keras.saving.get_custom_objects().values()
        if isinstance(layer, keras.layers.Lambda) or not is_known:
            return f"Keras's safe mode refuses the layer {layer.name!r}, a {kind.__name__}"
    return str(error).strip().partition("\n")[0][:200].rstrip(".")
