"""R2D2 (Kapturowski et al. 2019): a recurrent Q-network that learns sequences from replay. Here it has one process."""

from typing import Any

import keras
import numpy as np
from keras import ops

from agents.algorithms.q_learning import QAgent
from agents.base import Blueprint
from agents.clock import QLearning
from agents.config import Config
from agents.experience import Decision, Loss, Tensor
from agents.memory.replay import Batch, Replay, ReplayMemory, Windows
from agents.networks.builder import Network
from agents.networks.recurrent import starting_from
from agents.parts.heads import Head
from agents.parts.losses import masked, select, td_metrics
from agents.progress import Entry
from agents.schedules import Schedule
from envs.protocol import Observation, Spec
from envs.settings import InputError, setting

_EPSILON = 1e-3  # keeps the rescaling invertible


class R2D2(Windows):
    window_steps: int = setting(120, "steps in a sequence, including its burn-in", low=1, high=1000)
    burn_in_steps: int = setting(
        40, "first steps of a sequence, which only bring its stored recurrent state up to date", low=0, high=999
    )
    period_steps: int = setting(40, "steps of an episode between the starts of sequences", low=1, high=1000)
    largest_error_share: float = setting(
        0.9, "weight of a sequence's largest error in its priority; the rest is its mean error", low=0, high=1
    )

    def validate(self) -> None:
        if self.burn_in_steps + self.period_steps > self.window_steps:
            raise InputError(
                "R2D2.burn_in_steps and R2D2.period_steps add up to more than R2D2.window_steps, so some steps would "
                "never be learned."
            )


class RescaledHead(Head):
    """Outputs about the square root of each Q-value, so that rewards need no clipping (Pohlen et al. 2018)."""

    def q_values(self, outputs: Tensor) -> Tensor:
        size = ops.abs(outputs[..., 0]) + 1 + _EPSILON
        root = 2 * size / (1 + ops.sqrt(1 + 4 * _EPSILON * size))  # this way round, float32 loses no digits
        return ops.sign(outputs[..., 0]) * (ops.square(root) - 1)

    def rescaled(self, values: Tensor) -> Tensor:
        """Maps values to the scale of the network's outputs. It is the inverse of `q_values`."""
        return ops.sign(values) * (ops.sqrt(ops.abs(values) + 1) - 1) + _EPSILON * values


class SequenceReplay(ReplayMemory):
    """A replay whose samples are windows that begin at the steps that the agent marked. It holds each frame once."""

    def may_start(self, index: np.ndarray) -> np.ndarray:
        return np.asarray(super().may_start(index) & self.streams.columns["extra_begins_sequence"][index])

    @staticmethod
    def size_bytes(config: Config, spec: Spec, num_envs: int) -> int:
        replay = config[Replay]
        settings = config[R2D2]
        if replay.demonstrations:
            raise InputError("Replay.demonstrations hold no recurrent states, so r2d2 cannot take them.")
        for name, value in (("Replay.n_step", replay.n_step), ("QLearning.discount", config[QLearning].discount)):
            if isinstance(value, Schedule):
                raise InputError(f"r2d2 takes one number as {name}, and no schedule.")
        reach = max(settings.window_steps, replay.longest_n_step)
        least = num_envs * (spec.history + reach + settings.period_steps + 2)
        if replay.capacity < least:
            raise InputError(
                f"Replay.capacity = {replay.capacity:,} is too small for these sequences: it takes {least:,}."
            )
        return ReplayMemory.size_bytes(config, spec, num_envs) + replay.capacity * (2 * config[Network].state_size + 2)


