"""An LSTM or GRU after the torso. A network still maps rows of observations to rows of outputs.

Inside `remembering`, those rows are whole sequences, one after another. Outside, each begins with a blank memory.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from agents.experience import Tensor
from agents.networks.nesting import leaves

Scan = Callable[[Callable[..., Tensor], Tensor, Any], Tensor]  # a backend's loop over time
GATES = {"lstm": 4, "gru": 3}
_MOST_UNROLLED_STEPS = 32  # a loop runs slower, and compiles sooner


def state_size(kind: str, units: int) -> int:
    """A state starts with the cell's output. An LSTM's goes on with its own memory."""
    return units * (2 if kind == "lstm" else 1)


def next_state(kind: str, from_input: Tensor, state: Tensor, from_output: Callable[[Tensor], Tensor]) -> Tensor:
    """One step. The input and the last output each give a term for every gate."""
    if kind == "gru":  # Cho et al. 2014, with the reset after the product
        given, own = ops.split(from_input, 3, axis=1), ops.split(from_output(state), 3, axis=1)
        keep, reset = ops.sigmoid(given[0] + own[0]), ops.sigmoid(given[1] + own[1])
        return keep * state + (1 - keep) * ops.tanh(given[2] + reset * own[2])
    output, cell = ops.split(state, 2, axis=1)
    write, keep, value, show = ops.split(from_input + from_output(output), 4, axis=1)
    cell = ops.sigmoid(keep) * cell + ops.sigmoid(write) * ops.tanh(value)
    return ops.concatenate([ops.sigmoid(show) * ops.tanh(cell), cell], axis=1)


def first_biases(kind: str, units: int) -> Callable[..., Tensor]:
    """At first each unit keeps its memory for a span of its own, up to 50 steps (after Tallec and Ollivier 2018)."""
    spans, zeros = np.log(np.linspace(1, 50, units)), np.zeros(units)
    biases = np.concatenate([-spans, spans, zeros, zeros] if kind == "lstm" else [spans, zeros, zeros])
    return lambda shape, dtype=None: ops.convert_to_tensor(biases, dtype)


def cleared(state: np.ndarray | None, game_over: np.ndarray) -> np.ndarray | None:
    return None if state is None else np.where(game_over[:, None], np.float32(0), state)


@dataclasses.dataclass
class Sequences:
    state: Tensor  # [sequence, state], before their first steps
    starts: Tensor | None = None  # [sequence * time], True where a game begins and the state is cleared
    last_state: Tensor | None = None  # after a pass


class Recurrent(keras.Layer):
    """From each row's terms for the gates to its output."""

    def __init__(self, kind: str, units: int, scan: Scan | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.kind, self.units, self._scan = kind, units, scan
        self.sequences: Sequences | None = None

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight((self.units, input_shape[-1]), "orthogonal", name="kernel")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], self.units)

    def call(self, terms: Tensor) -> Tensor:
        size, kernel = state_size(self.kind, self.units), ops.convert_to_tensor(self.kernel)
        sequences = self.sequences or Sequences(ops.zeros_like(terms[:, :size]))

        def step(state: Tensor, now: tuple[Tensor, ...]) -> Tensor:
            return next_state(self.kind, now[0], state * now[1] if now[1:] else state, lambda h: ops.matmul(h, kernel))

        count = sequences.state.shape[0]
        if count == terms.shape[0]:  # one step each, as in acting, where the count may be unknown
            sequences.last_state = step(sequences.state, (terms,))
            return sequences.last_state[:, : self.units]
        kept = [] if sequences.starts is None else [1 - ops.cast(sequences.starts, "float32")[:, None]]
        by_time = tuple(ops.transpose(ops.reshape(x, (count, -1, x.shape[1])), (1, 0, 2)) for x in (terms, *kept))
        if self._scan and by_time[0].shape[0] > _MOST_UNROLLED_STEPS:
            states = self._scan(step, sequences.state, by_time)
            sequences.last_state = states[-1]
        else:
            each = [sequences.state]
            for now in zip(*map(ops.unstack, by_time), strict=True):
                each.append(step(each[-1], now))
            sequences.last_state, states = each[-1], ops.stack(each[1:])
        return ops.reshape(ops.transpose(states[..., : self.units], (1, 0, 2)), (-1, self.units))


@contextlib.contextmanager
def remembering(model: keras.Model, state: Tensor, starts: Tensor | None = None) -> Iterator[Sequences]:
    """For a model with no memory, nothing changes."""
    layers = [layer for layer in leaves(model) if isinstance(layer, Recurrent)]
    sequences = Sequences(state, starts)
    for layer in layers:
        layer.sequences = sequences
    try:
        yield sequences
    finally:
        for layer in layers:
            layer.sequences = None
