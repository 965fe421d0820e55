"""Trained policies, to act with from Python."""

import copy
from collections.abc import Collection
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from envs.env import Env
from envs.errors import BrokenContract
from envs.game import Game
from envs.protocol import Observation
from envs.settings import InputError
from runners.evaluation.policy_evaluator import PolicyEvaluator
from runners.storage import policies


class Policy:
    """A trained policy. Its methods take one observation and return one result, or take a batch and return a batch."""

    def __init__(self, saved: policies.SavedPolicy) -> None:
        self._evaluator = PolicyEvaluator(saved)
        self.model = saved.model
        self.game = saved.card.game
        self.step = saved.card.step
        self.action_names = list(saved.card.actions)
        self.state_size = saved.state_size
        self._spec = self._evaluator.game.spec()
        self._translator = self._evaluator.game.translator()
        self._random = np.random.default_rng(self._evaluator.seed())

    def initial_state(self, batch_size: int | None = None) -> np.ndarray:
        """Returns the recurrent state for the start of an episode: `[state_size]`, or `[batch_size, state_size]`."""
        return np.zeros((batch_size, self.state_size) if batch_size else self.state_size, np.float32)

    def act(self, observation: Any, mask: Any = None, *, state: Any = None) -> Any:
        """Returns an action in the env's own space, chosen as in an evaluation.

        `mask` is the env's `info["action_mask"]`. A recurrent policy needs `state`, and returns the action and the next
        state.
        """
        batch, is_single = self._batch(observation, mask)
        player = self._evaluator.player
        outputs, _, state = player.assess(batch, self._states(state, batch))
        chosen = player.choose(outputs, batch.mask, self._random)
        masks = [None] * len(chosen) if batch.mask is None else batch.mask
        actions = [self._translator(action, allowed) for action, allowed in zip(chosen, masks, strict=True)]
        action = actions[0] if is_single else np.array(actions)
        if state is None:
            return action
        return action, (state[0] if is_single else state)

    def q_values(self, observation: Any, *, state: Any = None) -> np.ndarray:
        """Returns the Q-values: `[action]` for one observation, or `[batch, action]`."""
        card = self._evaluator.player.card
        if card.output_kind != "q_values":
            raise InputError(f"A policy of {card.agent} gives {card.output_kind}, not Q-values. Use act, or model.")
        batch, is_single = self._batch(observation, None)
        values = self._evaluator.player.assess(batch, self._states(state, batch))[0]
        return values[0] if is_single else values

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env:
        """Returns a Gymnasium env that gives the policy's observations. Rewards are raw; an episode has all lives."""
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode = {render_mode!r}: expected None or 'rgb_array'.")
        return _SingleEnv(self._evaluator.env(1, film=bool(render_mode)), self._evaluator.game, render_mode)

    def _states(self, state: Any, batch: Observation) -> np.ndarray | None:
        """Checks the user's recurrent state, and returns it as `[batch, state_size]`, or None if there is none."""
        if not self.state_size and state is None:
            return None
        if not self.state_size:
            raise InputError("This policy is not recurrent, so it takes no state.")
        if np.atleast_2d(state).shape != (batch.num_envs, self.state_size):
            raise InputError(
                f"This policy is recurrent: pass state=, with {self.state_size} numbers for each observation. "
                "A game begins with initial_state(), and act returns the next."
            )
        return np.atleast_2d(np.asarray(state, np.float32))

    def _batch(self, observation: Any, mask: Any) -> tuple[Observation, bool]:
        """Checks the user's observation and mask. Returns them as a batch, and whether there was only one."""
        array = np.asarray(observation)
        spec = self._spec
        is_single = array.shape == spec.observation_shape
        is_batch = array.shape[1:] == spec.observation_shape
        if not (is_single or is_batch) or not np.can_cast(array.dtype, spec.dtype, "same_kind"):
            raise InputError(
                f"Expected {spec.dtype} observations of {spec.observation_shape}, as make_env() gives, or a batch of "
                f"them. Got {array.dtype} of {array.shape}."
            )
        array = array.reshape(-1, *spec.observation_shape).astype(spec.dtype)
        if mask is None:
            return Observation(array), is_single
        masks = [mask] if is_single else mask
        if not isinstance(masks, Collection) or len(masks) != len(array):
            raise InputError(f"Expected a mask for each of the {len(array)} observations.")
        try:
            return Observation(array, np.array([self._translator.allowed(one) for one in masks])), is_single
        except BrokenContract as error:
            raise InputError(f"Expected a mask as the env gives it: {error}.") from None


class _SingleEnv(gymnasium.Env):
    """Gymnasium's interface to an Env that holds one env."""

    def __init__(self, env: Env, game: Game, render_mode: str | None) -> None:
        self._env = env
        self.render_mode = render_mode
        spec = env.spec
        self.metadata = {"render_modes": ["rgb_array"]}
        low, high = (0, 255) if spec.dtype == "uint8" else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, spec.observation_shape, np.dtype(spec.dtype).type)
        self.action_space = copy.deepcopy(game.action_space())
        self._translator = game.translator()
        self._picture: np.ndarray | None = None
        self._is_playing = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._env.reset(int(self.np_random.integers(2**53)))
        self._picture = None
        self._is_playing = True
        return self._observation_and_info(self._env.observation)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self._is_playing:
            raise gymnasium.error.ResetNeeded("Call reset() before the first step, and after each game.")
        env = self._env
        score_before = float(env.scores[0])
        env.send(self._translator.encoded(action)[None])
        transition = env.receive(self._capture if self.render_mode else None)
        ended = next(iter(transition.episodes), None)
        self._is_playing = ended is None
        observation, info = self._observation_and_info(transition.successor)
        if ended is None:
            return observation, float(env.scores[0]) - score_before, False, False, info
        return observation, ended.score - score_before, not ended.truncated, ended.truncated, info

    def render(self) -> Any:
        """Returns the picture of the last step."""
        return self._picture

    def close(self) -> None:
        self._env.close()

    def _capture(self) -> None:
        self._picture = np.array(self._env.simulator.pictures()[-1])

    def _observation_and_info(self, observation: Observation) -> tuple[np.ndarray, dict]:
        info = {}
        if observation.mask is not None:
            info["action_mask"] = self._translator.own_mask(observation.mask[0].copy())
        return observation.array[0].copy(), info
