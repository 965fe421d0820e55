"""N games at once: stacks, true scores, starts, caps, and the action log that restores them in mid-game."""

import collections
import dataclasses
import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from envs.errors import EnvError
from envs.protocol import Episode, Observation, Outcome, Simulator, Spec, State, Transition, random_actions
from envs.settings import InputError

FrameFilter = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Rules:
    """How raw games become what the learner sees."""

    max_episode_steps: int
    clip_rewards: bool = False
    life_loss_terminal: bool = False
    random_start_steps: int = 0
    fire_action: int | None = None
    frame_filter: FrameFilter | None = None


class Mismatch(NamedTuple):
    """Games that a restore could not bring back, and that were replaced by new ones."""

    reason: str
    cut: np.ndarray  # [env], True where such a game had taken a step
    observation: Observation  # of every env, as it was saved


class Env:
    """Call `reset` or `restore` once, then `send` and `receive` in turn. Finished games restart by themselves."""

    observation: Observation

    def __init__(self, simulator: Simulator, spec: Spec, rules: Rules, num_envs: int) -> None:
        self.simulator, self.spec, self.rules, self.num_envs = simulator, spec, rules, num_envs
        self._random = np.random.default_rng(0)
        self._stacks = np.zeros((num_envs, spec.history, *spec.frame_shape), spec.dtype)
        self._mask = np.ones((num_envs, spec.num_actions), bool) if spec.masked else None
        self.scores = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, np.int64)
        self._lives = np.zeros(num_envs, np.int64)
        self._random_steps_left = np.zeros(num_envs, np.int64)
        self._must_fire = np.zeros(num_envs, bool)
        self._sent: tuple[np.ndarray, np.ndarray] | None = None
        # The log: each env's seed, the actions since, and how many had been taken at each unseeded reset.
        self._seeds = [0] * num_envs
        self._actions: list[list[int | list[float]]] = [[] for _ in range(num_envs)]
        self._restarts: list[list[int]] = [[] for _ in range(num_envs)]
        self._checksums = [0] * num_envs  # of each game's raw frames and rewards so far

    def reset(self, *seed: int) -> None:
        """Starts new games. `seed` is hashed, so that neighbouring seeds share none."""
        self._random = np.random.default_rng(seed)
        self._restart(np.arange(self.num_envs), reseed=True)

    def send(self, actions: np.ndarray) -> None:
        """Starts a step, which the native emulator runs in its own threads."""
        if self._sent is not None:
            raise RuntimeError("send was called twice without receive")
        actions = self._checked(np.asarray(actions))
        overridden = self._random_steps_left > 0
        if overridden.any():
            actions[overridden] = random_actions(self.spec, self.observation, self._random)[overridden]
            self._random_steps_left -= overridden
        if self.rules.fire_action is not None:
            fire = self._must_fire & ~overridden
            actions[fire] = self.rules.fire_action
            self._must_fire &= ~fire
            overridden |= fire
        self.simulator.send(actions)
        self._sent = actions, overridden

    def receive(self, on_step: Callable[[], None] | None = None) -> Transition:
        """Ends the step. `on_step` runs before finished games restart, which is when a camera can see them."""
        if self._sent is None:
            raise RuntimeError("receive was called without send")  # the native emulator would hang
        (actions, overridden), self._sent = self._sent, None
        outcome = self.simulator.receive()
        if on_step:
            on_step()
        for log, action in zip(self._actions, actions.tolist(), strict=True):
            log.append(action)
        self._note(range(self.num_envs), outcome)
        self.scores += outcome.rewards
        self._lengths += 1
        capped = outcome.truncated | (self._lengths >= self.rules.max_episode_steps)
        game_over = outcome.terminated | capped
        lost_life = outcome.lives < self._lives
        terminated = outcome.terminated | (lost_life & self.rules.life_loss_terminal)
        self._lives = outcome.lives.astype(np.int64)
        self._must_fire |= lost_life
        self._stacks = np.concatenate([self._stacks[:, 1:], self._filtered(outcome.frames)[:, None]], axis=1)
        self._mask = outcome.mask
        successor = self._publish()
        rewards = (np.clip(outcome.rewards, -1, 1) if self.rules.clip_rewards else outcome.rewards).astype(np.float32)
        ended = np.flatnonzero(game_over)
        episodes = [
            Episode(env, float(self.scores[env]), int(self._lengths[env]), not outcome.terminated[env])
            for env in ended.tolist()
        ]
        if episodes:
            self._restart(ended)
        return Transition(
            actions, overridden, rewards, terminated, capped & ~terminated, game_over, successor, episodes
        )

    def step(self, actions: np.ndarray) -> Transition:
        self.send(actions)
        return self.receive()

    def close(self) -> None:
        if self._sent is not None:
            self.simulator.receive()
            self._sent = None
        self.simulator.close()

    _ARRAYS = ("_stacks", "_mask", "scores", "_lengths", "_lives", "_random_steps_left", "_must_fire")

    def state(self) -> State:
        dtype = np.float32 if self.spec.continuous else np.int32
        return {
            **{name: getattr(self, name) for name in self._ARRAYS},
            "random": self._random.bit_generator.state,
            "seeds": self._seeds,
            "restarts": self._restarts,
            "checksums": list(self._checksums),
            "actions": [np.array(log, dtype) for log in self._actions],
        }

    def restore(self, state: State) -> Mismatch | None:
        """Plays each env's log again, and starts a new game in each env that then differs from what was saved."""
        self._random.bit_generator.state = state["random"]
        self._seeds, self._restarts = list(state["seeds"]), [list(marks) for marks in state["restarts"]]
        self._actions = [log.tolist() for log in state["actions"]]
        for name in self._ARRAYS:
            setattr(self, name, None if state[name] is None else state[name].copy())
        saved = self._publish()
        try:
            differs, frames = self._replay(state["actions"])
        except (EnvError, InputError) as error:
            differs, cause = np.ones(self.num_envs, bool), f"failed when played again ({str(error).rstrip('.')})"
        else:
            cause = "went otherwise when played again: the env has state or randomness that its seed does not decide"
            if "checksums" in state:
                differs |= np.not_equal(self._checksums, state["checksums"])
            elif self.rules.frame_filter is None:  # older checkpoints hold only the stacks
                differs |= (frames != self._stacks[:, -1]).reshape(self.num_envs, -1).any(axis=1)
        if not differs.any():
            return None
        cut = differs & (self._lengths > 0)
        self._restart(np.flatnonzero(differs), reseed=True)
        return Mismatch(f"{differs.sum()} of {self.num_envs} games start anew, since they {cause}", cut, saved)

    def _replay(self, logs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Which games ended too early, and the last frames.

        The emulator cannot step one env alone, so the logs are aligned at their ends.
        """
        longest = max(map(len, logs))
        starts = np.array([longest - len(log) for log in logs])
        action_shape = (self.spec.num_actions,) if self.spec.continuous else ()
        actions = np.zeros((longest, self.num_envs, *action_shape), logs[0].dtype)
        resets: dict[int, dict[int, int | None]] = collections.defaultdict(dict)
        resets[0] = dict.fromkeys(range(self.num_envs))  # the emulator wants a full reset before any partial one
        for env, start in enumerate(starts.tolist()):
            actions[start:, env] = logs[env].reshape(-1, *action_shape)
            resets[start][env] = self._seeds[env]
            for taken in self._restarts[env]:
                resets[start + taken][env] = None
        ended, frames = np.zeros(self.num_envs, bool), None
        for tick in range(longest + 1):
            if tick in resets:
                outcome, envs = self.simulator.reset(resets[tick]), list(resets[tick])
                frames = outcome.frames.copy() if frames is None else frames
                ended[envs], frames[envs] = False, outcome.frames[envs]
                self._note(envs, outcome, is_start=True)
            if tick < longest:
                active = (starts <= tick) & ~ended
                self.simulator.send(actions[tick], active)
                outcome = self.simulator.receive()
                ended |= active & (outcome.terminated | outcome.truncated)
                frames = outcome.frames.copy()
                self._note(np.flatnonzero(active).tolist(), outcome)
        assert frames is not None
        return ended, frames

    def _note(self, envs: Iterable[int], outcome: Outcome, is_start: bool = False) -> None:
        for env in envs:
            before = 0 if is_start else zlib.crc32(outcome.rewards[env].tobytes(), self._checksums[env])
            self._checksums[env] = zlib.crc32(outcome.frames[env].tobytes(), before)

    def _checked(self, actions: np.ndarray) -> np.ndarray:
        """A copy that the simulator can take: the native one hangs on an action out of range."""
        if self.spec.continuous:
            if not np.isfinite(actions).all():
                raise FloatingPointError("an action is not finite")
            return np.clip(actions, self.spec.action_low, self.spec.action_high).astype(np.float32)
        if actions.shape != (self.num_envs,) or actions.min() < 0 or actions.max() >= self.spec.num_actions:
            raise ValueError(f"expected {self.num_envs} actions from 0 to {self.spec.num_actions - 1}, got {actions}")
        return actions.astype(np.int32)

    def _restart(self, envs: np.ndarray, reseed: bool = False) -> None:
        seeds: dict[int, int | None] = {}
        for env in envs.tolist():
            if reseed or len(self._actions[env]) >= self.simulator.reseed_after_steps:
                seeds[env] = self._seeds[env] = int(self._random.integers(2**31 - 1))
                self._actions[env], self._restarts[env] = [], []
            else:
                seeds[env] = None
                self._restarts[env].append(len(self._actions[env]))
        self._begin(envs, self.simulator.reset(seeds))

    def _begin(self, envs: np.ndarray, outcome: Outcome) -> None:
        self._note(envs.tolist(), outcome, is_start=True)
        self._stacks = self._stacks.copy()  # published observations never change
        self._stacks[envs] = 0
        self._stacks[envs, -1] = self._filtered(outcome.frames[envs])
        if self._mask is not None and outcome.mask is not None:
            self._mask = self._mask.copy()
            self._mask[envs] = outcome.mask[envs]
        self.scores[envs] = self._lengths[envs] = 0
        self._lives[envs] = outcome.lives[envs]
        self._random_steps_left[envs] = self._random.integers(self.rules.random_start_steps + 1, size=len(envs))
        self._must_fire[envs] = True
        self._publish()

    def _filtered(self, frames: np.ndarray) -> np.ndarray:
        if self.rules.frame_filter is None:
            return frames
        return np.stack([self.rules.frame_filter(frame, self._random) for frame in frames])

    def _publish(self) -> Observation:
        self.observation = Observation(self._stacks.reshape(self.num_envs, *self.spec.observation_shape), self._mask)
        return self.observation
