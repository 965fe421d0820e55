"""From an observation, as the env gives it, to what a torso takes. Stock layers only, so that policies hold them."""

import math

import numpy as np
from keras import layers, ops

from agents.experience import Tensor
from agents.networks.scaling import Scaling
from envs.protocol import Spec

SCALING_LAYER = "centre"
STATISTICS_LAYER = "inputs_norm"
BYTES_LAYER = "scaled_bytes"
_MOST_SPREADS = 10.0  # normalised observations are clipped here, as in Stable-Baselines3


def torso_inputs(
    x: Tensor, spec: Spec, scaling: Scaling | None, dtype: str, export: bool, wants_picture: bool
) -> tuple[Tensor, Tensor | None]:
    """The scaled observation, a picture as `[batch, height, width, channel]`, and any numbers beside that picture."""
    if spec.normalized:
        x = _normalized(x, spec)
    if spec.is_image:  # as bytes, a quarter of what floats would move
        x = ops.moveaxis(x, 1, 3)
        x = x if len(x.shape) == 4 else ops.reshape(x, (-1, *x.shape[1:3], x.shape[3] * x.shape[4]))
    if not spec.normalized:
        x = _rescaled(x, spec, dtype) if scaling is None else _centred(x, spec, scaling, dtype, export)
    return _split(x, spec) if spec.picture and wants_picture else (x, None)


def _normalized(x: Tensor, spec: Spec) -> Tensor:
    """A frozen batch norm: its statistics are weights, which the loop sets and which checkpoints and policies hold."""
    frames = layers.Reshape((spec.history, math.prod(spec.frame_shape)))(ops.cast(x, "float32"))
    frames = layers.BatchNormalization(epsilon=1e-8, center=False, scale=False, trainable=False, name=STATISTICS_LAYER)(
        frames
    )
    return layers.Reshape(spec.observation_shape)(ops.clip(frames, -_MOST_SPREADS, _MOST_SPREADS))


def _rescaled(x: Tensor, spec: Spec, dtype: str) -> Tensor:
    if spec.byte_spans:
        scales = np.ones(math.prod(spec.frame_shape))
        for start, stop, top in spec.byte_spans:
            scales[start:stop] = 1 / top
        return layers.Rescaling(scales.reshape(spec.frame_shape).tolist(), name=BYTES_LAYER, dtype=dtype)(x)
    top = spec.picture.top if spec.picture else 255 if spec.dtype == "uint8" else 1
    return x if top == 1 and spec.dtype != "uint8" else layers.Rescaling(1 / top, dtype=dtype)(x)


def _centred(x: Tensor, spec: Spec, scaling: Scaling, dtype: str, export: bool) -> Tensor:
    mean, variance = scaling
    # Tiling is faster to compute with, but Keras takes seconds to load a saved mean with a list for each pixel.
    if spec.is_image and not (export and mean.ndim == 2):
        mean = np.tile(np.atleast_3d(mean), spec.history)
    first = 1 if spec.is_image else len(x.shape) - mean.ndim
    axes = tuple(range(first, first + mean.ndim))
    return layers.Normalization(axes, mean, np.full_like(mean, variance), name=SCALING_LAYER, dtype=dtype)(x)


def _split(x: Tensor, spec: Spec) -> tuple[Tensor, Tensor | None]:
    picture, numbers = spec.picture, None
    assert picture
    if spec.frame_shape != picture.shape:
        x, numbers = x[..., : picture.size], ops.reshape(x[..., picture.size :], (-1, _numbers(spec)))
    height, width, channels = picture.sides
    x = ops.reshape(x, (-1, spec.history, *picture.shape))
    rows, columns, *others = (axis + 2 for axis in picture.axes)
    x = ops.transpose(x, (0, rows, columns, 1, *others))
    return ops.reshape(x, (-1, height, width, spec.history * channels)), numbers


def _numbers(spec: Spec) -> int:
    return spec.history * (math.prod(spec.frame_shape) - (spec.picture.size if spec.picture else 0))
