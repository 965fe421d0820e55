"""What envs, memories and agents hand to each other."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

# Nested dicts and lists of arrays and JSON values: what every stateful object exports for a checkpoint.
State = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Spec:
    """The shapes of one env's observations and actions."""

    frame_shape: tuple[int, ...]
    dtype: str
    history: int
    is_image: bool
    action_names: tuple[str, ...]
    action_low: tuple[float, ...] | None = None  # None for discrete actions
    action_high: tuple[float, ...] | None = None
    masked: bool = False

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """`[history, *frame]`, oldest frame first. A lone vector has no history axis."""
        return (self.history, *self.frame_shape) if self.is_image or self.history > 1 else self.frame_shape

    @property
    def num_actions(self) -> int:
        """The number of choices, or of components in a continuous action."""
        return len(self.action_names)

    @property
    def continuous(self) -> bool:
        return self.action_low is not None

    @property
    def frame_bytes(self) -> int:
        return int(np.prod(self.frame_shape)) * np.dtype(self.dtype).itemsize


class Observation(NamedTuple):
    array: np.ndarray  # [env, *observation_shape]
    mask: np.ndarray | None = None  # [env, action], True where allowed


class Episode(NamedTuple):
    """One whole game, all lives, with its raw score."""

    env: int
    score: float
    length_steps: int
    truncated: bool


class Transition(NamedTuple):
    """One step of every env. Arrays are `[env, ...]`."""

    actions: np.ndarray  # as taken
    overridden: np.ndarray  # the env replaced the agent's action, to start a game or serve
    rewards: np.ndarray  # as the learner sees them
    terminated: np.ndarray  # no bootstrap; a lost life may set it
    truncated: np.ndarray  # the game was cut short, so bootstrap from `successor`
    game_over: np.ndarray
    successor: Observation  # what followed the action, before any reset
    episodes: list[Episode]


class Outcome(NamedTuple):
    """A simulator's raw answer to a step or a reset. Arrays are `[env, ...]`."""

    frames: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    lives: np.ndarray
    mask: np.ndarray | None = None


class Simulator(Protocol):
    """Raw games that their seeds and actions determine. They never restart by themselves."""

    pictures_per_second: float
    reseed_after_steps: int  # seeding may be slow, so it waits for the first reset after this many steps

    def reset(self, seeds: dict[int, int | None]) -> Outcome:
        """Starts a game in each env named. The outcome's other rows mean nothing."""

    def send(self, actions: np.ndarray, active: np.ndarray | None = None) -> None:
        """Starts a step. Envs that are not `active` may end in any state."""

    def receive(self) -> Outcome: ...

    def pictures(self) -> Sequence[np.ndarray]:
        """Colour pictures of env 0's last step. Call it after every step from the reset on, or no more."""

    def close(self) -> None: ...


def random_actions(spec: Spec, observation: Observation, random: np.random.Generator) -> np.ndarray:
    """Uniform over the allowed actions."""
    shape = (len(observation.array), spec.num_actions)
    if spec.action_low is not None and spec.action_high is not None:
        return random.uniform(spec.action_low, spec.action_high, shape).astype(np.float32)
    return best_actions(random.random(shape), observation.mask)


def best_actions(preferences: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    return (preferences if mask is None else np.where(mask, preferences, -np.inf)).argmax(-1).astype(np.int32)
