"""Translates between an agent's actions and those of any Gymnasium action space."""

import itertools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from envs.errors import BrokenContract
from envs.retro import Buttons
from envs.settings import InputError

MAX_JOINT_ACTIONS = 4096
_LARGEST_BOUND = 1e9
_MIN_DISTINCT_VALUES = 256  # that float32 must have between two bounds


def has_parts(space: spaces.Space) -> bool:
    """Returns whether an action is several whole numbers, as in MultiDiscrete."""
    if isinstance(space, spaces.Tuple):
        return all(isinstance(part, spaces.Discrete) for part in space)
    if isinstance(space, spaces.Box):
        return space.is_bounded() and np.dtype(space.dtype).kind in "biu"
    return isinstance(space, (spaces.MultiDiscrete, spaces.MultiBinary))


def check_bounds(space: spaces.Space) -> None:
    """Refuses a Box that is too wide or too narrow, since agents explore its whole range in float32."""
    if not isinstance(space, spaces.Box):
        return
    low, high = space.low.astype(float), space.high.astype(float)
    sizes = np.maximum(np.abs(low), np.abs(high))
    if sizes.max() > _LARGEST_BOUND:
        problem = f"has bounds past {_LARGEST_BOUND:g}, and agents spread their actions over all of that"
    elif ((low < high) & (high - low < _MIN_DISTINCT_VALUES * np.spacing(sizes.astype(np.float32)))).any():
        problem = "has bounds that are too close for float32 to tell its actions apart"
    else:
        return
    raise InputError(f"The action space {space} {problem}. Give it the range that is meant, or wrap it to rescale.")


class Actions:
    """A translator for one action space. `names`, `low`, `high` and `parts` are what a Spec says of actions."""

    names: tuple[str, ...]
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    parts: tuple[int, ...] = ()

    def __call__(self, action: Any, mask: np.ndarray | None) -> Any:
        """Returns one env's action in the form that the env takes, given the agent's and the mask from `allowed`."""
        raise NotImplementedError

    def encoded(self, action: Any) -> np.ndarray:
        """Returns the agent's form of an action that is in the env's form."""
        raise NotImplementedError

    def allowed(self, mask: Any) -> np.ndarray:
        """Returns `info["action_mask"]` as one flag for each of `names`."""
        return _split_mask(mask, [len(self.names)])[0]

    def own_mask(self, allowed: np.ndarray) -> np.ndarray:
        """Undoes `allowed`. The masks of an action's parts are joined end to end."""
        return allowed

    @property
    def can_be_masked(self) -> bool:
        return self.low is None or bool(self.parts)


class _Discrete(Actions):
    """Passes a choice on, counted from the space's own start."""

    def __init__(self, space: spaces.Discrete) -> None:
        self._start = int(space.start)
        numbers = tuple(str(self._start + index) for index in range(space.n))
        self.names = space.names if isinstance(space, Buttons) else numbers

    def __call__(self, action: Any, mask: np.ndarray | None) -> Any:
        return int(action) + self._start

    def encoded(self, action: Any) -> np.ndarray:
        return np.asarray(action).reshape(()) - self._start


class _Continuous(Actions):
    """Passes a vector on to a Box, clipped to its bounds, and rounded if the Box holds whole numbers."""

    def __init__(self, space: spaces.Box) -> None:
        self._space = space
        self._is_integer = has_parts(space)
        self.low, self.high = (tuple(bound.ravel().astype(float).tolist()) for bound in (space.low, space.high))
        self.names = tuple(f"action {index}" for index in range(space.low.size))

    def __call__(self, action: Any, mask: np.ndarray | None) -> Any:
        space = self._space
        if self._is_integer:
            action = np.rint(action)
        action = action.reshape(space.shape)
        return np.clip(action, space.low, space.high).astype(space.dtype)  # float32 may have rounded past a bound

    def encoded(self, action: Any) -> np.ndarray:
        return np.ravel(action)


