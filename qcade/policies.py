"""Trained policies, to act with from Python."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from envs.env import Env
from envs.protocol import Observation
from envs.settings import InputError
from runners.evaluation.saved import Trial
from runners.storage import policies


class Policy:
    """Its methods take one observation or a batch of them, and answer in kind."""

    def __init__(self, saved: policies.Policy) -> None:
        self._trial = Trial(saved)
        self.model, self.game, self.step = saved.model, saved.card.game, saved.card.step
        self.action_names = list(saved.card.actions)
        self._spec = self._trial.game.spec()
        self._random = np.random.default_rng(self._trial.seed())

    def act(self, observation: Any, mask: Any = None) -> Any:
        """As in an evaluation: nearly greedy on Q-values, or drawn from logits. `mask` is True where allowed."""
        batch, is_single = self._batch(observation, mask)
        player = self._trial.player
        actions = player.choose(player.assess(batch)[0], batch.mask, self._random)
        return actions if not is_single else actions[0] if self._spec.continuous else int(actions[0])

    def q_values(self, observation: Any) -> np.ndarray:
        card = self._trial.player.card
        if card.output_kind != "q_values":
            raise InputError(f"A policy of {card.agent} gives {card.output_kind}, not Q-values. Use act, or model.")
        batch, is_single = self._batch(observation, None)
        values = self._trial.player.assess(batch)[0]
        return values[0] if is_single else values

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env:
        """One game, with the observations that the policy takes. An episode is a whole game, and rewards are raw."""
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode = {render_mode!r}: expected None or 'rgb_array'.")
        return _OneGame(self._trial.env(1, film=bool(render_mode)), render_mode)

    def _batch(self, observation: Any, mask: Any) -> tuple[Observation, bool]:
        array, spec = np.asarray(observation), self._spec
        is_single = array.shape == spec.observation_shape
        if not (is_single or array.shape[1:] == spec.observation_shape) or not np.can_cast(
            array.dtype, spec.dtype, "same_kind"
        ):
            raise InputError(
                f"Expected {spec.dtype} observations of {spec.observation_shape}, as make_env() gives, or a batch of "
                f"them. Got {array.dtype} of {array.shape}."
            )
        array = array.reshape(-1, *spec.observation_shape).astype(spec.dtype)
        if mask is not None and np.shape(mask) != (len(array), spec.num_actions)[is_single:]:
            raise InputError(f"Expected a mask of {(len(array), spec.num_actions)[is_single:]}, got {np.shape(mask)}.")
        return Observation(array, None if mask is None else np.asarray(mask, bool).reshape(len(array), -1)), is_single


class _OneGame(gymnasium.Env):
    def __init__(self, env: Env, render_mode: str | None) -> None:
        self._env, self.render_mode, spec = env, render_mode, env.spec
        self.metadata = {"render_modes": ["rgb_array"]}
        low, high = (0, 255) if spec.dtype == "uint8" else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, spec.observation_shape, np.dtype(spec.dtype).type)
        if spec.continuous:
            self.action_space = spaces.Box(
                np.array(spec.action_low, np.float32), np.array(spec.action_high, np.float32)
            )
        else:
            self.action_space = spaces.Discrete(spec.num_actions)
        self._picture: np.ndarray | None = None
        self._is_playing = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._env.reset(int(self.np_random.integers(2**53)))
        self._picture, self._is_playing = None, True
        return _first(self._env.observation)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self._is_playing:
            raise gymnasium.error.ResetNeeded("Call reset() before the first step, and after each game.")
        env, before = self._env, float(self._env.scores[0])
        env.send(np.asarray(action).reshape(1, *(self.action_space.shape or ())))
        transition = env.receive(self._look if self.render_mode else None)
        ended = next(iter(transition.episodes), None)
        self._is_playing = ended is None
        observation, info = _first(transition.successor)
        if ended is None:
            return observation, float(env.scores[0]) - before, False, False, info
        return observation, ended.score - before, not ended.truncated, ended.truncated, info

    def render(self) -> Any:
        """The picture of the last step."""
        return self._picture

    def close(self) -> None:
        self._env.close()

    def _look(self) -> None:
        self._picture = np.array(self._env.simulator.pictures()[-1])


def _first(observation: Observation) -> tuple[np.ndarray, dict]:
    return observation.array[0].copy(), {} if observation.mask is None else {"action_mask": observation.mask[0].copy()}
