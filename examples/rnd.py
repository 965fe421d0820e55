"""An exploration bonus by random network distillation (Burda et al. 2018), on Double DQN."""

import keras
import numpy as np
from keras import ops

import qcade


class RND(qcade.Settings):
    weight: float = qcade.setting(0.1, "of the bonus", low=0)


class RNDAgent(qcade.QAgent):
    """A predictor learns to copy a fixed random network. It errs most on states that are rare."""

    uses = (*qcade.QAgent.uses, RND)

    def add_parts(self) -> None:
        self.fixed, self.predictor = self.embedding(self.builder), self.add_part("predictor", self.embedding)
        self.variables["fixed"] = self.fixed.variables  # saved, and never trained
        self.bonus = self.compile_forward(self.novelty)

    def embedding(self, builder: qcade.Builder) -> keras.Model:
        inputs, features = builder.features()
        return keras.Model(inputs, keras.layers.Dense(32)(builder.hidden(features)))

    def novelty(self, observations: qcade.Tensor) -> qcade.Tensor:
        return ops.sum(ops.square(self.predictor(observations) - self.fixed(observations)), axis=1)

    def rewards(self, observation: qcade.Observation, transition: qcade.Transition, step: int) -> np.ndarray:
        return transition.rewards + self.config[RND].weight * self.bonus(transition.successor.array)

    def loss(self, batch: qcade.Batch) -> qcade.Loss:
        return super().loss(batch).plus("novelty", self.novelty(batch.next_observations))


recipe = qcade.Recipe("Double DQN with RND", RNDAgent, qcade.ReplayMemory, qcade.ScalarHead, qcade.DoubleTarget)
qcade.register_agent("rnd", recipe)
