"""The one loop that trains every single-process agent."""

from typing import Protocol, runtime_checkable

import numpy as np

from agents.base import Agent, learn_and_maintain
from agents.experience import Decision, Lesson, Memory
from agents.memory.cutting import cut_episodes
from agents.memory.device import DeviceFrames
from agents.memory.replay import ReplayMemory
from agents.memory.streams import Streams
from agents.normalization import Normalizer
from envs.env import Env
from envs.protocol import Episode, Observation, State, random_actions
from envs.settings import InputError
from runners.evaluation.play import Player
from runners.storage.checkpoints import Checkpoints


class Loop:
    def __init__(
        self,
        env: Env,
        agent: Agent,
        memory: Memory,
        warmup_steps: int = 0,
        expert: Player | None = None,
        device: DeviceFrames | None = None,
    ) -> None:
        self.env, self.agent, self.memory, self.device = env, agent, memory, device
        self.step = 0
        self._warmup_steps, self._expert = warmup_steps, expert
        self._random = np.random.default_rng([agent.blueprint.seed, *b"warm-up"])
        self._normalizer = Normalizer(agent, env.num_envs)
        self._action_counts = np.zeros(env.spec.num_actions, np.int64)  # since the last row of metrics

    def start(self) -> None:
        self.env.reset(self.agent.blueprint.seed, *b"train")

    def iterate(self) -> tuple[list[Episode], list[Lesson]]:
        """Steps every env once and makes the updates that are due. Returns the episodes that ended, and the lessons."""
        observation = self.env.observation
        shown = self.device.show(observation) if self.device else Observation(*observation)
        decision = self.agent.act(shown, self.step)
        if self.step < self._warmup_steps:
            decision = Decision(self._warmup_actions(shown), decision.extras)
        self.env.send(decision.actions)  # the emulator runs while the agent learns
        lessons = []
        for batch in self.memory.due_batches(self.step):
            lessons.append(learn_and_maintain(self.agent, self._normalizer.scaled(batch), self.step))
            self.memory.feedback(batch, lessons[-1])
        transition = self.env.receive()
        transition = transition._replace(rewards=self._checked(self.agent.rewards(observation, transition, self.step)))
        self.memory.add(observation, decision, transition)
        self.agent.end_episodes(transition.game_over, transition.terminated)
        self._normalizer.add(observation, transition, learned=bool(lessons))
        if not self.env.spec.continuous:
            self._action_counts += np.bincount(transition.actions, minlength=len(self._action_counts))
        self.step += self.env.num_envs
        return transition.episodes, lessons

    def take_metrics(self) -> dict[str, float]:
        """Returns the share of the most taken action since the last call, if actions are discrete."""
        counts = self._action_counts
        self._action_counts = np.zeros_like(counts)
        return {"top_action_share": float(counts.max() / counts.sum())} if counts.any() else {}

    def state(self) -> State:
        return {
            "step": self.step,
            "env": self.env.state(),
            "random": self._random.bit_generator.state,
            "normalizer": self._normalizer.state(),
            "action_counts": self._action_counts,
        }

    def restore(self, state: State) -> str | None:
        """Restores the step and the envs, after the memory. Returns why, if an episode could not be brought back."""
        self.step, self._random.bit_generator.state = state["step"], state["random"]
        self._normalizer.restore(state["normalizer"])
        self._action_counts[:] = state["action_counts"]
        mismatch = self.env.restore(state["env"])
        if mismatch is None:
            return None
        cut_episodes(self.memory, mismatch.cut, mismatch.observation)
        self.agent.end_episodes(mismatch.cut, mismatch.cut)
        self._normalizer.forget_episodes(mismatch.cut)
        return mismatch.reason

    def close(self) -> None:
        self.env.close()

    def _checked(self, rewards: np.ndarray) -> np.ndarray:
        """Returns the [env] rewards as float32. Refuses bad ones, since every later checkpoint would hold them."""
        rewards = np.asarray(rewards, np.float32).ravel()
        if len(rewards) != self.env.num_envs or not np.isfinite(rewards).all():
            raise InputError(
                f"At step {self.step:,}, {type(self.agent).__name__}.rewards gave {rewards}: expected a finite float32 "
                f"for each of the {self.env.num_envs} envs. No checkpoint holds this step."
            )
        return rewards

    def _warmup_actions(self, observation: Observation) -> np.ndarray:
        if self._expert is None:
            return random_actions(self.env.spec, observation, self._random)
        return self._expert.choose(self._expert.assess(observation)[0], observation.mask, self._random)


class Trainer(Protocol):
    """Gathers experience and learns from it: the single-process Loop, or Ape-X's Learner."""

    agent: Agent
    step: int

    @property
    def memory(self) -> Memory: ...

    def start(self) -> None: ...

    def iterate(self) -> tuple[list[Episode], list[Lesson]]:
        """Gathers some steps and learns. Afterwards no step or update is pending, so the state can be saved."""

    def take_metrics(self) -> dict[str, float]:
        """Returns its own metrics since the last call."""

    def state(self) -> State: ...

    def restore(self, state: State) -> str | None:
        """Takes the place of `start`. Returns why, if an episode could not be brought back."""

    def close(self) -> None: ...


@runtime_checkable
class Streamed(Protocol):
    """A memory whose rows are too many for its `state`. Checkpoints save them in chunks, each row once."""

    streams: Streams


def streams_of(memory: Memory) -> Streams | None:
    return memory.streams if isinstance(memory, Streamed) else None


def restore_trainer(trainer: Trainer, state: State, checkpoints: Checkpoints) -> str | None:
    """Restores the agent, the memory and the envs. Returns why, if an episode could not be brought back."""
    trainer.agent.restore(state["agent"])
    if state["memory"] is not None:
        trainer.memory.restore(state["memory"])
    streams = streams_of(trainer.memory)
    if streams:
        checkpoints.load_replay(state, streams)
    if state["lost_chunks"] and isinstance(trainer.memory, ReplayMemory):
        trainer.memory.adapt_to_lost_rows()
    return trainer.restore(state["loop"])
