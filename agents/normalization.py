"""Running normalisation of observations and rewards, after Stable-Baselines3's VecNormalize.

Experience is stored raw. The statistics apply when a batch is learned from, so old experience never goes stale.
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

_MAX_REWARD = 10.0  # the largest size of a normalised reward
_INHERITED_COUNT = 10_000  # the weight of a transferred policy's statistics, in observations


class Moments:
    """The mean and variance of all rows so far (Chan et al. 1979)."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0
        self.mean = np.zeros(shape)
        self.variance = np.ones(shape)

    def add(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        share = len(rows) / self.count
        gap = rows.mean(axis=0, dtype=np.float64) - self.mean
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * rows.var(axis=0, dtype=np.float64)
        self.mean = self.mean + share * gap

    def state(self) -> State:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}

    def restore(self, state: State) -> None:
        self.count, self.mean, self.variance = state["count"], state["mean"], state["variance"]


class Normalizer:
    """Keeps the statistics that Gym.normalize_observations and Gym.normalize_rewards ask for, if any."""

    def __init__(self, agent: Agent, num_envs: int) -> None:
        self._agent = agent
        gym = agent.config.get(Gym)
        self._observations = Moments((math.prod(agent.spec.frame_shape),)) if agent.spec.normalized else None
        self._returns = Moments((1,)) if gym and gym.normalize_rewards else None
        self._traces = np.zeros(num_envs)  # discounted sums of each episode's rewards so far
        self._has_learned = False
        self._largest_reward = 0.0
        if self._returns:
            source = agent.blueprint.source
            inherited_scale = None if source is None else reward_scale_of(source)
            scale = agent.running_reward_scale
            scale.value = scale.default = inherited_scale or 1.0
        variables = [variable for group in agent.variables.values() for variable in group]
        self._means, self._variances = (
            [variable for variable in variables if variable.path.endswith(f"{STATISTICS_LAYER}/moving_{name}")]
            for name in ("mean", "variance")
        )
        if self._observations and self._means and self._means[0].numpy().any():  # from Transfer.policy
            self._observations.count = _INHERITED_COUNT
            self._observations.mean, self._observations.variance = self._means[0].numpy(), self._variances[0].numpy()

    def add(self, observation: Observation, transition: Transition, learned: bool) -> None:
        """Adds one step of every env to the statistics. `learned` says whether an update came with it.

        Once learning has begun, networks get new statistics only after an update, so that a rollout has one policy.
        """
        self._has_learned |= learned
        if self._observations:
            self._observations.add(
                Stacked.split(self._agent.spec, observation).frames[-1].reshape(len(self._traces), -1)
            )
            if learned or not self._has_learned:
                self._copy_to_networks(self._observations)
        if self._returns:
            traces = self._agent.discount * self._traces + transition.rewards
            self._returns.add(traces[:, None])
            self._traces = traces * ~transition.game_over

    def scaled(self, batch: Any) -> Any:
        """Returns the Batch or Block with its rewards divided by the standard deviation of returns.

        The divisor grows where a reward would otherwise exceed the limit, since clipping makes different rewards equal.
        """
        if not self._returns:
            return batch
        self._largest_reward = max(self._largest_reward, float(np.abs(batch.rewards).max()))
        scale = max(math.sqrt(self._returns.variance[0] + 1e-8), self._largest_reward / _MAX_REWARD)
        self._agent.running_reward_scale.value = scale
        # The division may round to just past the limit.
        batch = batch._replace(rewards=np.clip(batch.rewards / scale, -_MAX_REWARD, _MAX_REWARD))
        if isinstance(batch, Batch) and "window" in batch.extras:
            window = batch.window._replace(rewards=batch.window.rewards / scale)
            batch = batch._replace(extras=batch.extras | {"window": window})
        return batch

    def state(self) -> State:
        return {
            "moments": [moments.state() if moments else None for moments in (self._observations, self._returns)],
            "traces": self._traces,
            "has_learned": self._has_learned,
            "largest_reward": self._largest_reward,
        }

    def restore(self, state: State) -> None:
        self._traces = state["traces"]
        self._has_learned = state["has_learned"]
        self._largest_reward = state["largest_reward"]
        for moments, saved in zip((self._observations, self._returns), state["moments"], strict=True):
            if moments:
                moments.restore(saved)

    def forget_episodes(self, envs: np.ndarray) -> None:
        """Restarts the sums of rewards in the envs whose `[env]` flag is True."""
        self._traces = self._traces * ~envs

    def _copy_to_networks(self, moments: Moments) -> None:
        variance = shared_by_pixels(self._agent.spec, moments.variance)
        for variables, values in ((self._means, moments.mean), (self._variances, variance)):
            for variable in variables:
                variable.assign(values.astype(np.float32))
