"""Self-predictive representations (Schwarzer et al. 2021). With resets and a wide encoder, it is BBF (2023)."""

import functools

import keras
from keras import layers, ops

from agents.algorithms.q_learning import QAgent
from agents.experience import Loss, Tensor
from agents.memory.replay import Batch, Window, Windows
from agents.networks.builder import Builder, first_hidden_layers
from agents.parts.losses import select
from agents.parts.targets import Target, reusing_pass
from envs.settings import setting


class SPR(Windows):
    window_steps: int = setting(5, "how many steps ahead features are predicted", low=1, high=1000)
    weight: float = setting(5.0, "weight of the prediction loss, which is added to the Q loss", low=0)


class SPRAgent(QAgent):
    """Besides Q, the encoder learns features from which the target network's later ones can be predicted."""

    uses = (*QAgent.uses, SPR)

    def add_parts(self) -> None:
        self.builder.refuse_features_per_action(self.network, "SPR")
        self.encoder = self.builder.encoder(self.network)
        self.heads = self.builder.heads(self.network)
        self.target_encoder = self.builder.encoder(self.target_network)
        self.transition = self.add_part("transition", self.build_transition, is_encoder=True)
        self.predictor = self.add_part("predictor", self.build_predictor)

    def build_transition(self, builder: Builder) -> keras.Model:
        """Returns a model from features and a one-hot action to the next features.

        It has two convolutions if the features are a flattened map, and otherwise two dense layers.
        """
        features = keras.Input(self.encoder.output.shape[1:])
        action = keras.Input((self.spec.num_actions,))
        shape = self.builder.feature_map_shape(self.network)
        if shape:
            planes = ops.tile(action[:, None, None, :], (1, *shape[:2], 1))
            x = ops.concatenate([ops.reshape(features, (-1, *shape)), planes], axis=-1)
            for name in ("transition1", "transition2"):
                x = builder.convolution(shape[-1], 3, name, padding="same", activation="relu")(x)
        else:
            x = layers.Dense(max(64, features.shape[1]), "relu")(ops.concatenate([features, action], axis=-1))
            x = layers.Dense(features.shape[1])(x)
        return keras.Model([features, action], builder.rescale_features(layers.Flatten()(x)))

    def build_predictor(self, builder: Builder) -> keras.Model:
        units = sum(layer.units for layer in first_hidden_layers(self.network)) or self.encoder.output.shape[1]
        projections = keras.Input((units,))
        return keras.Model(projections, layers.Dense(units)(projections))

    def loss(self, batch: Batch) -> Loss:
        features = functools.cache(lambda: self.encoder(batch.observations, training=True))
        online_outputs = functools.cache(lambda: self.heads(features(), training=True))
        online = reusing_pass(batch, online_outputs, self.network)
        rewards, following = self.config[Target](batch, self.head, online, self.target_network)
        taken = select(online_outputs(), batch.actions)
        q_loss = self.head.loss(taken, ops.stop_gradient(rewards), batch.discounts, ops.stop_gradient(following))
        return q_loss.plus("spr_loss", self.prediction_loss(features(), batch.window), self.config[SPR].weight)

    def prediction_loss(self, features: Tensor, window: Window) -> Tensor:
        """Returns the `[batch]` squared distances between predicted and target features, as unit vectors.

        Each is a mean over the window, in which steps past an episode's end count 0.
        """
        steps = self.config[SPR].window_steps
        predicted = []
        for time in range(steps):
            features = self.transition([features, ops.one_hot(window.actions[:, time], self.spec.num_actions)])
            predicted.append(features)
        predictions = self.predictor(project(self.network, _merge_batch_and_time(ops.stack(predicted, axis=1))))
        targets = project(self.target_network, self.target_encoder(_merge_batch_and_time(window.next_observations)))
        distances = ops.sum(ops.square(_unit_vectors(predictions) - ops.stop_gradient(_unit_vectors(targets))), axis=-1)
        is_counted = ops.logical_and(window.valid, ops.logical_not(window.terminated))
        return ops.mean(ops.where(is_counted, ops.reshape(distances, (-1, steps)), 0.0), axis=1)

    def passes_per_sample(self) -> float:
        return super().passes_per_sample() + 2.5 * self.config[SPR].window_steps


def project(network: keras.Model, features: Tensor) -> Tensor:
    """Returns `[batch, unit]` projections of the features, through the first hidden layer of each stream of the head.

    The layers' noise and activations are left out.
    """
    features = ops.cast(features, "float32")
    projections = [ops.matmul(features, layer.kernel) + layer.bias for layer in first_hidden_layers(network)]
    return ops.concatenate(projections or [features], axis=-1)


def _merge_batch_and_time(windows: Tensor) -> Tensor:
    return ops.reshape(windows, (-1, *windows.shape[2:]))


def _unit_vectors(x: Tensor) -> Tensor:
    return x * ops.rsqrt(ops.sum(ops.square(x), axis=-1, keepdims=True) + 1e-12)
