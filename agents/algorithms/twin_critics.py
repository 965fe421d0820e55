"""What SAC and TD3 share: two critics, of which the lower counts, and an actor that learns in an update of its own."""

import keras
import numpy as np
from keras import ops

from agents.algorithms.ddpg import DDPGAgent, critic_network
from agents.base import Agent, Blueprint
from agents.clock import QLearning
from agents.experience import Lesson, Loss, Tensor
from agents.memory.replay import Batch
from agents.parts.distributions import to_action_range, to_unit_range
from agents.parts.losses import td_metrics
from agents.parts.target_networks import TargetNetworks
from agents.progress import Entry
from agents.schedules import Schedule
from envs.protocol import Observation
from envs.settings import Settings, setting


class TwinCritics(Settings):
    critic_learning_rate: Schedule | None = setting(
        None, "step size of the critics; None: the actor's, Optimizer.learning_rate", low=0
    )
    actor_period_updates: int = setting(
        1, "updates of the critics for each update of the actor and the targets", low=1, high=100
    )


class TwinCriticsAgent(Agent):
    """An actor and two critics, which work with actions in [-1, 1], not in the env's range.

    A subclass defines `build_network`, `act`, `next_values` and `actor_loss`.
    """

    uses = (*Agent.uses, QLearning, TwinCritics)
    ignores = (*DDPGAgent.ignores, "QLearning.act_with_average")
    action_spaces = ("continuous",)
    output_kind = "actions"

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.discount = self.config[QLearning].final_discount
        self.critic, self.twin = (self.add_part(name, critic_network) for name in ("critic", "twin"))
        self.target_critic, self.target_twin = critic_network(self.builder), critic_network(self.builder)
        pairs = [(self.critic, self.target_critic), (self.twin, self.target_twin), *self.add_parts()]
        self.variables["target"] = [variable for _, target in pairs for variable in target.variables]
        self.targets = TargetNetworks(self.config[QLearning], self.progress_entries, *pairs)
        self._critic_updates: Entry[int | None] = self.progress_entries.declare("updates", None)
        self.forward = self.compile_forward(self.network)
        self._assess = self.compile_forward(self._actions_and_values)
        critics = self.critic.trainable_variables + self.twin.trainable_variables
        self.update = self.compile_update(self.loss, critics)
        self.actor_update = self.compile_update(
            self.actor_loss, self.actor_variables(), "actor_optimizer", self.targets.blend
        )

    def add_parts(self) -> list[tuple[keras.Model, keras.Model]]:
        """Makes whatever else the agent needs. Returns any further (online, target) pairs."""
        return []

    def actor_variables(self) -> list[keras.Variable]:
        return list(self.network.trainable_variables)

    def unit_actions(self, outputs: Tensor) -> Tensor:
        """Maps the actor's outputs to `[batch, component]` actions in [-1, 1], with no noise."""
        return outputs

    def next_values(self, next_observations: Tensor) -> Tensor:
        """Returns the `[batch]` values that the critics bootstrap from."""
        raise NotImplementedError

    def actor_loss(self, observations: Tensor) -> Loss:
        raise NotImplementedError

    def lower_value(self, observations: Tensor, actions: Tensor, of_targets: bool = False) -> Tensor:
        """Returns the `[batch]` lower Q-values of the two critics, or of their target networks."""
        critics = (self.target_critic, self.target_twin) if of_targets else (self.critic, self.twin)
        return ops.minimum(*(critic([observations, actions]) for critic in critics))

    def policy_outputs(self, outputs: Tensor) -> Tensor:
        return to_action_range(self.unit_actions(outputs), self.spec)

    def assess(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        return self._assess(observation.array)

    def scheduled(self, step: int) -> dict[str, float]:
        rate = self.config[TwinCritics].critic_learning_rate
        return {
            **super().scheduled(step),
            "critic_learning_rate": self.at(rate, step) if rate else self.learning_rate(step),
        }

    def passes_per_sample(self) -> float:
        return 3 + 2.3 / self.config[TwinCritics].actor_period_updates  # `assess` passes an actor and two critics

    def learn(self, batch: Batch, step: int) -> Lesson:
        """Updates the critics on every batch, and then the actor on one batch in each `actor_period_updates`."""
        self.targets.copy_if_due(step)
        lesson = self.update(batch, self.scheduled(step)["critic_learning_rate"])
        done = self._critic_updates.value or 0
        self._critic_updates.value = done + lesson.updates
        actor_rows = np.flatnonzero(
            (done + np.arange(lesson.updates)) % self.config[TwinCritics].actor_period_updates == 0
        )
        if not len(actor_rows):
            return lesson
        metrics = dict(self.actor_update(batch.observations[actor_rows], self.learning_rate(step)).metrics)
        metrics |= {f"actor_{name}": metrics.pop(name) for name in ("loss", "gradient_norm")}
        return lesson._replace(metrics=lesson.metrics | metrics)

    def loss(self, batch: Batch) -> Loss:
        targets = ops.stop_gradient(batch.rewards + batch.discounts * self.next_values(batch.next_observations))
        inputs = [batch.observations, to_unit_range(batch.actions, self.spec)]
        errors = [targets - critic(inputs, training=True) for critic in (self.critic, self.twin)]
        return Loss(0.5 * (ops.square(errors[0]) + ops.square(errors[1])), errors[0], td_metrics(errors[0]))

    def _actions_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        actions = self.unit_actions(self.network(observations))
        return to_action_range(actions, self.spec), self.lower_value(observations, actions)
