"""The types that envs, replay and rollout memories, and agents hand to each other."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

# Nested dicts and lists of arrays and JSON values: what every stateful object exports for a checkpoint.
State = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Picture:
    """The part of a frame that convolutions read, when the frame is not a plain screen. Any numbers follow it."""

    shape: tuple[int, ...]  # as the frame holds it; if there are four axes, the first is a stack
    channels_first: bool = False
    top: float = 1.0  # the upper bound of its values, by which the network divides them
    small_pictures: tuple[tuple[int, int], ...] = ()  # (start, stop) of each smaller picture among the numbers

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes of `shape`: height, width, then those that count as channels."""
        height = 0 if len(self.shape) == 2 else len(self.shape) - 3 + self.channels_first
        return (height, height + 1, *(axis for axis in range(len(self.shape)) if axis not in (height, height + 1)))

    @property
    def sides(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        height, width = (self.shape[axis] for axis in self.axes[:2])
        return height, width, self.size // (height * width)

    def channels_last(self, frame: np.ndarray) -> np.ndarray:
        """Returns the picture in `frame` as `[height, width, channels]`."""
        return frame.ravel()[: self.size].reshape(self.shape).transpose(self.axes).reshape(self.sides)

    def drawn(self, frame: np.ndarray) -> np.ndarray:
        """Returns `[height, width, 3]` bytes for people to look at, with a hue for each channel."""
        planes = self.channels_last(frame).astype(np.float32)
        hues = np.arange(self.sides[2])[:, None] / self.sides[2] - np.arange(3) / 3
        saturation = 1 if self.sides[2] > 1 else 0
        colours = (planes - planes.min()) @ (1 + np.cos(2 * np.pi * hues) * saturation)
        return (255 * colours / max(colours.max(), 1e-9)).astype(np.uint8)


@dataclasses.dataclass(frozen=True)
class Spec:
    """The shapes of one env's observations and actions."""

    frame_shape: tuple[int, ...]
    dtype: str
    history: int
    is_image: bool  # a screen: grey or RGB bytes
    action_names: tuple[str, ...]
    action_low: tuple[float, ...] | None = None  # None for discrete actions
    action_high: tuple[float, ...] | None = None
    masked: bool = False
    picture: Picture | None = None
    action_parts: tuple[int, ...] = ()  # choices in each part of a multi-discrete action, which is a vector of them all
    normalized: bool = False  # the network standardises observations by running statistics
    byte_spans: tuple[tuple[int, int, float], ...] = ()  # (start, stop, upper bound) of bytes among a frame's numbers

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape `[history, *frame_shape]`, with the oldest frame first. A lone vector has no history axis."""
        return (self.history, *self.frame_shape) if self.is_image or self.history > 1 else self.frame_shape

    @property
    def num_actions(self) -> int:
        """The number of choices, or of components in a continuous action."""
        return len(self.action_names)

    @property
    def continuous(self) -> bool:
        return self.action_low is not None

    @property
    def free_components(self) -> np.ndarray:
        """An `[action]` array: 1 for each component of a continuous action, or 0 where its bounds are equal."""
        return np.not_equal(np.array(self.action_low), np.array(self.action_high)).astype(np.float32)

    @property
    def action_kind(self) -> str:
        if self.action_parts:
            return "multi-discrete"
        return "continuous" if self.continuous else "discrete"

    @property
    def frame_bytes(self) -> int:
        return int(np.prod(self.frame_shape)) * np.dtype(self.dtype).itemsize


class Observation(NamedTuple):
    """What every env shows the agent at one step."""

    array: np.ndarray  # [env, *observation_shape]
    mask: np.ndarray | None = None  # [env, action], True where allowed

    @property
    def num_envs(self) -> int:
        return len(self.array)


class Episode(NamedTuple):
    """One finished episode, with its raw score. In a game with lives, it spans all of them."""

    env: int
    score: float
    length_steps: int
    truncated: bool
    info: dict[str, float] | None = None  # Gym.logged_info, from its last step; NaN for what that lacked


class Transition(NamedTuple):
    """One step of every env. Arrays are `[env, ...]`."""

    actions: np.ndarray  # as taken
    overridden: np.ndarray  # the env replaced the agent's action, for a random start or to press FIRE
    rewards: np.ndarray  # as the learner sees them
    terminated: np.ndarray  # no bootstrap; a lost life may set it
    truncated: np.ndarray  # the episode was cut short, so bootstrap from `successor`
    game_over: np.ndarray  # the episode ended, and the env has restarted
    successor: Observation  # what followed the action, before any reset
    episodes: list[Episode]  # those that ended with this step


class Outcome(NamedTuple):
    """A simulator's raw answer to a step or a reset. Arrays are `[env, ...]`."""

    frames: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    lives: np.ndarray
    mask: np.ndarray | None = None
    infos: Sequence[dict[str, float]] | None = None


class Simulator(Protocol):
    """A batch of raw envs, whose episodes are decided by their seeds and actions. They never restart by themselves."""

    pictures_per_second: float

    def reset(self, seeds: dict[int, int | None]) -> Outcome:
        """Starts an episode in each env that `seeds` names, with that seed if any. Other rows mean nothing."""

    def send(self, actions: np.ndarray, active: np.ndarray | None = None) -> None:
        """Starts a step. Envs that are not `active` may end in any state."""

    def receive(self) -> Outcome:
        """Waits for the step, and returns its outcome. The arrays in it are never written again."""

    def pictures(self) -> Sequence[np.ndarray]:
        """Returns colour pictures of env 0's last step. Once a step goes by without this call, call it no more."""

    def close(self) -> None: ...


def random_actions(spec: Spec, observation: Observation, random: np.random.Generator) -> np.ndarray:
    """Returns a uniformly random action for each env, among those that its mask allows."""
    shape = (observation.num_envs, spec.num_actions)
    if spec.action_low is not None and spec.action_high is not None:
        return random.uniform(spec.action_low, spec.action_high, shape).astype(np.float32)
    return best_actions(random.random(shape), observation.mask)


def best_actions(preferences: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Returns the `[env]` allowed actions with the highest of the `[env, action]` preferences."""
    return (preferences if mask is None else np.where(mask, preferences, -np.inf)).argmax(-1).astype(np.int32)


def mean_info(episodes: Sequence[Episode]) -> dict[str, float | None]:
    """Returns the mean of each logged info key over the episodes that gave it, or None if none did."""
    infos = [episode.info for episode in episodes if episode.info]
    given = {key: [info[key] for info in infos if not math.isnan(info[key])] for key in (infos[0] if infos else ())}
    return {key: sum(values) / len(values) if values else None for key, values in given.items()}
