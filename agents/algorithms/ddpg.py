"""Deep deterministic policy gradient (Lillicrap et al. 2016)."""

import keras
import numpy as np
from keras import layers, ops

from agents.base import Agent, Blueprint
from agents.clock import QLearning, Resets
from agents.experience import Decision, Lesson, Loss, Tensor
from agents.memory.replay import Batch
from agents.networks.augmentation import Augmentation, augmented
from agents.networks.builder import Builder
from agents.parts.distributions import to_action_range, to_unit_range
from agents.parts.exploration import OrnsteinUhlenbeck
from agents.parts.losses import td_metrics
from agents.parts.resets import Resetter
from agents.parts.target_networks import TargetNetworks
from agents.progress import Entry
from envs.protocol import Observation


def actor_network(builder: Builder) -> keras.Model:
    """Returns a model from observations to `[batch, component]` actions in [-1, 1]."""
    inputs, features = builder.features()
    outputs = builder.output(builder.hidden(features), builder.spec.num_actions, "actions", gain=0.01)
    return keras.Model(inputs, ops.tanh(outputs))


def critic_network(builder: Builder) -> keras.Model:
    """Returns a model from observations and actions in [-1, 1] to `[batch]` Q-values."""
    inputs, features = builder.features()
    actions = keras.Input((builder.spec.num_actions,))
    # Replay holds one value of a component whose bounds are equal. The actor must not exploit guesses about others.
    choices = actions * builder.spec.free_components
    hidden = builder.hidden(layers.Concatenate(dtype=builder.dtype)([features, choices]))
    return keras.Model([inputs, actions], builder.output(hidden, 1, "q")[:, 0])


class DDPGAgent(Agent):
    """A deterministic actor and one critic. Both work with actions in [-1, 1], not in the env's range."""

    uses = (*Agent.uses, QLearning, OrnsteinUhlenbeck, Augmentation, Resets)
    ignores = tuple(f"Network.{name}" for name in ("dueling", "separate_value", "shared_bias", "noisy", "noisy_std"))
    action_spaces = ("continuous",)
    output_kind = "actions"

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.discount = self.config[QLearning].final_discount
        self.critic = self.add_part("critic", critic_network)
        self.target_network = self.build_network(self.builder)
        self.target_critic = critic_network(self.builder)
        self.variables["target"] = self.target_network.variables + self.target_critic.variables
        pairs = (self.network, self.target_network), (self.critic, self.target_critic)
        self.targets = TargetNetworks(self.config[QLearning], self.progress_entries, *pairs)
        self.resetter = Resetter(self.model_registry, self.builder, self.clock, blueprint.seed, self.progress_entries)
        self._noise: Entry[np.ndarray | None] = self.progress_entries.declare("noise", None)  # [env, component]
        if self.config[QLearning].average_acts:
            self.acting_network = self.target_network
        self.unit_actions = self.compile_forward(self.acting_network)
        self._assess = self.compile_forward(self._actions_and_values)
        self.update = self.compile_update(
            self._augmented_loss,
            self.critic.trainable_variables + self.network.trainable_variables,
            after=self.targets.blend,
        )

    def build_network(self, builder: Builder) -> keras.Model:
        return actor_network(builder)

    def policy_outputs(self, outputs: Tensor) -> Tensor:
        return to_action_range(outputs, self.spec)

    def act(self, observation: Observation, step: int) -> Decision:
        actions = self.unit_actions(observation.array)
        process = self.config[OrnsteinUhlenbeck]
        noise = np.zeros(actions.shape) if self._noise.value is None else self._noise.value
        noise = process.advance(noise, self.at(process.sigma, step), self.random)
        self._noise.value = noise
        return Decision(to_action_range(actions + noise, self.spec))

    def assess(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        return self._assess(observation.array)

    def scheduled(self, step: int) -> dict[str, float]:
        return {**super().scheduled(step), "exploration": self.at(self.config[OrnsteinUhlenbeck].sigma, step)}

    def learn(self, batch: Batch, step: int) -> Lesson:
        if self.resetter.reset_if_due(step):
            self.targets.copy()
        self.targets.copy_if_due(step)
        return self.update(batch, self.learning_rate(step))

    def loss(self, batch: Batch) -> Loss:
        next_q = self.target_critic([batch.next_observations, self.target_network(batch.next_observations)])
        q = self.critic([batch.observations, to_unit_range(batch.actions, self.spec)], training=True)
        errors = ops.stop_gradient(batch.rewards + batch.discounts * next_q) - q
        # The actor climbs a critic whose weights are constants, so one update can train both.
        constants = [ops.stop_gradient(variable.value) for variable in self.critic.trainable_variables]
        others = [variable.value for variable in self.critic.non_trainable_variables]
        actions = self.network(batch.observations, training=True)
        actor_loss = -self.critic.stateless_call(constants, others, [batch.observations, actions])[0]
        critic_loss = ops.square(errors)
        metrics = {"critic_loss": critic_loss, "actor_loss": actor_loss} | td_metrics(errors)
        return Loss(critic_loss + actor_loss, errors, metrics)

    def _augmented_loss(self, batch: Batch) -> Loss:
        with augmented(*self.model_registry.models()):
            return self.loss(batch)

    def _actions_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        actions = self.acting_network(observations)
        return self.policy_outputs(actions), self.critic([observations, actions])
