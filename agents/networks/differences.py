"""A first convolution that sees what moved between frames, so that no background has to be measured."""

from typing import Any

import numpy as np
from keras import layers, ops

from agents.experience import Tensor

# These suit bytes that were divided by 255. Few pixels move, so their differences get the larger gain.
_DIFFERENCE_GAIN, _NEWEST_GAIN = 8.0, 2.0


class DifferenceConv2D(layers.Conv2D):
    """A convolution whose weights apply to the differences of successive frames, and to the newest frame.

    That change of planes is linear, so it is folded into the kernel: no pixel is touched, and a policy holds a stock
    convolution.
    """

    def __init__(self, *arguments: Any, history: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.history = history

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return super().convolution_op(inputs, self._on_frames(kernel))

    def plain_weights(self) -> list[Tensor]:
        return [self._on_frames(self.kernel), self.bias]

    def _on_frames(self, kernel: Tensor) -> Tensor:
        """Returns the kernel that gives the same outputs on the frames as `kernel` does on their differences."""
        kernel = ops.convert_to_tensor(kernel)
        planes = _DIFFERENCE_GAIN * (np.eye(self.history, k=1) - np.eye(self.history))  # [plane, frame]
        planes[-1, -1] = _NEWEST_GAIN
        by_channel = np.kron(planes, np.eye(kernel.shape[2] // self.history))
        return ops.einsum("yxpf,pc->yxcf", kernel, ops.cast(by_channel, kernel.dtype))
