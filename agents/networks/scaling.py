"""Centring of inputs, measured once on random play, and the unit of a policy's values."""

from typing import NamedTuple

import keras
import numpy as np

from envs.protocol import Spec

_REWARD_SCALE_LAYER = "reward_scale"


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
    for start, stop, top in spec.byte_spans:  # as for RAM
        variance.flat[start:stop] = np.maximum(variance.flat[start:stop], (top / 8) ** 2)
    return Scaling(mean.astype(np.float32), np.where(variance > 1e-8, variance, 1).astype(np.float32))


def shared_by_pixels(spec: Spec, variance: np.ndarray) -> np.ndarray:
    """A frame's variances, with one for all of each picture: a pixel that is seldom lit would drown the others."""
    spans = [(0, spec.picture.size), *spec.picture.small_pictures] if spec.picture else []
    shared = variance.ravel().copy()
    for start, stop in [(0, variance.size)] if spec.is_image else spans:
        shared[start:stop] = shared[start:stop].sum() / (stop - start)
    return shared.reshape(variance.shape)


def with_reward_scale(policy: keras.Model, scale: float) -> keras.Model:
    """From values that were learned on normalised rewards to values in the env's own."""
    values, *state = policy.outputs
    values = keras.layers.Rescaling(scale, name=_REWARD_SCALE_LAYER)(values)
    return keras.Model(policy.input, [values, *state] if state else values, name=policy.name)


def reward_scale_of(policy: keras.Model) -> float | None:
    return next((layer.scale for layer in policy.layers if layer.name == _REWARD_SCALE_LAYER), None)