class R2D2Agent(QAgent):
    uses = (*QAgent.uses, R2D2)
    supports_recurrent = True
    head: RescaledHead

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        # The `[env]` steps since each env's episode, or life, began.
        self._ages: Entry[np.ndarray | None] = self.progress_entries.declare("ages", None)

    def act(self, observation: Observation, step: int) -> Decision:
        q_values, states = self.recurrent_state.advance(self.acting_step, observation)
        if self._ages.value is None:
            self._ages.value = np.zeros(len(q_values), np.int64)
        ages = self._ages.value
        extras = {"begins_sequence": ages % self.config[R2D2].period_steps == 0, "is_first": ages == 0}
        if states:
            extras["states"] = states["states"].astype(np.float16)
        return Decision(self.explore(q_values, observation.mask, step), extras)

    def end_episodes(self, episode_over: np.ndarray, terminated: np.ndarray) -> None:
        super().end_episodes(episode_over, terminated)
        if self._ages.value is not None:  # a lost life ends a window, so sequences start afresh after it
            self._ages.value = np.where(episode_over | terminated, 0, self._ages.value + 1)

    def passes_per_sample(self) -> float:
        return 4

    def loss(self, batch: Batch) -> Loss:
        settings = self.config[R2D2]
        window = batch.window
        online = self._unrolled(self.network, batch, training=True)
        target = self._unrolled(self.target_network, batch, training=False)
        choices = ops.argmax(masked(online[:, 1:, :, 0], batch.extras.get("window_masks")), axis=-1)
        following = _taken(self.head.q_values(target[:, 1:]), choices)
        returns = n_step_returns(window, following, self.discount, self.config[Replay].longest_n_step)
        # An episode's first sequence has the true state, and nothing else would teach its first steps.
        is_learned = ops.logical_or(
            np.arange(settings.window_steps) >= settings.burn_in_steps, batch.extras["is_first"][:, None]
        )
        counted = ops.cast(ops.logical_and(window.valid, is_learned), "float32")
        errors = counted * (
            ops.stop_gradient(self.head.rescaled(returns)) - _taken(online[:, :-1, :, 0], window.actions)
        )
        mean = ops.sum(ops.abs(errors), axis=1) / ops.maximum(ops.sum(counted, axis=1), 1)
        priorities = mean + settings.largest_error_share * (ops.max(ops.abs(errors), axis=1) - mean)
        losses = 0.5 * ops.sum(ops.square(errors), axis=1) / (settings.window_steps - settings.burn_in_steps)
        return Loss(losses, priorities, td_metrics(mean))

    def _unrolled(self, network: keras.Model, batch: Batch, training: bool) -> Tensor:
        """Returns `[batch, time, action, 1]` outputs, for the sample's observation and then each one of its window."""
        stacks = ops.concatenate([batch.observations[:, None], batch.window.next_observations], axis=1)
        state = ops.cast(batch.extras["states"], "float32") if self.state_size else None
        burn_in = self.config[R2D2].burn_in_steps
        segments = [stacks[:, :burn_in], stacks[:, burn_in:]] if burn_in else [stacks]
        outputs = []
        for segment in segments:
            with starting_from(network, state) as sequences:
                rows = network(ops.reshape(segment, (-1, *segment.shape[2:])), training=training)
            outputs.append(ops.reshape(rows, (*segment.shape[:2], *rows.shape[1:])))
            state = sequences.last_state
            if state is not None:
                state = ops.where(batch.extras["is_first"][:, None], state, ops.stop_gradient(state))
        return ops.concatenate(outputs, axis=1)


def n_step_returns(window: Any, following: Tensor, discount: float, n_step: int) -> Tensor:
    """Returns `[batch, time]` n-step returns, which are shorter where the window ends.

    `following` holds the `[batch, time]` values of the observations that the steps led to.
    """
    discounts = discount * (1 - ops.cast(window.terminated, "float32"))
    has_next_step = ops.roll(window.valid, -1, axis=1) & (np.arange(following.shape[1]) < following.shape[1] - 1)
    returns = window.rewards + discounts * following
    for _ in range(n_step - 1):
        returns = window.rewards + discounts * ops.where(has_next_step, ops.roll(returns, -1, axis=1), following)
    return returns


def _taken(values: Tensor, actions: Tensor) -> Tensor:
    """Picks the entries for `[batch, time]` actions from `[batch, time, action]` values."""
    return ops.reshape(select(ops.reshape(values, (-1, values.shape[2])), ops.reshape(actions, (-1,))), actions.shape)
