"""Running normalisation of observations and rewards, after Stable-Baselines3's VecNormalize.

Memories keep raw values. The statistics apply when a batch is learned from, so old experience never goes stale.
"""

import math
from typing import Any

import numpy as np

from agents.base import Agent
from agents.memory.replay import Batch
from agents.networks.inputs import STATISTICS_LAYER
from agents.networks.scaling import reward_scale_of, shared_by_pixels
from envs.gym import Gym
from envs.protocol import Observation, State, Transition
from envs.stacks import Stacked

_MOST_SPREADS = 10.0
_INHERITED_COUNT = 10_000  # the weight of a transferred policy's statistics, in observations


class Moments:
    """The mean and variance of all rows so far (Chan et al. 1979)."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(shape), np.ones(shape)

    def add(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        share, gap = len(rows) / self.count, rows.mean(axis=0, dtype=np.float64) - self.mean
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * rows.var(axis=0, dtype=np.float64)
        self.mean = self.mean + share * gap


class Normalizer:
    """Does nothing unless Gym.normalize_observations or Gym.normalize_rewards asks for it."""

    def __init__(self, agent: Agent, num_envs: int) -> None:
        self._agent, spec, game = agent, agent.spec, agent.config.get(Gym)
        self._observations = Moments((math.prod(spec.frame_shape),)) if spec.normalized else None
        self._returns = Moments((1,)) if game and game.normalize_rewards else None
        self._traces = np.zeros(num_envs)  # discounted sums of each game's rewards so far
        self._has_learned, self._largest_reward = False, 0.0
        self._clips = bool(game and game.revision == 1)
        if self._returns:
            source = agent.blueprint.source
            agent.progress["reward_scale"] = (source and reward_scale_of(source)) or 1.0
        variables = [variable for group in agent.variables.values() for variable in group]
        self._means, self._variances = (
            [variable for variable in variables if variable.path.endswith(f"{STATISTICS_LAYER}/moving_{name}")]
            for name in ("mean", "variance")
        )
        if self._observations and self._means and self._means[0].numpy().any():  # from Transfer.policy
            self._observations.count = _INHERITED_COUNT
            self._observations.mean, self._observations.variance = self._means[0].numpy(), self._variances[0].numpy()

    def add(self, observation: Observation, transition: Transition, learned: bool) -> None:
        """Once learning has begun, networks get new statistics only after an update: a rollout has one policy."""
        self._has_learned |= learned
        if self._observations:
            self._observations.add(
                Stacked.split(self._agent.spec, observation).frames[-1].reshape(len(self._traces), -1)
            )
            if learned or not self._has_learned:
                self._publish(self._observations)
        if self._returns:
            traces = self._agent.discount * self._traces + transition.rewards
            self._returns.add(traces[:, None])
            self._traces = traces * ~transition.game_over

    def scaled(self, batch: Any) -> Any:
        if not self._returns:
            return batch
        scale = math.sqrt(self._returns.variance[0] + 1e-8)
        if not self._clips:  # the scale grows instead, since a clip makes different rewards equal
            self._largest_reward = max(self._largest_reward, float(np.abs(batch.rewards).max()))
            scale = max(scale, self._largest_reward / _MOST_SPREADS)
        self._agent.progress["reward_scale"] = scale
        batch = batch._replace(rewards=np.clip(batch.rewards / scale, -_MOST_SPREADS, _MOST_SPREADS))
        if not self._clips and isinstance(batch, Batch) and "window" in batch.extras:
            window = batch.window._replace(rewards=batch.window.rewards / scale)
            batch = batch._replace(extras=batch.extras | {"window": window})
        return batch

    def state(self) -> State:
        moments = [vars(kind) if kind else None for kind in (self._observations, self._returns)]
        progress = {"traces": self._traces, "has_learned": self._has_learned, "largest_reward": self._largest_reward}
        return {"moments": moments, **progress}

    def restore(self, state: State) -> None:
        self._traces, self._has_learned = state["traces"], state["has_learned"]
        self._largest_reward = state.get("largest_reward", 0.0)
        for kind, saved in zip((self._observations, self._returns), state["moments"], strict=True):
            if kind:
                vars(kind).update(saved)

    def forget_games(self, envs: np.ndarray) -> None:
        self._traces = self._traces * ~envs

    def _publish(self, moments: Moments) -> None:
        variance = shared_by_pixels(self._agent.spec, moments.variance)
        for variables, values in ((self._means, moments.mean), (self._variances, variance)):
            for variable in variables:
                variable.assign(values.astype(np.float32))
