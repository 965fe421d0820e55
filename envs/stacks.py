"""Observations as the frames that they are made of, so that a step copies no stack which nobody reads."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from envs.protocol import Observation, Spec


class Stacked(Observation):
    """`frames` holds an `[env, *frame]` array for each moment, oldest first. None of them ever changes.

    `ages` counts the earlier frames that belong to each env's game. Those before its start read as zeros.
    """

    spec: Spec
    frames: tuple[np.ndarray, ...]
    ages: np.ndarray

    @classmethod
    def of(cls, spec: Spec, frames: tuple[np.ndarray, ...], ages: np.ndarray, mask: np.ndarray | None) -> "Stacked":
        observation = cls(frames[-1], mask)
        observation.spec, observation.frames, observation.ages = spec, frames, ages
        return observation

    @classmethod
    def split(cls, spec: Spec, observation: Observation) -> "Stacked":
        if isinstance(observation, Stacked):
            return observation
        stacks = observation.array.reshape(-1, spec.history, *spec.frame_shape)
        return cls.of(spec, tuple(stacks.swapaxes(0, 1)), np.full(len(stacks), spec.history - 1), observation.mask)

    @functools.cached_property
    def array(self) -> np.ndarray:  # type: ignore[override]
        stacks = np.stack(self.frames, axis=1)
        stacks[self.is_blank] = 0
        return stacks.reshape(len(stacks), *self.spec.observation_shape)

    @property
    def num_envs(self) -> int:
        return len(self.ages)

    @property
    def is_blank(self) -> np.ndarray:
        """`[env, history]`."""
        return np.arange(len(self.frames))[::-1] > self.ages[:, None]

    def then(self, frames: np.ndarray, mask: np.ndarray | None) -> "Stacked":
        return self.of(self.spec, (*self.frames[1:], frames), np.minimum(self.ages + 1, len(self.frames) - 1), mask)

    def restarted(self, envs: np.ndarray, frames: np.ndarray, masks: np.ndarray | None) -> "Stacked":
        """With new games in `envs`, which show these frames and masks."""
        newest, ages, mask = self.frames[-1].copy(), self.ages.copy(), None if self.mask is None else self.mask.copy()
        newest[envs], ages[envs] = frames, 0
        if mask is not None:
            mask[envs] = masks
        return self.of(self.spec, (*self.frames[:-1], newest), ages, mask)

    # As a tuple, it is the plain Observation.
    def __iter__(self) -> Iterator[Any]:
        return iter((self.array, self.mask))

    def __getitem__(self, index: Any) -> Any:
        return (*self,)[index]

    def _replace(self, **changes: Any) -> Any:
        return Observation(*self)._replace(**changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Observation, (*self,)
