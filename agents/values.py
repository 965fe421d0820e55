"""Asks any agent for its predicted returns, whether its network is recurrent or not."""

import numpy as np

from agents.base import Agent, Assessment
from envs.protocol import Observation


def assess_in_env_units(agent: Agent, observation: Observation, state: np.ndarray | None = None) -> Assessment:
    """Returns the policy's `[batch, action]` outputs, the `[batch]` predicted returns and the next recurrent state.

    If the agent learns from normalised rewards, its returns and Q-values are scaled back to the env's rewards.
    """
    if agent.state_size:
        outputs, values, next_state = agent.assess_with_state(observation, state)
    else:
        outputs, values = agent.assess(observation)
        next_state = None
    scale = agent.running_reward_scale.value or 1
    if agent.output_kind == "q_values":
        outputs = outputs * scale
    return outputs, values * scale, next_state


def bootstrap_values(agent: Agent, observation: Observation, state: np.ndarray | None = None) -> np.ndarray:
    """Returns the `[env]` values to bootstrap from, where a rollout stops in mid-episode."""
    if state is None:
        return agent.assess(observation)[1]
    return agent.assess_with_state(observation, state)[1]
