"""The statistics that centre a network's inputs, and the layer that scales a policy's values to the env's rewards."""

from typing import NamedTuple

import keras
import numpy as np

from envs.protocol import Spec

_REWARD_SCALE_LAYER = "reward_scale"


class Scaling(NamedTuple):
    mean: np.ndarray  # shaped as a frame
    variance: np.ndarray  # one number for pictures, else shaped as a frame


def measure_scaling(spec: Spec, frames: np.ndarray) -> Scaling:
    """Returns the mean and variance of `[count, ...]` frames from random play.

    Subtracting the mean removes a static background, and leaves what moves at a standard deviation of about 1.
    """
    mean = frames.mean(axis=0, dtype=np.float64)
    variance = np.mean([np.square(frame - mean) for frame in frames[:: max(1, len(frames) // 250)]], axis=0)
    if spec.is_image:  # one variance for all pixels: most never change in random play
        return Scaling(np.rint(mean).astype(np.float32), np.asarray(max(variance.mean(), 1), np.float32))
    if spec.picture:
        variance = shared_by_pixels(spec, variance)
    elif spec.dtype == "uint8":  # RAM bytes that random play leaves alone may later take any value
        variance = np.maximum(variance, 32**2)
    for start, stop, top in spec.byte_spans:  # as for RAM
        variance.flat[start:stop] = np.maximum(variance.flat[start:stop], (top / 8) ** 2)
    return Scaling(mean.astype(np.float32), np.where(variance > 1e-8, variance, 1).astype(np.float32))


def shared_by_pixels(spec: Spec, variance: np.ndarray) -> np.ndarray:
    """Returns a frame's variances, averaged within each picture.

    A seldom lit pixel would otherwise drown the others.
    """
    spans: list[tuple[int, int]] = []
    if spec.is_image:
        spans = [(0, variance.size)]
    elif spec.picture:
        spans = [(0, spec.picture.size), *spec.picture.small_pictures]
    shared = variance.ravel().copy()
    for start, stop in spans:
        shared[start:stop] = shared[start:stop].sum() / (stop - start)
    return shared.reshape(variance.shape)


def with_reward_scale(policy: keras.Model, scale: float) -> keras.Model:
    """Returns `policy` with its Q-values multiplied by `scale`: from normalised rewards to the env's own."""
    values, *state = policy.outputs
    values = keras.layers.Rescaling(scale, name=_REWARD_SCALE_LAYER)(values)
    return keras.Model(policy.input, [values, *state] if state else values, name=policy.name)


def reward_scale_of(policy: keras.Model) -> float | None:
    """Returns the scale that `with_reward_scale` gave to `policy`, or None."""
    return next((layer.scale for layer in policy.layers if layer.name == _REWARD_SCALE_LAYER), None)
