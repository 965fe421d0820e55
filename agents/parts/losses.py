"""Pure, batched pieces of losses, in `keras.ops`."""

from keras import ops

from agents.experience import Tensor

_FORBIDDEN = -1e9  # finite, so that a probability of 0 times it is still 0


def huber(errors: Tensor, delta: float = 1.0) -> Tensor:
    """Elementwise, unlike Keras's, which averages the last axis and so defeats per-sample weights."""
    size = ops.abs(errors)
    return ops.where(size <= delta, 0.5 * ops.square(errors), delta * (size - 0.5 * delta))


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    """`[batch, action]` values with the forbidden actions far below the rest."""
    return values if mask is None else ops.where(mask, values, _FORBIDDEN)


def select(values: Tensor, actions: Tensor) -> Tensor:
    """`values[i, actions[i]]` for each sample: `[batch, action, ...]` becomes `[batch, ...]`."""
    chosen = ops.one_hot(actions, values.shape[1], dtype=values.dtype)
    return ops.sum(values * (chosen if len(values.shape) == 2 else ops.expand_dims(chosen, -1)), axis=1)
