"""Draws the pictures of a video: the env's screen, and beside it what the agent sees and what its network outputs."""

import colorsys
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from envs.env import Env
from envs.protocol import Observation, Transition
from runners.evaluation.bars import BarChart
from runners.evaluation.saliency import Saliency
from runners.storage.policies import Card

# Sizes in pixels.
_HEIGHT = 420
_PANEL_WIDTH = 300
_MARGIN = 12
_VIEW_SIDE = 84
_AXIS_LEFT = 128
_AXIS_WIDTH = 112
_VECTOR_PANEL_WIDTH = 220
_VECTOR_BAR_WIDTH = 48  # to either side of zero
# Colours.
_BACKGROUND = (24, 26, 32)
_TEXT = (226, 228, 234)
_AXIS = (150, 156, 170)
_BAR = (86, 104, 138)
_CHOSEN = (255, 184, 64)
_GLOW = (0, 229, 255)  # few games use cyan
_MAX_VECTOR_BARS = 20
_TITLES = {"q_values": "Q-values", "logits": "Action probabilities", "actions": "Actions", "keys": "Your action"}


class Camera:
    """A StepObserver that hands each finished `[height, width, 3]` picture to `sink`, until `sink` returns False.

    Saliency is drawn over the env's screen if the agent sees all of it (`sees_screen`), and otherwise over a large view
    of the observation.
    """

    def __init__(
        self,
        env: Env,
        card: Card,
        sink: Callable[[np.ndarray], bool],
        saliency: Saliency | None = None,
        sees_screen: bool = False,
    ) -> None:
        self._env = env
        self._card = card
        self._sink = sink
        self._saliency = saliency
        self._sees_screen = sees_screen
        self._chart = BarChart(env.spec, card.output_kind)
        self._font = ImageFont.load_default(13)
        self._glyphs: dict[str, Image.Image] = {}
        self._screens: Sequence[np.ndarray] = ()
        self._wants_more = True
        self._largest_sizes = np.array(1e-12)  # of each number of a vector so far

    def capture(self) -> None:
        self._screens = self._env.simulator.pictures() if self._wants_more else ()

    def show(self, observation: Observation, outputs: np.ndarray, transition: Transition) -> None:
        if not self._screens:
            return
        score = next((episode.score for episode in transition.episodes if episode.env == 0), self._env.scores[0])
        spec = self._env.spec
        frame = observation.array[0].reshape(spec.history, *spec.frame_shape)[-1]
        view = _frame_picture(frame) if spec.is_image else None
        beside = [self._panel(view, score)]
        mask = None if observation.mask is None else observation.mask[0]
        self._draw_bars(beside[0], outputs[0], mask, transition.actions[0])
        heat = self._saliency(observation.array[0], outputs[0]) if self._saliency else None
        if view is None:
            beside.insert(0, self._vector_panel(frame.ravel(), heat))
        elif heat is not None and not self._sees_screen:
            beside.insert(0, _with_heat_map(_scaled_to_height(view, _HEIGHT, 2 * _HEIGHT), heat))
        rest = np.hstack([np.asarray(picture) for picture in beside])
        for screen in self._screens:
            picture = _scaled_to_height(Image.fromarray(screen).convert("RGB"), _HEIGHT, 4 * _HEIGHT)
            if heat is not None and self._sees_screen:
                picture = _with_heat_map(picture, heat)
            if self._wants_more:
                self._wants_more = self._sink(np.hstack([np.asarray(picture), rest]))

    def _panel(self, view: Image.Image | None, score: float) -> Image.Image:
        """Returns the side panel, with the policy's name, the score so far, and any small view of the observation."""
        panel = Image.new("RGB", (_PANEL_WIDTH, _HEIGHT), _BACKGROUND)
        player = "" if self._card.output_kind == "keys" else f"{self._card.agent}, step {self._card.step:,}"
        lines = [player, f"Score {score:g}"]
        left = _MARGIN
        if view:
            size = [max(1, round(side * _VIEW_SIDE / max(view.size))) for side in view.size]
            panel.paste(view.resize((size[0], size[1]), Image.Resampling.BOX), (_MARGIN, _MARGIN))
            lines.insert(0, "What the agent sees")
            left += _MARGIN + _VIEW_SIDE
        for row, line in enumerate(lines):
            self._write(panel, left, _MARGIN + 4 + 28 * row, line)
        return panel

    def _vector_panel(self, vector: np.ndarray, heat: np.ndarray | None) -> Image.Image:
        """Returns a panel with a bar for each number, or for the largest of very many. `heat` makes a row glow.

        Each bar has a scale of its own: the largest size that its number has had in this episode.
        """
        values = np.nan_to_num(vector.astype(np.float64))
        self._largest_sizes = np.maximum(self._largest_sizes, np.abs(values))
        shown = np.sort(np.argsort(-np.abs(values), kind="stable")[:_MAX_VECTOR_BARS])
        panel = Image.new("RGB", (_VECTOR_PANEL_WIDTH, _HEIGHT), _BACKGROUND)
        draw = ImageDraw.Draw(panel, "RGBA")
        title = "What the agent sees" if len(shown) == len(values) else f"The largest of its {len(values):,} inputs"
        self._write(panel, _MARGIN, _MARGIN + 4, title)
        top = _MARGIN + 32
        row_height = min(30, (_HEIGHT - top - _MARGIN) // len(shown))
        zero = _VECTOR_PANEL_WIDTH // 2
        for row, index in enumerate(shown):
            y = top + row * row_height
            if heat is not None:
                draw.rectangle((0, y, _VECTOR_PANEL_WIDTH, y + 17), (*_GLOW, round(130 * heat[index] ** 2)))
            end = zero + round(_VECTOR_BAR_WIDTH * values[index] / self._largest_sizes[index])
            draw.rectangle((min(zero, end), y + 3, max(zero, end), y + 14), _BAR)
            self._write(panel, _MARGIN, y, f"x[{index}]")
            self._write(panel, zero + _VECTOR_BAR_WIDTH + 8, y, _short_number(values[index]))
        draw.line((zero, top, zero, top + row_height * len(shown)), _AXIS)
        return panel

    def _draw_bars(self, panel: Image.Image, outputs: np.ndarray, mask: np.ndarray | None, action: np.ndarray) -> None:
        """Draws the outputs. The action that was taken has the bright bar, and the highest has the bright number."""
        bars = self._chart.update(outputs, mask)
        draw = ImageDraw.Draw(panel)
        top = 2 * _MARGIN + _VIEW_SIDE + 20
        self._write(panel, _MARGIN, top - 22, _TITLES[self._card.output_kind])
        row_height = min(30, (_HEIGHT - top - 22) // len(bars))
        bottom = top + row_height * len(bars)
        best = max(bar.value for bar in bars)
        discrete = not self._env.spec.continuous
        zero = self._axis_x(0)
        for row, (index, value) in enumerate(bars):
            y = top + row * row_height
            left, right = sorted((zero, self._axis_x(value)))
            draw.rectangle((left, y + 3, right, y + 14), _CHOSEN if discrete and index == action else _BAR)
            self._write(panel, _MARGIN, y, self._card.actions[index][:16])
            if self._card.output_kind != "keys":
                colour = _CHOSEN if discrete and value == best else _TEXT
                self._write(panel, _AXIS_LEFT + _AXIS_WIDTH + 8, y, _short_number(value), colour)
        if self._card.output_kind != "keys":
            draw.line((zero, top, zero, bottom), _AXIS)
            draw.line((_AXIS_LEFT, bottom, _AXIS_LEFT + _AXIS_WIDTH, bottom), _AXIS)
            for tick in self._chart.ticks():
                x = self._axis_x(tick)
                label = f"{tick + 0.0:.3g}"  # adding 0.0 turns -0 into 0
                draw.line((x, bottom, x, bottom + 3), _AXIS)
                self._write(panel, x - round(3.5 * len(label)), bottom + 4, label, _AXIS)

    def _axis_x(self, value: float) -> int:
        return _AXIS_LEFT + round(_AXIS_WIDTH * self._chart.position(value))

    def _write(self, panel: Image.Image, x: int, y: int, text: str, colour: tuple[int, int, int] = _TEXT) -> None:
        """Draws text from cached glyphs, since laying it out afresh would cost more than encoding the video."""
        for character in text:
            if character not in self._glyphs:
                glyph = self._glyphs[character] = Image.new("L", (round(self._font.getlength(character)), 17))
                ImageDraw.Draw(glyph).text((0, 0), character, 255, self._font)
            panel.paste(colour, (x, y), self._glyphs[character])
            x += self._glyphs[character].width


def _short_number(value: float) -> str:
    """Returns `value` with fewer decimals the larger it is, so that it fits beside its bar."""
    if abs(value) < 10:
        return f"{value:.3f}"
    if abs(value) < 1000:
        return f"{value:.1f}"
    return f"{value:.0f}"


def _frame_picture(frame: np.ndarray) -> Image.Image:
    """Returns one frame of an observation as an RGB picture. Each of many channels gets a colour of its own."""
    planes = np.nan_to_num(np.atleast_3d(frame).astype(np.float32))
    channels = planes.shape[2]
    if frame.dtype != np.uint8 or planes.max() < 32 or channels not in (1, 3):  # numbers or codes rather than light
        low = np.minimum(planes.min(axis=(0, 1)), 0)
        planes = 255 * (planes - low) / np.maximum(planes.max(axis=(0, 1)) - low, 1e-9)
    saturation = 1.0 if channels > 1 else 0.0
    hues = [colorsys.hsv_to_rgb(channel / channels, saturation, 1) for channel in range(channels)]
    return Image.fromarray((planes @ np.array(hues, np.float32)).clip(0, 255).astype(np.uint8))


def _with_heat_map(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """Returns the picture with `heat`, whose values run from 0 to 1, stretched over it as a glow."""
    is_coarse = max(heat.shape) < 32  # cells, whose borders should stay sharp
    opacity = Image.fromarray((200 * heat**2).astype(np.uint8))
    if not is_coarse:
        opacity = opacity.reduce(max(1, max(heat.shape) // 14))
    opacity = opacity.resize(picture.size, Image.Resampling.NEAREST if is_coarse else Image.Resampling.BICUBIC)
    return Image.composite(Image.new("RGB", picture.size, _GLOW), picture, opacity)


def _scaled_to_height(picture: Image.Image, height: int, max_width: int) -> Image.Image:
    """Returns the picture at `height`, with an even width, as H.264 needs."""
    width = min(2 * round(picture.width * height / picture.height / 2), max_width) or 2
    scaling = Image.Resampling.NEAREST if picture.height < height * 0.6 else Image.Resampling.BILINEAR
    return picture.resize((width, height), scaling)
