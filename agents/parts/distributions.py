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
    """From [-1, 1] to the env's own bounds."""
    low, high = np.array([spec.action_low, spec.action_high], np.float32)
    return unit_actions * ((high - low) / 2) + (high + low) / 2


def to_unit_range(actions: Tensor, spec: Spec) -> Tensor:
    low, high = np.array([spec.action_low, spec.action_high], np.float32)
    return (actions - (high + low) / 2) / np.maximum((high - low) / 2, 1e-12)


class Categorical:
    """The parameters are logits."""

    @staticmethod
    def sample(
        parameters: np.ndarray, mask: np.ndarray | None, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws, and their log-probabilities."""
        logits = parameters[..., 0] if mask is None else np.where(mask, parameters[..., 0], -np.inf)
        draws = sample_softmax(logits, None, random)
        return draws, logits[np.arange(len(draws)), draws] - np.logaddexp.reduce(logits, axis=-1)

    @staticmethod
    def log_probability_and_entropy(parameters: Tensor, mask: Tensor | None, draws: Tensor) -> tuple[Tensor, Tensor]:
        log_probabilities = ops.log_softmax(masked(parameters[..., 0], mask))
        return select(log_probabilities, draws), -ops.sum(ops.exp(log_probabilities) * log_probabilities, axis=-1)


class MultiCategorical:
    """A Categorical for each part of an action, side by side. A draw is one-hot in each part."""

    def __init__(self, parts: tuple[int, ...]) -> None:
        self._parts = list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(parts, initial=0))))

    def sample(
        self, parameters: np.ndarray, mask: np.ndarray | None, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        draws, total = np.zeros(parameters.shape[:2], np.float32), np.zeros(len(parameters), np.float32)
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
    """The parameters are each component's mean and log spread, where the action range is [-1, 1].

    `counted` is 1 for each component that is a choice. The entropy of any other could grow without end, at no cost.
    """

    _LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

    def __init__(self, counted: np.ndarray) -> None:
        self._counted = counted

    def sample(
        self, parameters: np.ndarray, mask: np.ndarray | None, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, log_std = parameters[..., 0], parameters[..., 1]
        noise = random.standard_normal(mean.shape, np.float32)
        densities = -0.5 * noise**2 - log_std - self._LOG_ROOT_TWO_PI
        return mean + np.exp(log_std) * noise, (densities * self._counted).sum(axis=-1)

    def log_probability_and_entropy(
        self, parameters: Tensor, mask: Tensor | None, draws: Tensor
    ) -> tuple[Tensor, Tensor]:
        mean, log_std = parameters[..., 0], parameters[..., 1]
        densities = -0.5 * ops.square((draws - mean) * ops.exp(-log_std)) - log_std - self._LOG_ROOT_TWO_PI
        entropies = log_std + 0.5 + self._LOG_ROOT_TWO_PI
        return ops.sum(densities * self._counted, axis=-1), ops.sum(entropies * self._counted, axis=-1)
