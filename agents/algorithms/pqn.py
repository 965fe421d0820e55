"""PQN (Gallici et al. 2025): Q(lambda) on rollouts, with no replay and no target network."""

import functools

from keras import ops

from agents.algorithms.q_learning import QActor, best_values
from agents.base import Blueprint
from agents.experience import Decision, Lesson, Loss, Tensor
from agents.memory.rollout import Block, Rollout, shuffled_epochs
from agents.networks.noisy import noise_on
from agents.parts.losses import select
from agents.parts.returns import lambda_returns
from agents.recurrence import over_sequences
from agents.values import bootstrap_values
from envs.protocol import Observation
from envs.settings import Settings, setting


class PQN(Settings):
    trace_decay: float = setting(0.65, "lambda of the Q(lambda) returns", low=0, high=1)


class PQNAgent(QActor):
    uses = (*QActor.uses, PQN)
    ignores = ("QLearning.target_period_steps", "QLearning.soft_target_rate", "QLearning.act_with_average")
    supports_recurrent = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.update = self.compile_update(over_sequences(self.network, self.loss), self.network.trainable_variables)

    def act(self, observation: Observation, step: int) -> Decision:
        q_values, states = self.recurrent_state.advance(self.acting_step, observation)
        actions = self.explore(q_values, observation.mask, step)
        return Decision(actions, {"values": best_values(q_values, observation.mask), **states})

    def learn(self, batch: Block, step: int) -> Lesson:
        next_values = batch.next_values(batch.extras["values"], functools.partial(bootstrap_values, self))
        discount = self.clock.discount(step, self.discount)
        returns = lambda_returns(
            batch.rewards, next_values, batch.terminated, batch.truncated, discount, self.config[PQN].trace_decay
        )
        columns = {"observations": batch.observations, "actions": batch.actions, "returns": returns}
        epochs = shuffled_epochs(self.config[Rollout], columns, self.random, batch.extras.get("states"))
        return self.update.epochs(epochs, self.learning_rate(step))

    def loss(self, batch: dict[str, Tensor]) -> Loss:
        with noise_on(self.network):
            taken = select(self.network(batch["observations"], training=True), batch["actions"])
        zeros = ops.zeros_like(taken)  # the return already holds the bootstrap
        return self.head.loss(taken, batch["returns"], zeros[:, 0], zeros)
