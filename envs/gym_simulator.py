"""A list of Gymnasium envs as one simulator."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from envs.protocol import Outcome, Spec

_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_SMALLEST_PICTURE_SIDE = 32  # anything smaller is a board, which resizing would ruin


def is_picture(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) < 2:
        return False
    return space.shape[2:] in ((), (1,), (3,)) and min(space.shape[:2]) >= _SMALLEST_PICTURE_SIDE


class GymSimulator:
    reseed_after_steps = 0  # seeding is cheap, so every game gets a seed

    def __init__(self, envs: list[gymnasium.Env], spec: Spec, frame_shape: tuple[int, ...], frame_skip: int) -> None:
        self._envs, self._spec, self._frame_skip = envs, spec, frame_skip
        self.pictures_per_second = envs[0].metadata.get("render_fps", 30) / frame_skip
        self._observation_space, self._action_space = envs[0].observation_space, envs[0].action_space
        self._frames = np.zeros((len(envs), *frame_shape), spec.dtype)
        self._mask = np.ones((len(envs), spec.num_actions), bool) if spec.masked else None
        self._sent: dict[int, Any] = {}

    def reset(self, seeds: dict[int, int | None]) -> Outcome:
        for env, seed in seeds.items():
            self._see(env, *self._envs[env].reset(seed=seed))
        return self._outcome(np.zeros(len(self._envs)), *np.zeros((2, len(self._envs)), bool))

    def send(self, actions: np.ndarray, active: np.ndarray | None = None) -> None:
        space = self._action_space
        if isinstance(space, spaces.Discrete):
            native = (actions + space.start).tolist()
        else:
            native = actions.reshape(len(actions), *(space.shape or ())).astype(space.dtype)
        self._sent = {env: action for env, action in enumerate(native) if active is None or active[env]}

    def receive(self) -> Outcome:
        rewards = np.zeros(len(self._envs))
        terminated, truncated = np.zeros((2, len(self._envs)), bool)
        for env, action in self._sent.items():
            for _ in range(self._frame_skip):
                observation, reward, terminated[env], truncated[env], info = self._envs[env].step(action)
                rewards[env] += float(reward)
                if terminated[env] or truncated[env]:
                    break
            self._see(env, observation, info)
        return self._outcome(rewards, terminated, truncated)

    def pictures(self) -> Sequence[np.ndarray]:
        if self._envs[0].render_mode == "rgb_array":
            return [np.asarray(self._envs[0].render())]
        return [np.zeros((210, 160, 3), np.uint8)]  # the panel beside it still shows the observation

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _see(self, env: int, observation: Any, info: dict[str, Any]) -> None:
        frame = self._frames[env]
        if isinstance(self._observation_space, spaces.Discrete):
            observation = spaces.flatten(self._observation_space, observation)
        elif self._spec.is_image and np.size(observation) == 3 * frame.size:
            observation = np.rint(observation @ _LUMINANCE)
        frame[...] = np.reshape(observation, frame.shape)
        if self._mask is not None:
            allowed = np.asarray(info.get("action_mask", True), bool)
            self._mask[env] = allowed if allowed.any() else True  # a finished game allows nothing; maxima need one

    def _outcome(self, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> Outcome:
        mask = None if self._mask is None else self._mask.copy()
        return Outcome(self._frames.copy(), rewards, terminated, truncated, np.zeros(len(rewards), np.int64), mask)