class _Parts(Actions):
    """What the translators share whose action is several whole numbers, each with its own range."""

    def __init__(self, space: Any) -> None:
        self._space = space
        firsts: Any
        counts: Any
        if isinstance(space, spaces.Tuple):
            firsts, counts = zip(*((part.start, part.n) for part in space), strict=True)
        elif isinstance(space, spaces.MultiDiscrete):
            firsts = space.start.ravel()
            counts = space.nvec.ravel()
        elif isinstance(space, spaces.MultiBinary):
            firsts = [0] * math.prod(space.shape)
            counts = [2] * len(firsts)
        else:
            firsts = space.low.ravel().tolist()  # Python's integers cannot overflow
            counts = [last - first + 1 for first, last in zip(firsts, space.high.ravel().tolist(), strict=True)]
        self._counts = [int(count) for count in counts]
        self._values = [
            range(first, first + count) for first, count in zip(map(int, firsts), self._counts, strict=True)
        ]

    def _env_action(self, choices: Any) -> Any:
        """Returns the env's action, given the index of the choice in each part."""
        values = tuple(values[choice] for values, choice in zip(self._values, choices, strict=True))
        is_tuple = isinstance(self._space, spaces.Tuple)
        return values if is_tuple else np.array(values, self._space.dtype).reshape(self._space.shape)

    def _choices(self, action: Any) -> list[int]:
        """Returns the index of the choice in each part of the env's action."""
        return [values.index(value) for values, value in zip(self._values, np.ravel(action).tolist(), strict=True)]


class _Joint(_Parts):
    """Offers every combination of the parts as one discrete action."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        if math.prod(self._counts) > MAX_JOINT_ACTIONS:
            raise InputError(
                f"The action space {space} has more than {MAX_JOINT_ACTIONS:,} combinations, which is too many for "
                "Gym.joint_actions. The agents ppo and pg choose each part by itself."
            )
        self.names = tuple(",".join(map(str, values)) for values in itertools.product(*self._values))

    def __call__(self, action: Any, mask: np.ndarray | None) -> Any:
        return self._env_action(np.unravel_index(action, self._counts))

    def encoded(self, action: Any) -> np.ndarray:
        return np.asarray(np.ravel_multi_index(self._choices(action), self._counts))

    def allowed(self, mask: Any) -> np.ndarray:
        return np.all(np.meshgrid(*_split_mask(mask, self._counts), indexing="ij"), axis=0).ravel()

    def own_mask(self, allowed: np.ndarray) -> np.ndarray:
        choices = np.unravel_index(np.flatnonzero(allowed), self._counts)
        return np.concatenate([np.isin(range(count), seen) for count, seen in zip(self._counts, choices, strict=True)])


class _Separate(_Parts):
    """Takes a number from 0 to 1 for each choice of each part, and picks the largest in each part."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.names = tuple(f"part {part}: {value}" for part, values in enumerate(self._values) for value in values)
        self.low = (0.0,) * len(self.names)
        self.high = (1.0,) * len(self.names)
        self.parts = tuple(self._counts)
        self._cuts = np.cumsum(self._counts)[:-1]

    def __call__(self, action: Any, mask: np.ndarray | None) -> Any:
        preferences = action if mask is None else np.where(mask, action, -1)
        return self._env_action([part.argmax() for part in np.split(preferences, self._cuts)])

    def encoded(self, action: Any) -> np.ndarray:
        pairs = zip(self._counts, self._choices(action), strict=True)
        return np.concatenate([np.arange(count) == choice for count, choice in pairs]).astype(np.float32)

    def allowed(self, mask: Any) -> np.ndarray:
        return np.concatenate(_split_mask(mask, self._counts))


def actions_for(space: spaces.Space, joint: bool) -> Actions:
    """Returns the translator for `space`. With `joint`, each combination of an action's parts is one choice."""
    if isinstance(space, spaces.Discrete):
        return _Discrete(space)
    if joint and has_parts(space):
        return _Joint(space)
    if isinstance(space, spaces.Box) and space.is_bounded():
        return _Continuous(space)
    if has_parts(space):
        return _Separate(space)
    raise InputError(
        f"Qcade cannot act in the action space {space}. It takes Discrete, MultiDiscrete, MultiBinary, a Tuple of "
        "Discrete, or a bounded Box. One of Gym.wrappers can convert it."
    )


def _split_mask(mask: Any, counts: list[int]) -> list[np.ndarray]:
    """Returns an array of flags for each part, from one long mask or from a mask for each part."""
    flags = np.concatenate([np.ravel(piece) for piece in mask]) if isinstance(mask, (list, tuple)) else np.ravel(mask)
    if flags.size != sum(counts):
        raise BrokenContract(f'info["action_mask"] has {flags.size} flags, and action_space has {sum(counts)} choices')
    # A finished episode may allow nothing. Then allow everything, since a maximum over no actions is undefined.
    return [part if part.any() else ~part for part in np.split(flags.astype(bool), np.cumsum(counts)[:-1])]
