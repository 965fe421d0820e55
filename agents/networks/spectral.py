"""Spectral normalization (Miyato et al. 2018), which bounds how much a convolution can stretch its input."""

from keras import layers, ops

from agents.experience import Tensor

_SQUARINGS = 6  # as good as 64 rounds of power iteration


class SpectralConv2D(layers.Conv2D):
    """A convolution whose kernel is divided by its spectral norm. As in the paper, gradients flow through that norm.

    Keras's own wrapper overwrites the kernel instead.
    """

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return super().convolution_op(inputs, normalized(kernel))

    def plain_weights(self) -> list[Tensor]:
        return [normalized(self.kernel), self.bias]


def normalized(kernel: Tensor) -> Tensor:
    """Returns `kernel` divided by its largest singular value, which is found anew each time and needs no state."""
    kernel = ops.convert_to_tensor(kernel)
    matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
    power = ops.stop_gradient(ops.matmul(ops.transpose(matrix), matrix))
    for _ in range(_SQUARINGS):
        power = ops.matmul(power, power)
        power = power / _frobenius_norm(power)
    return kernel / _frobenius_norm(ops.matmul(matrix, power))


def _frobenius_norm(x: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(x)))
