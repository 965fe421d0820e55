"""Returns over a rollout."""

import numpy as np


def lambda_returns(
    rewards: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    discount: float,
    trace_decay: float,
) -> np.ndarray:
    """Returns the TD(lambda) returns of a rollout. All arrays are `[time, env]`.

    Less the values, they are generalised advantages (Schulman et al. 2016). A `trace_decay` of 1 sums the rewards to
    the end of the episode or of the rollout, and bootstraps only there.
    """
    returns = np.empty(rewards.shape, np.float32)
    next_return = next_values[-1]
    for time in reversed(range(len(rewards))):
        blended = np.where(
            truncated[time], next_values[time], (1 - trace_decay) * next_values[time] + trace_decay * next_return
        )
        next_return = returns[time] = rewards[time] + discount * np.where(terminated[time], 0, blended)
    return returns
