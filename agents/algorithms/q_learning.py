"""Deep Q-learning. The head and the target rule make it DQN, Double DQN, QR-DQN, C51, Rainbow or Munchausen."""

import functools
from typing import ClassVar

import keras
import numpy as np
from keras import ops

from agents.base import Agent, Assessment, Blueprint
from agents.clock import QLearning, Resets
from agents.experience import Decision, Lesson, Loss, Tensor
from agents.memory.replay import Batch
from agents.networks.augmentation import Augmentation, augmented
from agents.networks.builder import Builder, q_network
from agents.networks.noisy import noise_on
from agents.parts.exploration import Exploration, HeldActions
from agents.parts.heads import Head
from agents.parts.losses import select
from agents.parts.resets import Resetter
from agents.parts.target_networks import TargetNetworks
from agents.parts.targets import Target, reusing_pass
from agents.recurrence import RecurrentState, compile_step
from envs.protocol import Observation
from envs.settings import Settings


class QActor(Agent):
    """Acts on Q-values. How they are learned is left to a subclass."""

    uses: ClassVar[tuple[type[Settings], ...]] = (*Agent.uses, QLearning, Exploration)
    output_kind = "q_values"

    def __init__(self, blueprint: Blueprint) -> None:
        self.head = blueprint.config[Head]
        super().__init__(blueprint)
        self.discount = self.config[QLearning].final_discount
        self.exploration = self.config[Exploration]
        self.recurrent_state = RecurrentState(self.progress_entries)
        self._held_actions = HeldActions(self.progress_entries)
        self._compile_acting()

    def _compile_acting(self) -> None:
        self._noiseless_step = compile_step(self, self._noiseless_q)
        self.acting_step = compile_step(self, self._noisy_q) if self.builder.settings.noisy else self._noiseless_step

    def build_network(self, builder: Builder) -> keras.Model:
        return q_network(builder, self.head.width)

    def policy_outputs(self, outputs: Tensor) -> Tensor:
        return self.head.q_values(outputs)

    def act(self, observation: Observation, step: int) -> Decision:
        q_values, _ = self.acting_step(observation.array, None)
        return Decision(self.explore(q_values, observation.mask, step))

    def explore(self, q_values: np.ndarray, mask: np.ndarray | None, step: int) -> np.ndarray:
        """Returns `[env]` actions for `[env, action]` Q-values, with the exploration that is scheduled for `step`."""
        level = self.at(self.exploration.schedule, step)
        return self.exploration.choose(q_values, mask, level, self.random, self._held_actions)

    def end_episodes(self, episode_over: np.ndarray, terminated: np.ndarray) -> None:
        self.recurrent_state.clear(episode_over)

    def assess(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        return self.assess_with_state(observation, None)[:2]

    def assess_with_state(self, observation: Observation, state: np.ndarray | None) -> Assessment:
        q_values, state = self._noiseless_step(observation.array, state)
        return q_values, best_values(q_values, observation.mask), state

    def scheduled(self, step: int) -> dict[str, float]:
        return {**super().scheduled(step), "exploration": self.at(self.exploration.schedule, step)}

    def _noiseless_q(self, observations: Tensor) -> Tensor:
        return self.policy_outputs(self.acting_network(observations))

    def _noisy_q(self, observations: Tensor) -> Tensor:
        with noise_on(self.acting_network):
            return self.policy_outputs(self.acting_network(observations))


class QAgent(QActor):
    """Learns from replay, towards a target network (Mnih et al. 2015)."""

    uses = (*QActor.uses, Augmentation, Resets)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.target_network = self.build_network(self.builder)
        self.variables["target"] = self.target_network.variables
        self.targets = TargetNetworks(
            self.config[QLearning], self.progress_entries, (self.network, self.target_network)
        )
        self.resetter = Resetter(self.model_registry, self.builder, self.clock, blueprint.seed, self.progress_entries)
        if self.config[QLearning].average_acts:
            self.acting_network = self.target_network
            self._compile_acting()
        self.add_parts()
        trained = self.model_registry.trainable_variables()
        self.update = self.compile_update(self._loss_with_noise, trained, after=self.targets.blend)

    def add_parts(self) -> None:
        """Makes any further models. A subclass calls `add_part` here for each one that its loss trains."""

    def passes_per_sample(self) -> float:
        return 3 + (self.config.get(Target) or Target()).passes

    def learn(self, batch: Batch, step: int) -> Lesson:
        if self.resetter.reset_if_due(step):
            self.targets.copy()
        self.targets.copy_if_due(step)
        augmentation = self.config.get(Augmentation)
        if augmentation and augmentation.fades:
            return self.update(batch, self.learning_rate(step), shift_share=self.at(augmentation.shift_share, step))
        return self.update(batch, self.learning_rate(step))

    def loss(self, batch: Batch) -> Loss:
        online_outputs = functools.cache(lambda: self.network(batch.observations, training=True))
        online = reusing_pass(batch, online_outputs, self.network)
        rewards, following = self.config[Target](batch, self.head, online, self.target_network)
        taken = select(online_outputs(), batch.actions)
        return self.head.loss(taken, ops.stop_gradient(rewards), batch.discounts, ops.stop_gradient(following))

    def _loss_with_noise(self, batch: Batch, shift_share: Tensor | None = None) -> Loss:
        """Returns `loss` with noisy layers and augmentation switched on, where the settings ask for them."""
        models = self.model_registry.models()
        with noise_on(self.network, self.target_network), augmented(*models, shift_share=shift_share):
            return self.loss(batch)


def best_values(q_values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Returns the `[batch]` highest Q-values among the allowed actions."""
    return q_values.max(axis=-1, initial=-np.inf, where=True if mask is None else mask)
