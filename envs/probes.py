"""Tiny tasks with known answers, each of which exposes one way for an agent to be wrong."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


def _action_space(continuous: bool) -> spaces.Space:
    return spaces.Box(-1, 1, (1,), np.float32) if continuous else spaces.Discrete(2)


def _answer(space: spaces.Space, action: Any) -> float:
    """Returns the action as a number from -1 to 1."""
    return float(action[0]) if isinstance(space, spaces.Box) else 2.0 * action - 1


class Delay(gymnasium.Env):
    """Answer a cue of -1 or 1; the reward comes one step later. The best score is 1, and chance scores 0.

    An agent must read its observation and carry credit back in time.
    """

    def __init__(self, continuous: bool = False) -> None:
        self.observation_space = spaces.Box(-1, 1, (3,), np.float32)
        self.action_space = _action_space(continuous)
        self._cue = 1.0
        self._pending_reward = 0.0
        self._answered = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue = float(self.np_random.choice([-1, 1]))
        self._answered = False
        return np.array([self._cue, 0, 0], np.float32), {}

    def step(self, action: Any) -> Step:
        if self._answered:
            return np.zeros(3, np.float32), self._pending_reward, True, False, {}
        self._pending_reward = _answer(self.action_space, action) * self._cue
        self._answered = True
        return np.array([0, 1, self._pending_reward], np.float32), 0.0, False, False, {}


class Forever(gymnasium.Env):
    """Pays 1 a step until a time limit that the agent cannot see, so every value is 1 / (1 - discount)."""

    def __init__(self, continuous: bool = False) -> None:
        self.observation_space = spaces.Box(0, 1, (1,), np.float32)
        self.action_space = _action_space(continuous)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action: Any) -> Step:
        return np.ones(1, np.float32), 1.0, False, False, {}


class Recall(gymnasium.Env):
    """A cue of -1 or 1 shows once, and must be answered `delay` steps later. An agent that forgets it scores 0."""

    def __init__(self, continuous: bool = False, delay: int = 20) -> None:
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = _action_space(continuous)
        self._delay = delay
        self._cue = 1.0
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue = float(self.np_random.choice([-1, 1]))
        self._steps = 0
        return np.array([self._cue, 0], np.float32), {}

    def step(self, action: Any) -> Step:
        self._steps += 1
        if self._steps <= self._delay:
            return np.array([0, self._steps == self._delay], np.float32), 0.0, False, False, {}
        return np.zeros(2, np.float32), _answer(self.action_space, action) * self._cue, True, False, {}


def cartpole_without_velocities(render_mode: str | None = None) -> gymnasium.Env:
    """Returns CartPole with only the position and the angle, so that an agent must infer the speeds."""
    env = gymnasium.make("CartPole-v1", render_mode=render_mode, disable_env_checker=True)
    return gymnasium.wrappers.TransformObservation(env, lambda state: state[::2], spaces.Box(-5, 5, (2,), np.float32))


class Drawn(gymnasium.ObservationWrapper):
    """Draws a probe's numbers as grey bands on a screen, wide enough to be read after a random shift."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(0, 255, (48, 48, 3), np.uint8)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        rows = np.repeat(127.5 * (observation + 1), 48 // len(observation)).astype(np.uint8)
        return np.tile(rows[:, None, None], (1, 48, 3))


gymnasium.register("qcade/Delay-v0", "envs.probes:Delay")
gymnasium.register("qcade/Recall-v0", "envs.probes:Recall")
gymnasium.register("qcade/CartPoleNoVelocity-v0", "envs.probes:cartpole_without_velocities")
gymnasium.register("qcade/Forever-v0", "envs.probes:Forever", max_episode_steps=3)
