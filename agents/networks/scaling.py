"""Centring of inputs, measured once on random play."""

from typing import NamedTuple

import numpy as np

from envs.protocol import Spec


class Scaling(NamedTuple):
    mean: np.ndarray  # shaped as a frame
    variance: np.ndarray  # one number for pictures, else shaped as a frame


def measure_scaling(spec: Spec, frames: np.ndarray) -> Scaling:
    """Less the mean frame, a static background drops out, and what moves is left at a spread of about 1."""
    mean = frames.mean(axis=0, dtype=np.float64)
    variance = np.mean([np.square(frame - mean) for frame in frames[:: max(1, len(frames) // 250)]], axis=0)
    if spec.is_image:  # one spread for all pixels: most never change in random play
        return Scaling(np.rint(mean).astype(np.float32), np.asarray(max(variance.mean(), 1), np.float32))
    if spec.picture:
        variance = shared_by_pixels(spec, variance)
    elif spec.dtype == "uint8":  # RAM bytes that random play leaves alone may later take any value
        variance = np.maximum(variance, 32**2)
    return Scaling(mean.astype(np.float32), np.where(variance > 1e-8, variance, 1).astype(np.float32))


def shared_by_pixels(spec: Spec, variance: np.ndarray) -> np.ndarray:
    """A frame's variances, with one for all of its picture: a pixel that is seldom lit would drown the others."""
    pixels = variance.size if spec.is_image else spec.picture.size if spec.picture else 0
    shared = variance.ravel().copy()
    shared[:pixels] = shared[:pixels].sum() / max(pixels, 1)
    return shared.reshape(variance.shape)
