"""An observation as a picture that a person can read."""

import colorsys

import numpy as np
from PIL import Image

from envs.protocol import Spec

_GLOW = (0, 229, 255)  # few games use cyan


def view_of(spec: Spec, array: np.ndarray) -> Image.Image:
    """The newest frame, after every filter. Many channels get a colour each, and a vector is a square of greys."""
    frame = array.reshape(spec.history, *spec.frame_shape)[-1]
    if not spec.is_image:
        greys = frame if spec.dtype == "uint8" else 127.5 * (1 + np.tanh(frame))
        return Image.fromarray(_square(greys).astype(np.uint8)).convert("RGB")
    planes = np.nan_to_num(np.atleast_3d(frame).astype(np.float32))
    channels = planes.shape[2]
    if spec.dtype != "uint8" or planes.max() < 32 or channels not in (1, 3):  # numbers or codes rather than light
        low = np.minimum(planes.min(axis=(0, 1)), 0)
        planes = 255 * (planes - low) / np.maximum(planes.max(axis=(0, 1)) - low, 1e-9)
    hues = [colorsys.hsv_to_rgb(channel / channels, float(channels > 1), 1) for channel in range(channels)]
    return Image.fromarray((planes @ np.array(hues, np.float32)).clip(0, 255).astype(np.uint8))


def with_glow(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """`heat`, from 0 to 1, is stretched over the picture."""
    is_coarse = heat.ndim == 1 or max(heat.shape) < 32  # numbers or cells, whose borders should stay sharp
    opacity = Image.fromarray((200 * (_square(heat) if heat.ndim == 1 else heat) ** 2).astype(np.uint8))
    if not is_coarse:
        opacity = opacity.reduce(max(1, max(heat.shape) // 14))
    opacity = opacity.resize(picture.size, Image.Resampling.NEAREST if is_coarse else Image.Resampling.BICUBIC)
    return Image.composite(Image.new("RGB", picture.size, _GLOW), picture, opacity)


def fitted(picture: Image.Image, height: int, most_width: int) -> Image.Image:
    """Its width is even, as H.264 needs."""
    width = min(2 * round(picture.width * height / picture.height / 2), most_width) or 2
    scaling = Image.Resampling.NEAREST if picture.height < height * 0.6 else Image.Resampling.BILINEAR
    return picture.resize((width, height), scaling)


def _square(values: np.ndarray) -> np.ndarray:
    side = int(np.ceil(values.size**0.5))
    return np.pad(values.ravel(), (0, side**2 - values.size)).reshape(side, side)
