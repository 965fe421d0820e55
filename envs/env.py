"""Steps many envs at once, and adds frame stacks, true scores, random starts and time limits."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from envs.action_log import ActionLog
from envs.errors import EnvError
from envs.protocol import Episode, Observation, Simulator, Spec, State, Transition, random_actions
from envs.settings import InputError
from envs.stacks import Stacked

FrameFilter = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Rules:
    """How the simulator's raw steps become what the learner sees."""

    max_episode_steps: int
    clip_rewards: bool = False
    root_rewards: bool = False
    max_idle_steps: int | None = None  # an episode is cut short after this many with no reward
    life_loss_terminal: bool = False
    random_start_steps: int = 0
    fire_action: int | None = None
    fire_steps: int = 1  # for which it is held
    frame_filter: FrameFilter | None = None
    reseed_after_steps: int = 0  # seeding may be slow, so it waits for an env's first new episode after this many steps


class Mismatch(NamedTuple):
    """Episodes that a restore could not bring back, and that were replaced by new ones."""

    reason: str
    cut: np.ndarray  # [env], True where such an episode had taken a step
    observation: Observation  # of every env, as it was saved


class Env:
    """Call `reset` or `restore` once, then `send` and `receive` in turn. Finished episodes restart by themselves."""

    def __init__(self, simulator: Simulator, spec: Spec, rules: Rules, num_envs: int) -> None:
        self.simulator, self.spec, self.rules, self.num_envs = simulator, spec, rules, num_envs
        self._random = np.random.default_rng(0)
        mask = np.ones((num_envs, spec.num_actions), bool) if spec.masked else None
        self.observation = Stacked.split(
            spec, Observation(np.zeros((num_envs, *spec.observation_shape), spec.dtype), mask)
        )
        self.scores = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, np.int64)
        self._idle_steps = np.zeros(num_envs, np.int64)
        self._reward_unit = np.full(1, np.inf)  # the smallest reward so far
        self._lives = np.zeros(num_envs, np.int64)
        self._random_steps_left = np.zeros(num_envs, np.int64)
        self._must_fire = np.zeros(num_envs, np.int64)  # for this many more steps
        self._sent: tuple[np.ndarray, np.ndarray] | None = None
        self._log = ActionLog(spec, num_envs)

    def reset(self, *seed: int) -> None:
        """Starts new episodes. `seed` is hashed, so that neighbouring seeds share none."""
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
            fire = (self._must_fire > 0) & ~overridden
            actions[fire] = self.rules.fire_action
            self._must_fire -= fire
            overridden |= fire
        self.simulator.send(actions)
        self._sent = actions, overridden

    def receive(self, on_step: Callable[[], None] | None = None) -> Transition:
        """Ends the step. `on_step` runs before finished episodes restart, so that a video can show their end."""
        if self._sent is None:
            raise RuntimeError("receive was called without send")  # the native emulator would hang
        (actions, overridden), self._sent = self._sent, None
        outcome = self.simulator.receive()
        if on_step:
            on_step()
        self._log.add(actions, outcome)
        self.scores += outcome.rewards
        self._lengths += 1
        capped = outcome.truncated | (self._lengths >= self.rules.max_episode_steps)
        if self.rules.max_idle_steps:
            self._idle_steps = np.where(outcome.rewards == 0, self._idle_steps + 1, 0)
            capped |= self._idle_steps >= self.rules.max_idle_steps
        game_over = outcome.terminated | capped
        lost_life = outcome.lives < self._lives
        terminated = outcome.terminated | (lost_life & self.rules.life_loss_terminal)
        self._lives = outcome.lives.astype(np.int64)
        self._must_fire[lost_life] = self.rules.fire_steps
        self.observation = successor = self.observation.then(self._filtered(outcome.frames), outcome.mask)
        rewards = self._shaped(outcome.rewards).astype(np.float32)
        ended = np.flatnonzero(game_over)
        episodes = [
            Episode(
                env,
                float(self.scores[env]),
                int(self._lengths[env]),
                not outcome.terminated[env],
                outcome.infos[env] if outcome.infos else None,
            )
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

    _ARRAYS = ("scores", "_lengths", "_lives", "_random_steps_left", "_must_fire", "_idle_steps", "_reward_unit")

    def state(self) -> State:
        stacks = self.observation.array.reshape(self.num_envs, self.spec.history, *self.spec.frame_shape)
        arrays = {
            "_stacks": stacks,
            "_mask": self.observation.mask,
            **{name: getattr(self, name) for name in self._ARRAYS},
        }
        return {**arrays, "random": self._random.bit_generator.state, **self._log.state()}

    def restore(self, state: State) -> Mismatch | None:
        """Plays each env's logged actions again. An env that then differs from what was saved starts a new episode."""
        self._random.bit_generator.state = state["random"]
        self._log.restore(state)
        for name in self._ARRAYS:
            setattr(self, name, state[name].astype(getattr(self, name).dtype))
        self.observation = saved = Stacked.split(self.spec, Observation(state["_stacks"], state["_mask"]))
        try:
            differs, frames = self._log.replay(self.simulator)
        except (EnvError, InputError) as error:
            differs, cause = np.ones(self.num_envs, bool), f"failed when played again ({str(error).rstrip('.')})"
        else:
            cause = "went otherwise when played again: the env has state or randomness that its seed does not decide"
            if state["sums"] is not None:
                differs |= self._log.differs_from(state)
            elif self.rules.frame_filter is None:  # with no checksum, the last frames are what there is to compare
                differs |= (frames != saved.frames[-1]).reshape(self.num_envs, -1).any(axis=1)
        if not differs.any():
            return None
        cut = differs & (self._lengths > 0)
        self._restart(np.flatnonzero(differs), reseed=True)
        return Mismatch(f"{differs.sum()} of {self.num_envs} games start anew, since they {cause}", cut, saved)

    def _checked(self, actions: np.ndarray) -> np.ndarray:
        """Returns a copy of `actions` that the simulator can take. The native one hangs on one out of range."""
        if self.spec.continuous:
            if not np.isfinite(actions).all():
                raise FloatingPointError("an action is not finite")
            return np.clip(actions, self.spec.action_low, self.spec.action_high).astype(np.float32)
        if actions.shape != (self.num_envs,) or actions.min() < 0 or actions.max() >= self.spec.num_actions:
            raise ValueError(f"expected {self.num_envs} actions from 0 to {self.spec.num_actions - 1}, got {actions}")
        return actions.astype(np.int32)

    def _restart(self, envs: np.ndarray, reseed: bool = False) -> None:
        is_due = reseed | (self._log.lengths >= self.rules.reseed_after_steps)
        seeds = {env: int(self._random.integers(2**31 - 1)) if is_due[env] else None for env in envs.tolist()}
        outcome = self.simulator.reset(seeds)
        self._log.restart(seeds, outcome)
        masks = None if outcome.mask is None else outcome.mask[envs]
        self.observation = self.observation.restarted(envs, self._filtered(outcome.frames[envs]), masks)
        self.scores[envs] = self._lengths[envs] = self._idle_steps[envs] = 0
        self._lives[envs] = outcome.lives[envs]
        self._random_steps_left[envs] = self._random.integers(self.rules.random_start_steps + 1, size=len(envs))
        self._must_fire[envs] = self.rules.fire_steps

    def _shaped(self, rewards: np.ndarray) -> np.ndarray:
        """Returns the [env] rewards as the learner sees them: raw, clipped, or as roots in units of the smallest."""
        if self.rules.clip_rewards:
            return np.clip(rewards, -1, 1)
        if not self.rules.root_rewards or not rewards.any():
            return rewards
        sizes = np.abs(rewards)
        self._reward_unit = np.minimum(self._reward_unit, sizes[sizes > 0].min())
        return np.asarray(np.sign(rewards) * np.sqrt(sizes / self._reward_unit))

    def _filtered(self, frames: np.ndarray) -> np.ndarray:
        if self.rules.frame_filter is None:
            return frames
        return np.stack([self.rules.frame_filter(frame, self._random) for frame in frames])
