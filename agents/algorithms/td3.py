"""Twin delayed DDPG (Fujimoto et al. 2018)."""

import keras
import numpy as np
from keras import ops

from agents.algorithms.ddpg import actor_network
from agents.algorithms.twin_critics import TwinCriticsAgent
from agents.experience import Decision, Loss, Tensor
from agents.networks.builder import Builder
from agents.parts.distributions import to_action_range
from agents.schedules import Schedule
from envs.protocol import Observation
from envs.settings import Settings, setting


class TD3(Settings):
    """TD3's noise, in units of half the action range."""

    acting_noise: Schedule = setting(0.1, "standard deviation of the exploration noise", low=0)
    target_noise: float = setting(0.2, "standard deviation of the noise on the target's actions", low=0)
    target_noise_limit: float = setting(0.5, "size at which the noise on the target's actions is clipped", low=0)


class TD3Agent(TwinCriticsAgent):
    uses = (*TwinCriticsAgent.uses, TD3)

    def build_network(self, builder: Builder) -> keras.Model:
        return actor_network(builder)

    def add_parts(self) -> list[tuple[keras.Model, keras.Model]]:
        self.target_network = self.build_network(self.builder)
        self.seeds = self.blueprint.seed_generator()
        self.variables["seeds"] = [self.seeds.state]
        return [(self.network, self.target_network)]

    def act(self, observation: Observation, step: int) -> Decision:
        actions = self.forward(observation.array)
        noise = self.at(self.config[TD3].acting_noise, step) * self.random.standard_normal(actions.shape)
        return Decision(to_action_range(np.clip(actions + noise, -1, 1), self.spec))

    def next_values(self, next_observations: Tensor) -> Tensor:
        settings = self.config[TD3]
        actions = self.target_network(next_observations)
        noise = keras.random.normal(ops.shape(actions), stddev=settings.target_noise, seed=self.seeds)
        noise = ops.clip(noise, -settings.target_noise_limit, settings.target_noise_limit)
        return self.lower_value(next_observations, ops.clip(actions + noise, -1, 1), of_targets=True)

    def actor_loss(self, observations: Tensor) -> Loss:
        return Loss(-self.critic([observations, self.network(observations, training=True)]))
