"""Acting and learning with a network that may be recurrent. With one that is not, every state here is None."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from agents.base import Agent
from agents.experience import Loss, Tensor
from agents.networks.recurrent import cleared, starting_from
from agents.progress import Entry, ProgressEntries
from envs.protocol import Observation

# Maps observations and their `[batch, state]` recurrent states to outputs and the next states. None stands for zeros.
Step = Callable[[np.ndarray, np.ndarray | None], tuple[Any, np.ndarray | None]]


class RecurrentState:
    """The `[env, state]` recurrent state of the training envs, carried from each step to the next."""

    def __init__(self, entries: ProgressEntries) -> None:
        self._state: Entry[np.ndarray | None] = entries.declare("state", None)

    def advance(self, step: Step, observation: Observation) -> tuple[Any, dict[str, np.ndarray]]:
        """Runs `step` from the current state. Returns its outputs, and the states before and after it as extras."""
        before = self._state.value
        outputs, after = step(observation.array, before)
        if after is None:
            return outputs, {}
        self._state.value = after
        return outputs, {"states": np.zeros_like(after) if before is None else before, "next_states": after}

    def clear(self, episode_over: np.ndarray) -> None:
        """Sets the state to zeros in the envs whose `[env]` flag is True."""
        self._state.value = cleared(self._state.value, episode_over)


def compile_step(agent: Agent, function: Callable[[Tensor], Any]) -> Step:
    """Compiles a `function` of observations, which must pass them through the agent's acting network exactly once."""
    if not agent.state_size:
        forward = agent.compile_forward(function)
        return lambda observations, state: (forward(observations), None)

    def with_state(observations: Tensor, state: Tensor) -> tuple[Any, Tensor]:
        with starting_from(agent.acting_network, state) as sequences:
            return function(observations), sequences.last_state

    forward_with_state = agent.compile_forward(with_state)

    def step(observations: np.ndarray, state: np.ndarray | None) -> tuple[Any, np.ndarray | None]:
        if state is None:
            state = np.zeros((len(observations), agent.state_size), np.float32)
        return forward_with_state(observations, state)

    return step


def over_sequences(network: keras.Model, loss: Callable[..., Loss]) -> Callable[..., Loss]:
    """Wraps `loss` so that a recurrent `network` reads a minibatch of `shuffled_epochs` as whole sequences."""

    def sequence_loss(batch: dict[str, Tensor], **scalars: Tensor) -> Loss:
        with starting_from(network, batch.get("states"), batch.get("starts")):
            return loss(batch, **scalars)

    return sequence_loss
