"""Noisy layers with factorised Gaussian noise (Fortunato et al. 2018)."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops

from agents.experience import Tensor
from agents.networks.nesting import layers_of_type


class NoisyDense(keras.layers.Dense):
    """A plain Dense, except inside `noise_on`. Each row draws its own noise, so envs explore independently."""

    def __init__(self, units: int, initial_std: float, per_sample: bool = False, **options: Any) -> None:
        super().__init__(units, **options)
        self.initial_std = initial_std
        self.noisy = False
        self.per_sample = per_sample  # one draw for all rows of a `[batch, row, feature]` input
        self.seeds = keras.random.SeedGenerator()

    def build(self, input_shape: tuple[int, ...]) -> None:
        bound = input_shape[-1] ** -0.5
        self.kernel_initializer = keras.initializers.RandomUniform(-bound, bound)
        self.bias_initializer = keras.initializers.RandomUniform(-bound, bound)
        super().build(input_shape)
        std = keras.initializers.Constant(self.initial_std * bound)
        self.kernel_std = self.add_weight(self.kernel.shape, std, name="kernel_std")
        self.bias_std = self.add_weight((self.units,), std, name="bias_std")

    def call(self, inputs: Tensor) -> Tensor:
        return self.with_noise(inputs, super().call(inputs), ops.matmul)

    def with_noise(self, inputs: Tensor, outputs: Tensor, matmul: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Returns the plain layer's `outputs` with noise added, if noise is on."""
        if not self.noisy:
            return outputs
        noise_terms = matmul(inputs * self._noise_like(inputs), self.kernel_std) + self.bias_std
        return outputs + noise_terms * self._noise_like(outputs)

    def _noise_like(self, tensor: Tensor) -> Tensor:
        shape = ops.shape(tensor[:, :1] if self.per_sample else tensor)
        noise = keras.random.normal(shape, dtype=self.compute_dtype, seed=self.seeds)
        return ops.sign(noise) * ops.sqrt(ops.abs(noise))


@contextlib.contextmanager
def noise_on(*models: keras.Model) -> Iterator[None]:
    """Turns noise on in these models. `training` does not decide that, since acting and targets use noise too."""
    layers = layers_of_type(models, NoisyDense)
    for layer in layers:
        layer.noisy = True
    try:
        yield
    finally:
        for layer in layers:
            layer.noisy = False
