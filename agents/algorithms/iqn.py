"""Implicit quantile networks (Dabney et al. 2018). With Munchausen targets and more, it is BTR (Clark et al. 2025)."""

import dataclasses
import functools

import keras
import numpy as np
from keras import layers, ops

from agents.algorithms.q_learning import QAgent
from agents.experience import Loss, Tensor
from agents.memory.replay import Batch
from agents.networks.builder import Builder, dueling
from agents.parts.heads import Head, quantile_midpoints
from agents.parts.losses import pairwise_errors, quantile_loss, select, td_metrics
from agents.parts.targets import Outputs, Target, reusing_pass
from envs.settings import setting

_QUANTILES = "quantiles"


class IQN(Head):
    fractions: int = setting(
        64, "number of random quantile fractions at which each sample is learned", low=1, high=1024
    )
    target_fractions: int = setting(64, "number of random quantile fractions in each sample's target", low=1, high=1024)
    acting_fractions: int = setting(32, "number of evenly spaced quantiles whose mean is the Q-value", low=1, high=1024)
    cosines: int = setting(64, "number of cosine features that embed a quantile fraction", low=1, high=1024)
    kappa: float = setting(1.0, "error past which the loss is linear", low=1e-9)

    @property
    def width(self) -> int:
        return self.acting_fractions

    def loss_at(self, fractions: Tensor, taken: Tensor, targets: Tensor) -> Loss:
        """Returns the loss of the `[batch, fraction]` quantiles `taken`, at `fractions`, against `[batch, target]`."""
        errors = pairwise_errors(taken, targets)
        losses = quantile_loss(errors, fractions, self.kappa, divisor=self.kappa)
        priorities = ops.sum(ops.mean(ops.abs(errors), axis=2), axis=1)
        return Loss(losses, priorities, td_metrics(ops.mean(targets, axis=1) - ops.mean(taken, axis=1)))


class IQNAgent(QAgent):
    """The network maps a state and any fraction between 0 and 1 to that quantile of each action's return."""

    ignores = ("Network.shared_bias",)
    head: IQN

    def build_network(self, builder: Builder) -> keras.Model:
        inputs, features = builder.features()
        builder.refuse_features_per_action(keras.Model(inputs, features), "IQN")
        fractions = ops.zeros_like(features[:, :1], dtype="float32") + quantile_midpoints(self.head.width)
        quantiles = self.build_quantiles(dataclasses.replace(builder, noise_per_sample=True), features.shape[1])
        return keras.Model(inputs, quantiles([features, fractions]))

    def build_quantiles(self, builder: Builder, size: int) -> keras.Model:
        """Returns a model from features and `[batch, fraction]` fractions to `[batch, action, fraction]` quantiles."""
        features = keras.Input((size,), dtype="float32")
        fractions = keras.Input((None,))
        cosines = ops.cos(ops.expand_dims(fractions, -1) * np.pi * np.arange(self.head.cosines, dtype=np.float32))
        x = ops.expand_dims(features, 1) * layers.Dense(size, "relu", name="fraction_embedding")(cosines)
        hidden = builder.hidden(x)
        outputs = builder.output(hidden, self.spec.num_actions, "advantages" if builder.settings.dueling else "q")
        if builder.settings.dueling:
            value = builder.output(builder.value_hidden(x, hidden), 1, "value")
            outputs = dueling(value, outputs, action_axis=-1)
        return keras.Model([features, fractions], ops.transpose(outputs, (0, 2, 1)), name=_QUANTILES)

    def add_parts(self) -> None:
        self.encoder = self.builder.encoder(self.network)
        self.target_encoder = self.builder.encoder(self.target_network)
        self.seeds = self.blueprint.seed_generator()
        self.variables["fraction_seeds"] = [self.seeds.state]

    def loss(self, batch: Batch) -> Loss:
        fractions = self.draw_fractions(batch, self.head.fractions)
        target_fractions = self.draw_fractions(batch, self.head.target_fractions)
        target = quantiles_at(target_fractions, self.target_encoder, self.target_network)
        online = quantiles_at(fractions, self.encoder, self.network, training=True)
        online_outputs = functools.cache(lambda: online(batch.observations))
        online_for_target = reusing_pass(batch, online_outputs, self.network)
        rewards, following = self.config[Target](batch, self.head, online_for_target, target)
        targets = ops.stop_gradient(rewards[:, None] + batch.discounts[:, None] * following)
        return self.head.loss_at(fractions, select(online_outputs(), batch.actions), targets)

    def draw_fractions(self, batch: Batch, count: int) -> Tensor:
        return keras.random.uniform((ops.shape(batch.actions)[0], count), seed=self.seeds)

    def passes_per_sample(self) -> float:
        return super().passes_per_sample() * max(1, self.head.fractions / self.head.acting_fractions)


def quantiles_at(fractions: Tensor, encoder: keras.Model, network: keras.Model, training: bool = False) -> Outputs:
    """Returns a function from observations to the network's `[batch, action, fraction]` quantiles at `fractions`."""
    quantiles = network.get_layer(_QUANTILES)
    return lambda observations: quantiles([encoder(observations, training=training), fractions], training=training)
