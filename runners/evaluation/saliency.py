"""What a policy attends to: how far its outputs move when a patch is erased (after Greydanus et al. 2018).

It takes only forward passes, so it works for any saved policy on any backend.
"""

import itertools
import math

import numpy as np

from envs.protocol import Observation, Spec
from runners.evaluation.play import Player

_PATCHES_PER_SIDE = 14
_MAX_VECTOR_PATCHES = 256
_BATCH = 32  # always this many, or JAX would compile each size
_PEAK_DECAY = 0.98  # each step multiplies the peak that scales the map by this


class Saliency:
    """Makes a heat map for each step of one episode. Call it on the steps in order."""

    def __init__(self, player: Player, spec: Spec) -> None:
        self._player = player
        self._spec = spec
        self._plane = spec.frame_shape[:2] if spec.is_image else (int(np.prod(spec.frame_shape)), 1)
        self._side = math.ceil(max(self._plane) / (_PATCHES_PER_SIDE if spec.is_image else _MAX_VECTOR_PATCHES))
        starts = itertools.product(*(range(0, length, self._side) for length in self._plane))
        self._patches = [np.s_[top : top + self._side, left : left + self._side] for top, left in starts]
        self._peak = 1e-12
        self._steps = 0
        self._mean = np.zeros(())
        self._state: np.ndarray | None = None  # the recurrent state, which only ever sees unchanged observations

    def __call__(self, array: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Returns a value from 0 to 1 for each pixel of a picture, or for each number of a vector.

        `array` is one observation, and `outputs` are the network's for it. A patch is erased in all frames of a stack.
        """
        stack = array.reshape(self._spec.history, *self._plane, -1)
        background = self._update_background(stack)
        heat = np.zeros(self._plane, np.float32)
        patches = [patch for patch in self._patches if (stack[:, *patch] != background[:, *patch]).any()]
        states = None if self._state is None else np.repeat(self._state, _BATCH, axis=0)
        self._state = self._player.assess(Observation(array[None]), self._state)[2]
        for start in range(0, len(patches), _BATCH):
            batch = np.repeat(stack[None], _BATCH, axis=0)
            batch_patches = patches[start : start + _BATCH]
            for row, patch in zip(batch, batch_patches, strict=False):
                row[:, *patch] = background[:, *patch]
            changes = self._player.assess(Observation(batch.reshape(_BATCH, *array.shape)), states)[0] - outputs
            if self._player.card.output_kind != "actions":  # what moves all actions alike changes no choice
                changes -= changes.mean(axis=1, keepdims=True)
            for patch, change in zip(batch_patches, changes, strict=False):
                heat[patch] = np.linalg.norm(change)
        self._peak = max(_PEAK_DECAY * self._peak, float(heat.max()))
        return (heat / self._peak).reshape(self._plane if self._spec.is_image else -1)

    def _update_background(self, stack: np.ndarray) -> np.ndarray:
        """Adds the newest frame to the episode's mean frame, and returns that mean in the shape of `stack`.

        Patches are erased to it. A blur would light up walls that never move, since no network has seen them blurred.
        """
        self._steps += 1
        self._mean = self._mean + (stack[-1] - self._mean) / self._steps
        frame = np.rint(self._mean) if stack.dtype == np.uint8 else self._mean
        return np.broadcast_to(frame.astype(stack.dtype), stack.shape)
