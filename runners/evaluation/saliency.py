"""What a policy attends to: how far its outputs move when a patch is erased (after Greydanus et al. 2018).

It takes only forward passes, so it works for any saved policy on any backend.
"""

import itertools

import numpy as np

from envs.protocol import Observation, Spec
from runners.evaluation.play import Player

_PATCHES_A_SIDE = 14
_MOST_PATCHES = 256  # of a vector
_BATCH = 32  # always this many, or JAX would compile each size
_FADE = 0.98  # a step, of the peak that the map is scaled by


class Saliency:
    def __init__(self, player: Player, spec: Spec) -> None:
        self._player, self._spec = player, spec
        self._plane = spec.frame_shape[:2] if spec.is_image else (int(np.prod(spec.frame_shape)), 1)
        self._side = -(-max(self._plane) // (_PATCHES_A_SIDE if spec.is_image else _MOST_PATCHES))
        starts = itertools.product(*(range(0, length, self._side) for length in self._plane))
        self._patches = [np.s_[top : top + self._side, left : left + self._side] for top, left in starts]
        self._peak, self._steps, self._mean = 1e-12, 0, np.zeros(())
        self._state: np.ndarray | None = None  # it follows one game. A patch is erased from this step alone

    def __call__(self, array: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """From 0 to 1, for each pixel of a picture or each number of a vector. All frames of a stack change at once."""
        stack = array.reshape(self._spec.history, *self._plane, -1)
        vague, heat = self._vague(stack), np.zeros(self._plane, np.float32)
        patches = [patch for patch in self._patches if (stack[:, *patch] != vague[:, *patch]).any()]
        states = None if self._state is None else np.repeat(self._state, _BATCH, axis=0)
        self._state = self._player.assess(Observation(array[None]), self._state)[2]
        for start in range(0, len(patches), _BATCH):
            batch, some = np.repeat(stack[None], _BATCH, axis=0), patches[start : start + _BATCH]
            for row, patch in zip(batch, some, strict=False):
                row[:, *patch] = vague[:, *patch]
            changes = self._player.assess(Observation(batch.reshape(_BATCH, *array.shape)), states)[0] - outputs
            if self._player.card.output_kind != "actions":  # what moves all actions alike changes no choice
                changes -= changes.mean(axis=1, keepdims=True)
            for patch, change in zip(some, changes, strict=False):
                heat[patch] = np.linalg.norm(change)
        self._peak = max(_FADE * self._peak, float(heat.max()))
        return (heat / self._peak).reshape(self._plane if self._spec.is_image else -1)

    def _vague(self, stack: np.ndarray) -> np.ndarray:
        """The mean frame of this game. A blur would light the still walls, which no network has seen blurred."""
        self._steps += 1
        self._mean = self._mean + (stack[-1] - self._mean) / self._steps
        frame = np.rint(self._mean) if stack.dtype == np.uint8 else self._mean
        return np.broadcast_to(frame.astype(stack.dtype), stack.shape)
