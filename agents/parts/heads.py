"""A head owns a Q-network's output shape, its reduction to Q-values, and the per-sample loss."""

import numpy as np
from keras import ops

from agents.experience import Loss, Tensor
from agents.parts.losses import huber, pairwise_errors, quantile_loss, td_metrics
from envs.settings import InputError, Settings, setting


class Head(Settings):
    @property
    def width(self) -> int:
        """The number of outputs for each action."""
        return 1

    def q_values(self, outputs: Tensor) -> Tensor:
        """Reduces `[batch, action, width]` outputs to `[batch, action]` Q-values."""
        return ops.mean(outputs, axis=-1)

    def soft_outputs(self, outputs: Tensor, policy: Tensor, soft_value: Tensor) -> Tensor:
        """Returns the `[batch, width]` outputs that Munchausen targets bootstrap from.

        They blend the outputs of all actions by `policy`, and their Q-value is the `[batch, 1]` `soft_value`. This
        version suits outputs that are returns, such as quantiles.
        """
        if outputs.shape[-1] == 1:
            return soft_value
        deviations = outputs - ops.mean(outputs, axis=-1, keepdims=True)
        return soft_value + ops.sum(policy[:, :, None] * deviations, axis=1)

    def loss(self, taken: Tensor, rewards: Tensor, discounts: Tensor, following: Tensor) -> Loss:
        """Returns each sample's loss.

        `taken` and `following` are the `[batch, width]` outputs for its action and for the next one.
        """
        raise NotImplementedError


class ScalarHead(Head):
    """One Q-value for each action (Mnih et al. 2015). The Huber loss is that paper's clipping of the error."""

    huber_delta: float | None = setting(1.0, "error past which the loss is linear; None: squared error", low=1e-9)

    def loss(self, taken: Tensor, rewards: Tensor, discounts: Tensor, following: Tensor) -> Loss:
        errors = rewards + discounts * following[:, 0] - taken[:, 0]
        losses = ops.square(errors) if self.huber_delta is None else huber(errors, self.huber_delta)
        return Loss(losses, errors, td_metrics(errors))


def quantile_midpoints(count: int) -> np.ndarray:
    """Returns the midpoints of `count` equal intervals between 0 and 1."""
    return (np.arange(count, dtype=np.float32) + 0.5) / count


class QuantileHead(Head):
    """Quantile regression (Dabney et al. 2018): summed over predicted quantiles, averaged over target ones."""

    quantiles: int = setting(200, "number of quantiles predicted for each action's return", low=1, high=4096)
    kappa: float = setting(1.0, "error past which the loss is linear", low=1e-9)

    @property
    def width(self) -> int:
        return self.quantiles

    def loss(self, taken: Tensor, rewards: Tensor, discounts: Tensor, following: Tensor) -> Loss:
        targets = rewards[:, None] + discounts[:, None] * following
        losses = quantile_loss(pairwise_errors(taken, targets), quantile_midpoints(self.quantiles), self.kappa)
        return Loss(losses, metrics=td_metrics(ops.mean(targets, axis=1) - ops.mean(taken, axis=1)))


class CategoricalHead(Head):
    """C51 (Bellemare et al. 2017): the cross-entropy to the target distribution, projected onto fixed atoms."""

    atoms: int = setting(51, "number of evenly spaced returns that the distribution is over", low=2, high=4096)
    min_value: float = setting(-10.0, "the return of the lowest atom")
    max_value: float = setting(10.0, "the return of the highest atom")

    def validate(self) -> None:
        if self.min_value >= self.max_value:
            raise InputError("CategoricalHead.min_value must be below CategoricalHead.max_value.")

    @property
    def width(self) -> int:
        return self.atoms

    @property
    def _support(self) -> np.ndarray:
        return np.linspace(self.min_value, self.max_value, self.atoms, dtype=np.float32)

    def q_values(self, outputs: Tensor) -> Tensor:
        return ops.sum(ops.softmax(outputs) * self._support, axis=-1)

    def soft_outputs(self, outputs: Tensor, policy: Tensor, soft_value: Tensor) -> Tensor:
        """Returns the logits of the policy's mixture of distributions, moved up by its entropy bonus."""
        mixture = ops.sum(policy[:, :, None] * ops.softmax(outputs), axis=1)
        bonus = soft_value - ops.sum(mixture * self._support, axis=-1, keepdims=True)
        return ops.log(ops.maximum(self._projected(self._support + bonus, mixture), 1e-30))

    def _projected(self, returns: Tensor, probabilities: Tensor) -> Tensor:
        """Shares each of the `[batch, atom]` probabilities between the two atoms next to its return."""
        spacing = (self.max_value - self.min_value) / (self.atoms - 1)
        returns = ops.clip(returns, self.min_value, self.max_value)
        shares = ops.relu(1 - ops.abs(returns[:, None, :] - self._support[:, None]) / spacing)  # [batch, to, from]
        return ops.sum(shares * probabilities[:, None, :], axis=-1)

    def loss(self, taken: Tensor, rewards: Tensor, discounts: Tensor, following: Tensor) -> Loss:
        target = self._projected(rewards[:, None] + discounts[:, None] * self._support, ops.softmax(following))
        cross_entropy = -ops.sum(target * ops.log_softmax(taken), axis=-1)
        entropy = -ops.sum(target * ops.log(ops.maximum(target, 1e-12)), axis=-1)
        metrics = td_metrics(ops.sum(target * self._support, axis=-1) - self.q_values(taken))
        return Loss(cross_entropy, cross_entropy - entropy, metrics)  # Rainbow prioritizes by the KL divergence
