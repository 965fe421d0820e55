"""Measures the agent on the held-out states, for each row of metrics. Measuring changes nothing that is learned."""

import math

import numpy as np

from agents.base import Agent
from agents.values import assess_in_env_units
from envs.protocol import Observation


class AgentProbe:
    def __init__(self, agent: Agent, held_out: Observation) -> None:
        self._agent = agent
        self._held_out = held_out
        self.best_actions: np.ndarray | None = None  # [state], at the last row. Checkpoints hold it

    def mean_q(self) -> float:
        """Returns the mean predicted return, in the env's rewards."""
        return float(assess_in_env_units(self._agent, self._held_out)[1].mean())

    def take_metrics(self) -> dict[str, float]:
        """Returns mean Q, the weights' norm and dormancy, and for discrete actions the action gap and policy churn."""
        outputs, values, _ = assess_in_env_units(self._agent, self._held_out)
        metrics = {"mean_q": float(values.mean()), "weight_norm": weight_norm(self._agent)}
        metrics |= self._agent.dormancy_meter.metrics(self._held_out)
        if self._agent.output_kind == "actions":
            return metrics
        if self._held_out.mask is not None:
            outputs = np.where(self._held_out.mask, outputs, -np.inf)
        gaps = action_gaps(outputs)
        if self._agent.output_kind == "q_values" and len(gaps):
            metrics["action_gap"] = float(gaps.mean())
        best_actions = outputs.argmax(axis=1)
        if self.best_actions is not None:
            metrics["policy_churn"] = float((best_actions != self.best_actions).mean())
        self.best_actions = best_actions
        return metrics


def action_gaps(q_values: np.ndarray) -> np.ndarray:
    """Returns the best Q-value less the second best, in each state that has a choice. Masked actions hold -inf."""
    if q_values.shape[1] < 2:
        return np.empty(0)
    second, best = np.sort(q_values, axis=1)[:, -2:].T
    has_choice = np.isfinite(second)
    return np.asarray(best[has_choice] - second[has_choice])


def weight_norm(agent: Agent) -> float:
    """Returns the Euclidean norm of all trainable weights of the network that acts."""
    arrays = (np.ravel(variable.numpy()) for variable in agent.network.trainable_variables)
    return math.sqrt(sum(float(np.einsum("i,i->", array, array)) for array in arrays))  # `@` would wake BLAS's threads
