"""What a Q agent learns towards: the rule that picks the next action, or blends them."""

from collections.abc import Callable

from keras import ops

from agents.experience import Tensor
from agents.memory.replay import Batch
from agents.parts.heads import Head
from agents.parts.losses import masked, select
from envs.settings import Settings, setting

Outputs = Callable[[Tensor], Tensor]  # observations to [batch, action, width]


def reusing_pass(batch: Batch, learning_pass: Callable[[], Tensor], online: Outputs) -> Outputs:
    """Wraps `online` so that a Target that asks about `batch.observations` gets `learning_pass()`, saving a pass."""
    return lambda observations: learning_pass() if observations is batch.observations else online(observations)


class Target(Settings):
    @property
    def passes(self) -> int:
        """The forward passes that this rule adds to an update, for the estimate of a run's duration."""
        return 2

    def __call__(self, batch: Batch, head: Head, online: Outputs, target: Outputs) -> tuple[Tensor, Tensor]:
        """Returns the `[batch]` rewards to learn from, and the `[batch, width]` outputs to bootstrap from."""
        raise NotImplementedError


class MaxTarget(Target):
    """The target network picks the next action and values it, so its errors add up to overestimation."""

    passes = 1

    def __call__(self, batch: Batch, head: Head, online: Outputs, target: Outputs) -> tuple[Tensor, Tensor]:
        outputs = target(batch.next_observations)
        return batch.rewards, select(outputs, ops.argmax(masked(head.q_values(outputs), batch.next_masks), axis=-1))


class DoubleTarget(Target):
    """The online network picks the next action and the target network values it (van Hasselt et al. 2016)."""

    def __call__(self, batch: Batch, head: Head, online: Outputs, target: Outputs) -> tuple[Tensor, Tensor]:
        next_q = masked(head.q_values(online(batch.next_observations)), batch.next_masks)
        return batch.rewards, select(target(batch.next_observations), ops.argmax(next_q, axis=-1))


class Munchausen(Target):
    """Soft Q-learning, with the scaled log-policy added to the reward (Vieillard et al. 2020)."""

    temperature: float = setting(0.03, "temperature of the softmax policy (tau)", low=1e-6)
    alpha: float = setting(0.9, "weight of the log-policy; 0 is soft Q-learning", low=0, high=1)
    log_policy_floor: float = setting(-1.0, "lowest value of tau times the log-policy; it is clipped there", high=0)
    online_policy: bool = setting(False, "take the log-policy from the online network, which saves a forward pass")

    @property
    def passes(self) -> int:
        return 1 if self.online_policy or not self.alpha else 2

    def __call__(self, batch: Batch, head: Head, online: Outputs, target: Outputs) -> tuple[Tensor, Tensor]:
        outputs = target(batch.next_observations)
        next_q = masked(head.q_values(outputs), batch.next_masks)
        soft_value = self.temperature * ops.logsumexp(next_q / self.temperature, axis=-1, keepdims=True)
        following = head.soft_outputs(outputs, ops.softmax(next_q / self.temperature), soft_value)
        if not self.alpha:
            return batch.rewards, following
        q = masked(head.q_values((online if self.online_policy else target)(batch.observations)), batch.masks)
        log_policy = self.temperature * select(ops.log_softmax(q / self.temperature), batch.actions)
        return batch.rewards + self.alpha * ops.maximum(log_policy, self.log_policy_floor), following
