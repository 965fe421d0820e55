"""REINFORCE (Williams 1992) with a learned value baseline and an entropy bonus, on rollouts."""

import functools
from typing import Any

import keras
import numpy as np
from keras import ops

from agents.base import Agent, Assessment, Blueprint
from agents.experience import Decision, Lesson, Loss, Tensor
from agents.memory.rollout import Block, Rollout, shuffled_epochs
from agents.networks.builder import Builder
from agents.networks.nesting import leaves
from agents.parts.distributions import Categorical, Gaussian, MultiCategorical, to_action_range
from agents.parts.returns import lambda_returns
from agents.recurrence import RecurrentState, compile_step, over_sequences
from agents.values import bootstrap_values
from envs.protocol import Observation
from envs.settings import Settings, setting


class PolicyGradient(Settings):
    discount: float = setting(0.99, "factor by which a reward counts less for each step of delay", low=0, high=1)
    trace_decay: float = setting(1.0, "GAE's lambda; 1 bootstraps only at the end of a rollout", low=0, high=1)
    entropy_weight: float = setting(0.01, "weight of the entropy bonus in the loss", low=0)
    value_weight: float = setting(0.5, "weight of the value's half squared error in the loss", low=0)
    normalize_advantages: bool = setting(
        False, "scale each minibatch's advantages to a mean of 0 and a standard deviation of 1"
    )


class PolicyGradientAgent(Agent):
    uses = (*Agent.uses, PolicyGradient)
    ignores = ("Network.dueling", "Network.shared_bias", "Network.noisy", "Network.noisy_std")
    action_spaces = ("discrete", "multi-discrete", "continuous")
    supports_recurrent = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.settings = self.config[PolicyGradient]
        self.discount = self.settings.discount
        self.distribution: Any = Gaussian(self.spec.free_components) if self.spec.continuous else Categorical
        if self.spec.action_parts:
            self.distribution = MultiCategorical(self.spec.action_parts)
        self.output_kind = "actions" if self.spec.continuous else "logits"
        self.recurrent_state = RecurrentState(self.progress_entries)
        self._step = compile_step(self, self._forward)
        self.update = self.compile_update(over_sequences(self.network, self.loss), self.network.trainable_variables)

    def build_network(self, builder: Builder) -> keras.Model:
        """Returns a model from observations to `[batch, action, width]` policy parameters and `[batch]` values."""
        inputs, features = builder.features()
        hidden = builder.hidden(features)
        parameters = builder.per_action(hidden, 1, "policy", gain=0.01)  # starts out nearly uniform
        value = builder.output(builder.value_features(features, hidden), 1, "state_value")[:, 0]
        if self.spec.action_kind == "continuous":
            log_std = builder.constant(parameters[:, 0], self.spec.num_actions, "log_std")
            parameters = ops.concatenate([parameters, ops.expand_dims(log_std, -1)], axis=-1)
        return keras.Model(inputs, [parameters, value])

    def policy_outputs(self, outputs: list[Tensor]) -> Tensor:
        logits_or_means = outputs[0][..., 0]
        if self.spec.action_parts:
            return self.distribution.probabilities(logits_or_means)
        if self.spec.continuous:
            return to_action_range(ops.clip(logits_or_means, -1, 1), self.spec)
        return logits_or_means

    def act(self, observation: Observation, step: int) -> Decision:
        (parameters, values, _), states = self.recurrent_state.advance(self._step, observation)
        draws, log_probabilities = self.distribution.sample(parameters, observation.mask, self.random)
        actions = to_action_range(draws, self.spec) if self.spec.action_kind == "continuous" else draws
        return Decision(actions, {"draws": draws, "log_probabilities": log_probabilities, "values": values, **states})

    def end_episodes(self, episode_over: np.ndarray, terminated: np.ndarray) -> None:
        self.recurrent_state.clear(episode_over)

    def assess(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        return self.assess_with_state(observation, None)[:2]

    def assess_with_state(self, observation: Observation, state: np.ndarray | None) -> Assessment:
        (_, values, outputs), state = self._step(observation.array, state)
        return outputs, values, state

    def learn(self, batch: Block, step: int) -> Lesson:
        values = batch.extras["values"]
        next_values = batch.next_values(values, functools.partial(bootstrap_values, self))
        returns = lambda_returns(
            batch.rewards, next_values, batch.terminated, batch.truncated, self.discount, self.settings.trace_decay
        )
        columns = {
            "observations": batch.observations,
            "masks": batch.masks,
            "draws": batch.extras["draws"],
            "log_probabilities": batch.extras["log_probabilities"],
            "chosen": (~batch.overridden).astype(np.float32),  # the policy gets no credit for what the env did
            "returns": returns,
            "advantages": returns - values,
        }
        epochs = shuffled_epochs(self.config[Rollout], columns, self.random, batch.extras.get("states"))
        lesson = self.update.epochs(epochs, **self.scheduled(step))
        if returns.var() > 0:
            lesson.metrics["explained_variance"] = 1 - (returns - values).var() / returns.var()
        return lesson

    def loss(self, batch: dict[str, Tensor], **scheduled: Tensor) -> Loss:
        parameters, values = self.outputs_for_learning(batch["observations"])
        log_probabilities, entropy = self.distribution.log_probability_and_entropy(
            parameters, batch["masks"], batch["draws"]
        )
        advantages = batch["advantages"]
        if self.settings.normalize_advantages:
            advantages = (advantages - ops.mean(advantages)) / (ops.std(advantages) + 1e-8)
        policy = self.policy_loss(log_probabilities, batch["log_probabilities"], advantages, **scheduled)
        value_loss = 0.5 * ops.square(batch["returns"] - values)
        total = batch["chosen"] * policy.per_sample + self.settings.value_weight * value_loss
        metrics = {"policy_loss": policy.per_sample, "value_loss": value_loss, "entropy": entropy, **policy.metrics}
        return Loss(total - self.settings.entropy_weight * entropy, metrics=metrics)

    def outputs_for_learning(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the policy's parameters and the values, for the loss.

        Dropout and a batch's statistics apply to the values alone. Otherwise the policy would differ from the one that
        acted, before any update.
        """
        differs_in_training = any(layer.trainable and layer.non_trainable_variables for layer in leaves(self.network))
        if not differs_in_training:
            return self.network(observations, training=True)
        return self.network(observations)[0], self.network(observations, training=True)[1]

    def policy_loss(
        self, log_probabilities: Tensor, old_log_probabilities: Tensor, advantages: Tensor, **scheduled: Tensor
    ) -> Loss:
        """Returns the policy's `[batch]` loss. `old_log_probabilities` are those of the policy that acted."""
        return Loss(-advantages * log_probabilities)

    def _forward(self, observations: Tensor) -> tuple[Tensor, ...]:
        outputs = self.network(observations)
        return *outputs, self.policy_outputs(outputs)
