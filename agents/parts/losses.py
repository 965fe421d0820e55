"""Pure, batched pieces of losses, in `keras.ops`."""

from keras import ops

from agents.experience import Tensor

_FORBIDDEN = -1e9  # finite, so that a probability of 0 times it is still 0


def huber(errors: Tensor, delta: float = 1.0) -> Tensor:
    """Returns the Huber loss of each error. Keras's averages the last axis, which defeats per-sample weights."""
    size = ops.abs(errors)
    return ops.where(size <= delta, 0.5 * ops.square(errors), delta * (size - 0.5 * delta))


def pairwise_errors(predicted: Tensor, targets: Tensor) -> Tensor:
    """Returns each of `[batch, target]` less each of `[batch, predicted]`, as `[batch, predicted, target]`."""
    return targets[:, None, :] - predicted[:, :, None]


def quantile_loss(errors: Tensor, fractions: Tensor, kappa: float, divisor: float = 1.0) -> Tensor:
    """Returns the `[batch]` quantile Huber loss of `pairwise_errors`: a sum over predictions of a mean over targets.

    `fractions` is `[predicted]` or `[batch, predicted]`: the quantile that each prediction stands for. Each term is
    divided by `divisor`, since IQN divides by kappa and QR-DQN does not.
    """
    fractions = fractions[..., None]
    weights = ops.where(errors < 0, 1 - fractions, fractions)
    return ops.sum(ops.mean(weights * huber(errors, kappa) / divisor, axis=2), axis=1)


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    """Returns the `[batch, action]` values with those of forbidden actions far below the rest."""
    return values if mask is None else ops.where(mask, values, _FORBIDDEN)


def select(values: Tensor, actions: Tensor) -> Tensor:
    """Returns `values[i, actions[i]]` for each sample: `[batch, action, ...]` becomes `[batch, ...]`."""
    chosen = ops.one_hot(actions, values.shape[1], dtype=values.dtype)
    return ops.sum(values * (chosen if len(values.shape) == 2 else ops.expand_dims(chosen, -1)), axis=1)


def td_metrics(errors: Tensor) -> dict[str, Tensor]:
    """Returns the metric to log for `[batch]` TD errors: their size."""
    return {"td_error": ops.abs(errors)}
