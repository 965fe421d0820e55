"""An LSTM or GRU after the torso. A network still maps rows of observations to rows of outputs.

Inside `starting_from`, those rows are whole sequences, one after another. Outside, each row has a state of zeros.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from agents.experience import Tensor
from agents.networks.nesting import layers_of_type

Scan = Callable[[Callable[..., Tensor], Tensor, Any], Tensor]  # a backend's loop over time
GATES = {"lstm": 4, "gru": 3}
_MAX_UNROLLED_STEPS = 32  # a loop runs slower, and compiles sooner


def state_size(kind: str, units: int) -> int:
    """Returns the length of a recurrent state: the layer's output, and for an LSTM its cell state after that."""
    return units * (2 if kind == "lstm" else 1)


def next_state(kind: str, from_input: Tensor, state: Tensor, from_output: Callable[[Tensor], Tensor]) -> Tensor:
    """Returns the `[batch, state]` recurrent state one step later.

    `from_input` holds the input's `[batch, gate * unit]` terms for the gates. `from_output` maps the last output to its
    terms.
    """
    if kind == "gru":  # Cho et al. 2014, with the reset after the product
        input_terms = ops.split(from_input, 3, axis=1)
        state_terms = ops.split(from_output(state), 3, axis=1)
        update_gate = ops.sigmoid(input_terms[0] + state_terms[0])
        reset_gate = ops.sigmoid(input_terms[1] + state_terms[1])
        return update_gate * state + (1 - update_gate) * ops.tanh(input_terms[2] + reset_gate * state_terms[2])
    output, cell = ops.split(state, 2, axis=1)
    input_gate, forget_gate, candidate, output_gate = ops.split(from_input + from_output(output), 4, axis=1)
    cell = ops.sigmoid(forget_gate) * cell + ops.sigmoid(input_gate) * ops.tanh(candidate)
    return ops.concatenate([ops.sigmoid(output_gate) * ops.tanh(cell), cell], axis=1)


def initial_biases(kind: str, units: int) -> Callable[..., Tensor]:
    """Returns an initializer of the gates' biases (after Tallec and Ollivier 2018).

    With it, each unit starts out keeping its state for a time span of its own, from 1 to 50 steps.
    """
    spans = np.log(np.linspace(1, 50, units))
    zeros = np.zeros(units)
    biases = np.concatenate([-spans, spans, zeros, zeros] if kind == "lstm" else [spans, zeros, zeros])
    return lambda shape, dtype=None: ops.convert_to_tensor(biases, dtype)


def cleared(state: np.ndarray | None, episode_over: np.ndarray) -> np.ndarray | None:
    """Returns the `[env, state]` recurrent state with zeros in the envs whose episode is over."""
    return None if state is None else np.where(episode_over[:, None], np.float32(0), state)


@dataclasses.dataclass
class Sequences:
    """The recurrent states around one pass over a batch of sequences."""

    state: Tensor  # [sequence, state], before their first steps
    starts: Tensor | None = None  # [sequence * time], True where an episode begins and the state is cleared
    last_state: Tensor | None = None  # after a pass


class Recurrent(keras.Layer):
    """Maps each row's `[gate * unit]` input terms for the gates to its `[unit]` output."""

    def __init__(self, kind: str, units: int, scan: Scan | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.kind = kind
        self.units = units
        self._scan = scan
        self.sequences: Sequences | None = None

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight((self.units, input_shape[-1]), "orthogonal", name="kernel")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], self.units)

    def call(self, terms: Tensor) -> Tensor:
        kernel = ops.convert_to_tensor(self.kernel)
        sequences = self.sequences or Sequences(ops.zeros_like(terms[:, : state_size(self.kind, self.units)]))

        def step(state: Tensor, now: tuple[Tensor, ...]) -> Tensor:
            """`now` holds one time step's terms, and then, if episodes may begin, a factor that is 0 where one does."""
            if len(now) > 1:
                state = state * now[1]
            return next_state(self.kind, now[0], state, lambda output: ops.matmul(output, kernel))

        count = sequences.state.shape[0]
        if count == terms.shape[0]:  # one step each, as in acting, where the count may be unknown
            sequences.last_state = step(sequences.state, (terms,))
            return sequences.last_state[:, : self.units]
        columns = [terms]
        if sequences.starts is not None:
            columns.append(1 - ops.cast(sequences.starts, "float32")[:, None])
        by_time = tuple(ops.transpose(ops.reshape(x, (count, -1, x.shape[1])), (1, 0, 2)) for x in columns)
        if self._scan and by_time[0].shape[0] > _MAX_UNROLLED_STEPS:
            states = self._scan(step, sequences.state, by_time)
            sequences.last_state = states[-1]
        else:
            unrolled = [sequences.state]
            for now in zip(*map(ops.unstack, by_time), strict=True):
                unrolled.append(step(unrolled[-1], now))
            states = ops.stack(unrolled[1:])
            sequences.last_state = unrolled[-1]
        return ops.reshape(ops.transpose(states[..., : self.units], (1, 0, 2)), (-1, self.units))


@contextlib.contextmanager
def starting_from(model: keras.Model, state: Tensor, starts: Tensor | None = None) -> Iterator[Sequences]:
    """Makes `model` read its rows as sequences that begin at the `[sequence, state]` `state`, if it is recurrent."""
    layers = layers_of_type([model], Recurrent)
    sequences = Sequences(state, starts)
    for layer in layers:
        layer.sequences = sequences
    try:
        yield sequences
    finally:
        for layer in layers:
            layer.sequences = None
