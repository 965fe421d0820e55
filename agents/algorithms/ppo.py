"""Proximal policy optimization (Schulman et al. 2017): the policy gradient, with a clipped objective."""

from keras import ops

from agents.algorithms.policy_gradient import PolicyGradientAgent
from agents.experience import Loss, Tensor
from agents.schedules import Schedule
from envs.settings import Settings, setting


class PPO(Settings):
    clip_range: Schedule = setting(0.2, "how far the probability ratio may stray from 1", low=0, high=1)


class PPOAgent(PolicyGradientAgent):
    uses = (*PolicyGradientAgent.uses, PPO)

    def scheduled(self, step: int) -> dict[str, float]:
        return {**super().scheduled(step), "clip_range": self.at(self.config[PPO].clip_range, step)}

    def policy_loss(
        self, log_probabilities: Tensor, old_log_probabilities: Tensor, advantages: Tensor, **scheduled: Tensor
    ) -> Loss:
        clip_range = scheduled["clip_range"]
        log_ratio = log_probabilities - old_log_probabilities
        ratio = ops.exp(log_ratio)
        clipped = ops.clip(ratio, 1 - clip_range, 1 + clip_range)
        metrics = {"approximate_kl": ratio - 1 - log_ratio, "clip_fraction": ops.abs(ratio - 1) > clip_range}
        return Loss(-ops.minimum(ratio * advantages, clipped * advantages), metrics=metrics)
