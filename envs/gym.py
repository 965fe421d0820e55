"""Any Gymnasium env, by its id."""

import contextlib
import functools
import importlib
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium import spaces

from envs.env import Env, Rules
from envs.filters import Filter, Pipeline
from envs.game import MAX_ENVS, MAX_FRAME_SIDE, MAX_HISTORY, Game
from envs.games import all_games
from envs.gym_simulator import GymSimulator, is_picture
from envs.protocol import Spec
from envs.settings import InputError, nearest, setting

# Packages that register their ids only when they are imported, by the start of those ids.
_PROVIDERS = {"SuperMarioBros": "gym_super_mario_bros", "MiniGrid-": "minigrid", "qcade/": "envs.probes"}


class Gym(Game):
    game: str = setting("CartPole-v1", "a Gymnasium id")
    kwargs: dict[str, Any] | None = setting(None, "arguments for gymnasium.make")
    num_envs: int = setting(8, "games played at once", low=1, high=MAX_ENVS)
    frame_shape: tuple[int, int] = setting(
        (84, 84),
        "height and width that pictures are resized to",
        low=1,
        high=MAX_FRAME_SIDE,
        when=lambda s: s.pictorial,
    )
    grayscale: bool = setting(True, "turn colour pictures grey", when=lambda s: s.pictorial)
    frame_skip: int = setting(1, "times that each action repeats", low=1, high=60)
    history: int | None = setting(None, "frames in an observation; 4 pictures or 1 vector", low=1, high=MAX_HISTORY)
    max_episode_steps: int = setting(27_000, "cuts a game short if its own limit has not", low=1, high=10**9)
    clip_rewards: bool = setting(False, "the learner sees rewards clipped to [-1, 1]")

    def make(self, render: bool = False) -> gymnasium.Env:
        try:
            for prefix, module in _PROVIDERS.items():
                if self.game.startswith(prefix):
                    importlib.import_module(module)
            if self.game not in gymnasium.registry and ":" not in self.game:  # "module:id" registers on import
                known = [*all_games(), *(name for name in gymnasium.registry if not name.startswith("ALE/"))]
                raise InputError(
                    f"The game {self.game!r} is neither an Atari game nor a Gymnasium id.{nearest(self.game, known)}"
                )
            options: dict[str, Any] = {"render_mode": "rgb_array"} if render else {}
            return gymnasium.make(self.game, disable_env_checker=True, **(self.kwargs or {}) | options)
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise InputError(f"Gym.game = {self.game!r} with Gym.kwargs = {self.kwargs} fails: {error}") from None

    @functools.cached_property
    def _sample(self) -> tuple[spaces.Space, spaces.Space, bool, bool]:
        """The two spaces, whether actions are masked, and whether the env can draw itself."""
        with contextlib.closing(self.make()) as env:
            _, info = env.reset(seed=0)
            masked = "action_mask" in info and isinstance(env.action_space, spaces.Discrete)
            return env.observation_space, env.action_space, masked, "rgb_array" in env.metadata.get("render_modes", ())

    @property
    def pictorial(self) -> bool:
        return is_picture(self._sample[0])

    def screen_shape(self) -> tuple[int, ...]:
        shape = self._sample[0].shape or ()
        return shape if shape[2:] == (3,) and not self.grayscale else shape[:2]

    def spec(self) -> Spec:
        observations, actions, masked, _ = self._sample
        if self.pictorial:
            shape, dtype = (*self.frame_shape, *self.screen_shape()[2:]), "uint8"
        elif isinstance(observations, spaces.Discrete):
            shape, dtype = (int(observations.n),), "float32"
        elif isinstance(observations, (spaces.Box, spaces.MultiBinary)):
            shape, dtype = observations.shape or (1,), "float32"
        else:
            raise self._unsupported("observation", observations, "Box, Discrete or MultiBinary")
        common = (shape, dtype, self.history or (4 if self.pictorial else 1), self.pictorial)
        if isinstance(actions, spaces.Discrete):
            return Spec(*common, tuple(str(actions.start + index) for index in range(actions.n)), masked=masked)
        if isinstance(actions, spaces.Box) and actions.is_bounded():
            low, high = tuple(actions.low.ravel().tolist()), tuple(actions.high.ravel().tolist())
            return Spec(*common, tuple(f"action {index}" for index in range(len(low))), low, high)
        raise self._unsupported("action", actions, "Discrete or a bounded Box")

    def _unsupported(self, role: str, space: spaces.Space, supported: str) -> InputError:
        return InputError(f"Gym.game = {self.game!r} has the {role} space {space}. Qcade supports {supported}.")

    def build(self, num_envs: int, filters: Sequence[Filter] = (), threads: int = 1, film: bool = False) -> Env:
        spec = self.spec()
        envs = [self.make(render=film and index == 0 and self._sample[3]) for index in range(num_envs)]
        frame_shape = self.screen_shape() if spec.is_image else spec.frame_shape
        rules = Rules(
            max_episode_steps=self.max_episode_steps,
            clip_rewards=self.clip_rewards,
            frame_filter=Pipeline(filters, self.frame_shape) if spec.is_image else None,
        )
        return Env(GymSimulator(envs, spec, frame_shape, self.frame_skip), spec, rules, num_envs)

    def describe(self) -> str:
        spec = self.spec()
        kind = "continuous" if spec.continuous else "masked" if spec.masked else "discrete"
        shape = "x".join(map(str, spec.observation_shape))
        return f"{self.game}{self.kwargs or ''}: observations of {shape}, {spec.num_actions} {kind} actions"
