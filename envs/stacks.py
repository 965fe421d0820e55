"""Keeps an observation as the separate frames that it is made of, so that a step copies no stack that nobody reads."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from envs.protocol import Observation, Spec


class Stacked(Observation):
    """An Observation whose `array` is only assembled when it is read.

    `frames` holds an `[env, *frame]` array for each moment, oldest first. None of them ever changes. `ages` counts the
    earlier frames that belong to each env's current episode. Frames from before its start read as zeros.
    """

    spec: Spec
    frames: tuple[np.ndarray, ...]
    ages: np.ndarray

    @classmethod
    def of(cls, spec: Spec, frames: tuple[np.ndarray, ...], ages: np.ndarray, mask: np.ndarray | None) -> "Stacked":
        observation = cls(frames[-1], mask)
        observation.spec = spec
        observation.frames = frames
        observation.ages = ages
        return observation

    @classmethod
    def split(cls, spec: Spec, observation: Observation) -> "Stacked":
        """Returns any observation as a Stacked."""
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
        """`[env, history]` flags, True for the frames from before the episode's start."""
        return np.arange(len(self.frames))[::-1] > self.ages[:, None]

    def then(self, frames: np.ndarray, mask: np.ndarray | None) -> "Stacked":
        """Returns the next observation, with the `[env, *frame]` `frames` added and the oldest dropped."""
        return self.of(self.spec, (*self.frames[1:], frames), np.minimum(self.ages + 1, len(self.frames) - 1), mask)

    def restarted(self, envs: np.ndarray, frames: np.ndarray, masks: np.ndarray | None) -> "Stacked":
        """Returns a copy in which `envs` have started new episodes, with these first frames and masks."""
        newest = self.frames[-1].copy()
        newest[envs] = frames
        ages = self.ages.copy()
        ages[envs] = 0
        mask = None
        if self.mask is not None:
            mask = self.mask.copy()
            mask[envs] = masks
        return self.of(self.spec, (*self.frames[:-1], newest), ages, mask)

    # Unpacked, indexed or pickled, it behaves as the plain Observation (array, mask).
    def __iter__(self) -> Iterator[Any]:
        return iter((self.array, self.mask))

    def __getitem__(self, index: Any) -> Any:
        return (*self,)[index]

    def _replace(self, **changes: Any) -> Any:
        return Observation(*self)._replace(**changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Observation, (*self,)
