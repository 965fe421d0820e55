"""SOAP (Vyas et al. 2024): Adam along the principal axes of each kernel's gradients.

Adam scales each weight alone, so a faint feature, such as a ball, is learned slowly if a strong one moves the same
weights. Here a faint direction of a layer's inputs or outputs gets as long a step as a strong one.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from agents.experience import Tensor

MOST_AXES = 1024  # the cost grows with the cube of a side, so a longer one keeps its own axes
_RIDGE = 1e-6  # of the largest variance: a little above float32's rounding


def _rotated(matrix: Tensor, bases: dict[int, Tensor], back: bool = False) -> Tensor:
    """Returns `matrix` in the coordinates of `bases`, or with `back`, out of them again.

    `bases` holds a matrix of column vectors for side 0, side 1, both or neither.
    """
    if 0 in bases:
        matrix = ops.matmul(bases[0] if back else ops.transpose(bases[0]), matrix)
    if 1 in bases:
        matrix = ops.matmul(matrix, ops.transpose(bases[1]) if back else bases[1])
    return matrix


class Soap(keras.Optimizer):
    """The SOAP optimizer. A variable counts as a `[fan-in, fan-out]` matrix, and vectors get plain Adam."""

    def __init__(
        self,
        learning_rate: float = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.99,
        epsilon: float = 1e-8,
        covariance_decay: float = 0.97,
        covariance_period: int = 2,
        basis_period: int = 32,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        periods_are_valid = all(isinstance(n, int) and n > 0 for n in (covariance_period, basis_period))
        if not (0 <= covariance_decay < 1 and periods_are_valid):
            raise ValueError("the periods count updates, from 1 up, and covariance_decay lies in [0, 1)")
        self.beta_1, self.beta_2 = beta_1, beta_2
        self.epsilon = epsilon
        self.covariance_decay = covariance_decay
        self.covariance_period, self.basis_period = covariance_period, basis_period

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self._moments, self._covariances, self._bases = [], [], []
        for variable in variables:
            shape = (math.prod(variable.shape[:-1]), math.prod(variable.shape[-1:]))
            sides = {side: (n, n) for side, n in enumerate(shape) if len(variable.shape) > 1 and 1 < n <= MOST_AXES}
            self._moments.append([self.add_variable(shape), self.add_variable(shape)])
            self._covariances.append({side: self.add_variable(square) for side, square in sides.items()})
            self._bases.append({side: self.add_variable(square, "identity") for side, square in sides.items()})

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        moments, covariances, bases = self._moments[index], self._covariances[index], self._bases[index]
        gradient = ops.reshape(gradient, moments[0].shape)
        count = ops.cast(self.iterations + 1, "float32")

        rotated = _rotated(gradient, bases)
        first = self.beta_1 * moments[0] + (1 - self.beta_1) * rotated
        second = self.beta_2 * moments[1] + (1 - self.beta_2) * ops.square(rotated)
        denominator = ops.sqrt(second / (1 - self.beta_2**count)) + self.epsilon
        step = _rotated(first / denominator, bases, back=True) * (learning_rate / (1 - self.beta_1**count))
        self.assign_sub(variable, ops.reshape(step, variable.shape))

        if bases:
            values = keras.tree.map_structure(ops.convert_to_tensor, (covariances, bases))
            new_covariances = self._every(self.covariance_period, self._with_gradient, values[0], gradient)
            first, second, new_bases = self._every(
                self.basis_period, _with_new_bases, (first, second, values[1]), new_covariances
            )
            keras.tree.map_structure(self.assign, (covariances, bases), (new_covariances, new_bases))
        keras.tree.map_structure(self.assign, moments, [first, second])

    def _every(self, period: int, change: Any, state: Any, argument: Any) -> Any:
        """Returns `change(state, argument)` on every `period`-th update, and otherwise `state`."""
        return ops.cond(self.iterations % period == 0, lambda: change(state, argument), lambda: state)

    def _with_gradient(self, covariances: dict[int, Tensor], gradient: Tensor) -> dict[int, Tensor]:
        """Returns the decayed covariances of each side, with this gradient's added."""
        rows = {0: gradient, 1: ops.transpose(gradient)}
        return {
            side: self.covariance_decay * old + ops.matmul(rows[side], ops.transpose(rows[side]))
            for side, old in covariances.items()
        }


def _orthogonal_iteration(basis: Tensor, covariance: Tensor) -> Tensor:
    """Returns `basis` after one step of orthogonal iteration toward the eigenvectors of `covariance`.

    A dead unit's column would underflow in QR, whose result is then not orthogonal. The ridge prevents that, and moves
    no eigenvector.
    """
    scaled = covariance / (ops.max(covariance) + 1e-30)
    return ops.qr(ops.matmul(scaled, basis) + _RIDGE * basis)[0]


def _with_new_bases(state: tuple[Tensor, Tensor, dict[int, Tensor]], covariances: dict[int, Tensor]) -> Any:
    """Returns the (first moment, second moment, bases) with the bases updated, and the moments rotated to match."""
    first, second, bases = state
    new = {side: _orthogonal_iteration(basis, covariances[side]) for side, basis in bases.items()}
    rotations = {side: ops.matmul(ops.transpose(basis), new[side]) for side, basis in bases.items()}
    return (
        _rotated(first, rotations),
        _rotated(second, {side: ops.square(rotation) for side, rotation in rotations.items()}),
        new,
    )
