"""Checks that an env keeps to Gymnasium's interface. Whatever is unambiguous is accepted.

Gymnasium's own checkers only warn of most of this, and refuse envs that work, such as those that seeds do not decide.
"""

import inspect
import math
from typing import Any

import gymnasium
import numpy as np

from envs.errors import BrokenContract
from envs.settings import InputError


def from_reset(result: Any) -> tuple[Any, dict[str, Any]]:
    """Checks what `reset` returned, and returns the observation and the info."""
    if not (isinstance(result, (tuple, list)) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise BrokenContract(
            f"reset must return (observation, info), with a dict as info, and returned {_describe(result)}"
        )
    return result[0], result[1] or {}


def from_step(result: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    """Checks what `step` returned, and returns its five values, with Python's own types for the reward and flags."""
    if not (isinstance(result, (tuple, list)) and len(result) == 5):
        raise BrokenContract(
            f"step must return (observation, reward, terminated, truncated, info), and returned {_describe(result)}"
        )
    observation, reward, terminated, truncated, info = result
    if not isinstance(info, dict | None):
        raise BrokenContract(f"step must return a dict as info, and returned {_describe(info)}")
    ends = bool(_number("terminated", terminated)), bool(_number("truncated", truncated))
    return observation, _number("reward", reward), *ends, info or {}


def from_info(key: str, value: Any) -> float:
    """Returns the value of a key of Gym.logged_info as a number, or NaN for None."""
    array = np.asarray(math.nan if value is None else value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"Gym.logged_info takes numbers and flags, and info[{key!r}] is {_describe(value)}.")
    return float(array.item())


def from_render(picture: Any) -> np.ndarray:
    """Checks what `render` returned, and returns it as `[height, width, 3]` bytes."""
    pixels = np.asarray(picture)
    if pixels.dtype.kind not in "biuf" or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise BrokenContract(f"render must return an RGB array, [height, width, 3], and returned {_describe(picture)}")
    pixels = np.atleast_3d(pixels)[..., :3]
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels * (255 if pixels.dtype.kind in "bf" and pixels.max() <= 1 else 1)).clip(0, 255)
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8)


def check_render(picture: Any) -> None:
    """Refuses what `from_render` refuses, and RGBA pictures too."""
    if np.shape(picture)[2:] == (4,):
        raise BrokenContract(f"render must return RGB, and returned RGBA, {np.shape(picture)}: keep [..., :3] of it")
    from_render(picture)


def watch(env: gymnasium.Env) -> None:
    """Makes the innermost env check its own results, before a wrapper can fail on them and hide the cause."""
    core: Any = env.unwrapped
    reset, step = core.reset, core.step
    try:
        inspect.signature(reset).bind(seed=0, options=None)
    except TypeError:
        raise BrokenContract("reset must take the arguments (seed=None, options=None)") from None

    def checked(method: Any, check: Any) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            result = method(*arguments, **options)
            check(result)
            return result

        return call

    core.reset, core.step = checked(reset, from_reset), checked(step, from_step)


def _number(name: str, value: Any) -> float:
    """Returns `value` as a float, if it is one finite number."""
    if not isinstance(value, (int, float)):
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise BrokenContract(f"step must return one value as {name}, and returned {_describe(value)}")
        value = array.item()
    if not math.isfinite(value):
        raise BrokenContract(f"step returned {'NaN' if math.isnan(value) else value} as {name}")
    return float(value)


def _describe(value: Any) -> str:
    """Returns a short description of a wrong value, for a message."""
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return f"{len(value)} values" if isinstance(value, (tuple, list)) else f"{value!r:.60}"
