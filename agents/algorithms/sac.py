"""Soft actor-critic, with a tuned temperature (Haarnoja et al. 2018)."""

import math

import keras
import numpy as np
from keras import ops

from agents.algorithms.twin_critics import TwinCriticsAgent
from agents.experience import Decision, Loss, Tensor
from agents.networks.builder import Builder
from agents.parts.distributions import to_action_range
from envs.protocol import Observation
from envs.settings import Settings, setting

_LOG_STD_RANGE = (-20, 2)


class SAC(Settings):
    first_temperature: float = setting(1.0, "initial weight of the entropy bonus, which is then tuned", low=1e-9)
    target_entropy: float = setting(-1.0, "entropy per action component that the temperature is tuned to reach")


class SACAgent(TwinCriticsAgent):
    uses = (*TwinCriticsAgent.uses, SAC)

    def build_network(self, builder: Builder) -> keras.Model:
        """Returns a model from observations to a Gaussian's mean and log standard deviation. Draws go through tanh."""
        inputs, features = builder.features()
        hidden = builder.hidden(features)
        mean, log_std = (builder.output(hidden, self.spec.num_actions, name, 0.1) for name in ("actions", "log_std"))
        return keras.Model(inputs, [mean, ops.clip(log_std, *_LOG_STD_RANGE)])

    def add_parts(self) -> list[tuple[keras.Model, keras.Model]]:
        self.log_temperature = keras.Variable(np.float32(math.log(self.config[SAC].first_temperature)))
        self.seeds = self.blueprint.seed_generator()
        self.variables |= {"temperature": [self.log_temperature], "seeds": [self.seeds.state]}
        return []

    def actor_variables(self) -> list[keras.Variable]:
        return [*super().actor_variables(), self.log_temperature]

    def unit_actions(self, outputs: Tensor) -> Tensor:
        return ops.tanh(outputs[0])

    def act(self, observation: Observation, step: int) -> Decision:
        mean, log_std = self.forward(observation.array)
        draws = mean + np.exp(log_std) * self.random.standard_normal(mean.shape, np.float32)
        return Decision(to_action_range(np.tanh(draws), self.spec))

    def draw(self, observations: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """Returns `[batch, component]` actions drawn from the policy, and their `[batch]` log-densities."""
        mean, log_std = self.network(observations, training=training)
        noise = keras.random.normal(ops.shape(mean), seed=self.seeds)
        draws = mean + ops.exp(log_std) * noise
        log_slopes = 2 * (math.log(2) - draws - ops.softplus(-2 * draws))  # log tanh'(draws), which stays finite
        densities = -0.5 * ops.square(noise) - log_std - 0.5 * math.log(2 * math.pi) - log_slopes
        return ops.tanh(draws), ops.sum(densities * self.spec.free_components, axis=1)

    def next_values(self, next_observations: Tensor) -> Tensor:
        actions, log_densities = self.draw(next_observations)
        return self.lower_value(next_observations, actions, True) - ops.exp(self.log_temperature) * log_densities

    def actor_loss(self, observations: Tensor) -> Loss:
        actions, log_densities = self.draw(observations, training=True)
        temperature = ops.stop_gradient(ops.exp(self.log_temperature))
        target_entropy = self.config[SAC].target_entropy * float(self.spec.free_components.sum())
        excess_entropy = ops.stop_gradient(-log_densities - target_entropy)
        losses = (
            temperature * log_densities
            - self.lower_value(observations, actions)
            + self.log_temperature * excess_entropy
        )
        return Loss(losses, metrics={"temperature": temperature, "entropy": -log_densities})
