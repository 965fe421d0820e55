"""Action distributions for policy gradients. Parameters are `[batch, action, width]`."""

import itertools
import math

import numpy as np
from keras import ops

from agents.experience import Tensor
from agents.parts.exploration import sample_softmax
from agents.parts.losses import masked, select
from envs.protocol import Spec


def to_action_range(unit_actions: Tensor, spec: Spec) -> Tensor:
    """Maps `[batch, component]` actions from [-1, 1] to the env's own bounds."""
    low, high = np.array([spec.action_low, spec.action_high], np.float32)
    return unit_actions * ((high - low) / 2) + (high + low) / 2


def to_unit_range(actions: Tensor, spec: Spec) -> Tensor:
    """Maps `[batch, component]` actions from the env's own bounds to [-1, 1]."""
    low, high = np.array([spec.action_low, spec.action_high], np.float32)
    return (actions - (high + low) / 2) / np.maximum((high - low) / 2, 1e-12)


class Categorical:
    """A distribution over discrete actions, whose parameters are logits."""

    @staticmethod
    def sample(
        parameters: np.ndarray, mask: np.ndarray | None, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `[batch]` actions and their log-probabilities."""
        logits = parameters[..., 0] if mask is None else np.where(mask, parameters[..., 0], -np.inf)
        draws = sample_softmax(logits, None, random)
        return draws, logits[np.arange(len(draws)), draws] - np.logaddexp.reduce(logits, axis=-1)

    @staticmethod
    def log_probability_and_entropy(parameters: Tensor, mask: Tensor | None, draws: Tensor) -> tuple[Tensor, Tensor]:
        log_probabilities = ops.log_softmax(masked(parameters[..., 0], mask))
        return select(log_probabilities, draws), -ops.sum(ops.exp(log_probabilities) * log_probabilities, axis=-1)


class MultiCategorical:
    """A Categorical for each component of a multi-discrete action, side by side. A draw is one-hot in each."""

    def __init__(self, parts: tuple[int, ...]) -> None:
        bounds = itertools.accumulate(parts, initial=0)
        self._parts = [slice(start, stop) for start, stop in itertools.pairwise(bounds)]

    def sample(
        self, parameters: np.ndarray, mask: np.ndarray | None, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        draws = np.zeros(parameters.shape[:2], np.float32)
        total = np.zeros(len(parameters), np.float32)
        for part in self._parts:
            choices, logs = Categorical.sample(parameters[:, part], None if mask is None else mask[:, part], random)
            draws[np.arange(len(draws)), part.start + choices] = 1
            total += logs
        return draws, total

    def log_probability_and_entropy(
        self, parameters: Tensor, mask: Tensor | None, draws: Tensor
    ) -> tuple[Tensor, Tensor]:
        logits = masked(parameters[..., 0], mask)
        logs = ops.concatenate([ops.log_softmax(logits[:, part]) for part in self._parts], axis=-1)
        return ops.sum(draws * logs, axis=-1), -ops.sum(ops.exp(logs) * logs, axis=-1)

    def probabilities(self, logits: Tensor) -> Tensor:
        return ops.concatenate([ops.softmax(logits[:, part.start : part.stop]) for part in self._parts], axis=-1)


class Gaussian:
    """A distribution over continuous actions in [-1, 1]. The parameters are means and log standard deviations.

    `free_components` is 0 for a component whose bounds are equal, and otherwise 1. The former are left out, since their
    entropy could grow without end, at no cost.
    """

    _LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

    def __init__(self, free_components: np.ndarray) -> None:
        self._free_components = free_components

    def sample(
        self, parameters: np.ndarray, mask: np.ndarray | None, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, log_std = parameters[..., 0], parameters[..., 1]
        noise = random.standard_normal(mean.shape, np.float32)
        log_densities = -0.5 * noise**2 - log_std - self._LOG_ROOT_TWO_PI
        return mean + np.exp(log_std) * noise, (log_densities * self._free_components).sum(axis=-1)

    def log_probability_and_entropy(
        self, parameters: Tensor, mask: Tensor | None, draws: Tensor
    ) -> tuple[Tensor, Tensor]:
        mean, log_std = parameters[..., 0], parameters[..., 1]
        log_densities = -0.5 * ops.square((draws - mean) * ops.exp(-log_std)) - log_std - self._LOG_ROOT_TWO_PI
        entropies = log_std + 0.5 + self._LOG_ROOT_TWO_PI
        return ops.sum(log_densities * self._free_components, axis=-1), ops.sum(
            entropies * self._free_components, axis=-1
        )
