"""A list of Gymnasium envs as one simulator."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from envs import contract
from envs.actions import actions_for
from envs.errors import blamed_on
from envs.observations import Reader
from envs.protocol import Outcome, Spec


class GymSimulator:
    """A Simulator that steps its envs one after another. `reader` turns an observation into a frame."""

    def __init__(
        self,
        envs: list[gymnasium.Env],
        spec: Spec,
        frame_shape: tuple[int, ...],
        frame_skip: int,
        reader: Callable[[Any], np.ndarray] | None = None,
        logged_info: Sequence[str] = (),
    ) -> None:
        first = envs[0]
        self._envs = envs
        self._frame_skip = frame_skip
        self._name = str(getattr(first.unwrapped.spec, "id", first))
        self._reader = reader or Reader(first.observation_space, grayscale=len(frame_shape) == 2)
        self._actions = actions_for(first.action_space, joint=not spec.continuous)
        self.pictures_per_second = (first.metadata.get("render_fps") or 30) / frame_skip
        self._frames = np.zeros((len(envs), *frame_shape), spec.dtype)
        self._mask = np.ones((len(envs), spec.num_actions), bool) if spec.masked else None
        self._sent: dict[int, Any] = {}
        self._logged_info = logged_info
        self._infos: list[dict[str, float]] = [{} for _ in envs]

    def reset(self, seeds: dict[int, int | None]) -> Outcome:
        with blamed_on(self._name):
            for env, seed in seeds.items():
                self._store_observation(env, *contract.from_reset(self._envs[env].reset(seed=seed)))
        return self._outcome(np.zeros(len(self._envs)), *np.zeros((2, len(self._envs)), bool))

    def send(self, actions: np.ndarray, active: np.ndarray | None = None) -> None:
        self._sent = {
            env: self._actions(action, None if self._mask is None else self._mask[env])
            for env, action in enumerate(actions)
            if active is None or active[env]
        }

    def receive(self) -> Outcome:
        rewards = np.zeros(len(self._envs))
        terminated, truncated = np.zeros((2, len(self._envs)), bool)
        sent = self._sent
        self._sent = {}
        with blamed_on(self._name):
            for env, action in sent.items():
                for _ in range(self._frame_skip):
                    result = contract.from_step(self._envs[env].step(action))
                    observation, reward, terminated[env], truncated[env], info = result
                    rewards[env] += reward
                    if terminated[env] or truncated[env]:
                        break
                self._store_observation(env, observation, info)
                self._infos[env] = {key: contract.from_info(key, info.get(key)) for key in self._logged_info}
        return self._outcome(rewards, terminated, truncated)

    def pictures(self) -> Sequence[np.ndarray]:
        if self._envs[0].render_mode != "rgb_array":
            return [np.zeros((210, 160, 3), np.uint8)]  # the panel beside it still shows the observation
        with blamed_on(self._name):
            return [contract.from_render(self._envs[0].render())]

    def close(self) -> None:
        with blamed_on(self._name):
            for env in self._envs:
                env.close()

    def _store_observation(self, env: int, observation: Any, info: dict[str, Any]) -> None:
        self._frames[env] = self._reader(observation)
        if self._mask is not None:
            mask = info.get("action_mask")
            self._mask[env] = True if mask is None else self._actions.allowed(mask)

    def _outcome(self, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> Outcome:
        mask = None if self._mask is None else self._mask.copy()
        lives = np.zeros(len(rewards), np.int64)
        infos = list(self._infos) if self._logged_info else None
        return Outcome(self._frames.copy(), rewards, terminated, truncated, lives, mask, infos)
