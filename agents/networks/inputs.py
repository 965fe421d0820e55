"""Scales and arranges an env's observations for a torso. It uses stock layers only, so that policies can hold them."""

import math

import numpy as np
from keras import layers, ops

from agents.experience import Tensor
from agents.networks.scaling import Scaling
from envs.protocol import Spec

SCALING_LAYER = "centre"
STATISTICS_LAYER = "inputs_norm"
BYTES_LAYER = "scaled_bytes"
_MAX_STANDARD_DEVIATIONS = 10.0  # normalised observations are clipped here, as in Stable-Baselines3


def torso_inputs(
    x: Tensor, spec: Spec, scaling: Scaling | None, dtype: str, export: bool, wants_picture: bool
) -> tuple[Tensor, Tensor | None]:
    """Returns the scaled observation, and any `[batch, number]` values that come beside a picture, or None.

    A picture is returned as `[batch, height, width, channel]`.
    """
    if spec.normalized:
        x = _normalized(x, spec)
    if spec.is_image:  # before scaling, since bytes are a quarter as much to move as floats
        x = ops.moveaxis(x, 1, 3)
        x = x if len(x.shape) == 4 else ops.reshape(x, (-1, *x.shape[1:3], x.shape[3] * x.shape[4]))
    if not spec.normalized:
        x = _rescaled(x, spec, dtype) if scaling is None else _centred(x, spec, scaling, dtype, export)
    return _split(x, spec) if spec.picture and wants_picture else (x, None)


def _normalized(x: Tensor, spec: Spec) -> Tensor:
    """Standardises `x` by a frozen batch norm, whose weights the Normalizer sets and checkpoints and policies hold."""
    frames = layers.Reshape((spec.history, math.prod(spec.frame_shape)))(ops.cast(x, "float32"))
    frames = layers.BatchNormalization(epsilon=1e-8, center=False, scale=False, trainable=False, name=STATISTICS_LAYER)(
        frames
    )
    return layers.Reshape(spec.observation_shape)(ops.clip(frames, -_MAX_STANDARD_DEVIATIONS, _MAX_STANDARD_DEVIATIONS))


def _rescaled(x: Tensor, spec: Spec, dtype: str) -> Tensor:
    """Divides `x` by its largest possible value, where that is known."""
    if spec.byte_spans:
        scales = np.ones(math.prod(spec.frame_shape))
        for start, stop, top in spec.byte_spans:
            scales[start:stop] = 1 / top
        return layers.Rescaling(scales.reshape(spec.frame_shape).tolist(), name=BYTES_LAYER, dtype=dtype)(x)
    top = 255 if spec.dtype == "uint8" else 1
    if spec.picture:
        top = spec.picture.top
    return x if top == 1 and spec.dtype != "uint8" else layers.Rescaling(1 / top, dtype=dtype)(x)


def _centred(x: Tensor, spec: Spec, scaling: Scaling, dtype: str, export: bool) -> Tensor:
    """Standardises `x` by the statistics of random play."""
    mean, variance = scaling
    # Tiling is faster to compute with, but Keras takes seconds to load a saved mean with a list for each pixel.
    if spec.is_image and not (export and mean.ndim == 2):
        mean = np.tile(np.atleast_3d(mean), spec.history)
    first = 1 if spec.is_image else len(x.shape) - mean.ndim
    axes = tuple(range(first, first + mean.ndim))
    return layers.Normalization(axes, mean, np.full_like(mean, variance), name=SCALING_LAYER, dtype=dtype)(x)


def _split(x: Tensor, spec: Spec) -> tuple[Tensor, Tensor | None]:
    """Returns the `[batch, height, width, channel]` picture in `x`, and the `[batch, number]` rest, if there is any."""
    picture = spec.picture
    assert picture
    numbers = None
    if spec.frame_shape != picture.shape:
        numbers = ops.reshape(x[..., picture.size :], (-1, _count_beside_picture(spec)))
        x = x[..., : picture.size]
    height, width, channels = picture.sides
    x = ops.reshape(x, (-1, spec.history, *picture.shape))
    rows, columns, *others = (axis + 2 for axis in picture.axes)
    x = ops.transpose(x, (0, rows, columns, 1, *others))
    return ops.reshape(x, (-1, height, width, spec.history * channels)), numbers


def _count_beside_picture(spec: Spec) -> int:
    return spec.history * (math.prod(spec.frame_shape) - (spec.picture.size if spec.picture else 0))
