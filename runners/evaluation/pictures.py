"""A game's pictures, with what the agent sees and thinks drawn beside them."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from envs.env import Env
from envs.protocol import Observation, Transition
from runners.storage.policies import Card

_HEIGHT, _PANEL_WIDTH, _MARGIN, _VIEW_SIDE = 420, 260, 12, 84
_BACKGROUND, _TEXT, _BAR, _CHOSEN = (24, 26, 32), (226, 228, 234), (86, 104, 138), (255, 184, 64)
_MOST_BARS = 18
_TITLES = {"q_values": "Q-values", "logits": "Action probabilities", "actions": "Actions"}


class Camera:
    """A spectator that hands each finished picture to `sink`, until `sink` returns False."""

    def __init__(self, env: Env, card: Card, sink: Callable[[np.ndarray], bool]) -> None:
        self._env, self._card, self._sink = env, card, sink
        self._font = ImageFont.load_default(13)
        self._glyphs: dict[str, Image.Image] = {}
        self._screens: Sequence[np.ndarray] = ()
        self._rolling = True

    def look(self) -> None:
        self._screens = self._env.simulator.pictures() if self._rolling else ()

    def show(self, observation: Observation, outputs: np.ndarray, transition: Transition) -> None:
        if not self._screens:
            return
        score = next((game.score for game in transition.episodes if game.env == 0), self._env.scores[0])
        panel = np.asarray(self._panel(observation, outputs[0], transition.actions[0], score))
        for screen in self._screens:
            width = min(2 * round(screen.shape[1] * _HEIGHT / len(screen) / 2), 4 * _HEIGHT) or 2  # H.264 needs it even
            scaling = Image.Resampling.NEAREST if len(screen) < _HEIGHT * 0.6 else Image.Resampling.BILINEAR
            game = np.asarray(Image.fromarray(screen).resize((width, _HEIGHT), scaling))
            self._rolling = self._rolling and self._sink(np.hstack([game, panel]))

    def _panel(self, observation: Observation, outputs: np.ndarray, action: np.ndarray, score: float) -> Image.Image:
        panel = Image.new("RGB", (_PANEL_WIDTH, _HEIGHT), _BACKGROUND)
        panel.paste(self._view(observation.array[0]), (_MARGIN, _MARGIN))
        lines = ("What the agent sees", f"{self._card.agent}, step {self._card.step:,}", f"Score {score:g}")
        for row, line in enumerate(lines):
            self._write(panel, 2 * _MARGIN + _VIEW_SIDE, _MARGIN + 4 + 28 * row, line)
        top = 2 * _MARGIN + _VIEW_SIDE
        self._write(panel, _MARGIN, top, _TITLES[self._card.output_kind])
        bars = list(self._bars(outputs, None if observation.mask is None else observation.mask[0]))
        pitch = min(30, (_HEIGHT - top - 24) // len(bars))
        for row, (index, value, share) in enumerate(bars):
            y = top + 22 + row * pitch
            chosen = not self._env.spec.continuous and index == action
            ImageDraw.Draw(panel).rectangle((124, y + 2, 126 + 80 * share, y + 14), _CHOSEN if chosen else _BAR)
            self._write(panel, _MARGIN, y, self._card.actions[index])
            self._write(panel, 212, y, f"{value:.2f}" if abs(value) < 100 else f"{value:.0f}")
        return panel

    def _bars(self, outputs: np.ndarray, mask: np.ndarray | None) -> list[tuple[int, float, float]]:
        """(action, value, length from 0 to 1) for the allowed actions, or for the best of very many."""
        spec, kind = self._env.spec, self._card.output_kind
        actions = np.arange(len(outputs)) if mask is None else np.flatnonzero(mask)
        values = np.nan_to_num(outputs[actions])
        if kind == "logits":
            values = shares = np.exp(values - np.logaddexp.reduce(values))
        elif kind == "actions":
            shares = (values - spec.action_low) / np.maximum(np.subtract(spec.action_high, spec.action_low), 1e-9)  # type: ignore[arg-type]
        else:  # Q-values differ by little, so the bars show the gaps below the best
            shares = 1 - (values.max() - values) / max(np.ptp(values), 0.1 * abs(values.max()), 1e-9)
        shown = np.sort(np.argsort(-values)[:_MOST_BARS])
        return list(
            zip(actions[shown].tolist(), values[shown].tolist(), shares[shown].clip(0, 1).tolist(), strict=True)
        )

    def _view(self, array: np.ndarray) -> Image.Image:
        """The newest frame, after every filter. A vector is drawn as a square of greys."""
        spec = self._env.spec
        frame = array.reshape(spec.history, *spec.frame_shape)[-1]
        if not spec.is_image:
            side = int(np.ceil(frame.size**0.5))
            greys = frame if spec.dtype == "uint8" else 127.5 * (1 + np.tanh(frame))
            frame = np.pad(greys.ravel(), (0, side**2 - frame.size)).reshape(side, side).astype(np.uint8)
        scale = _VIEW_SIDE / max(frame.shape[:2])
        size = (max(1, round(frame.shape[1] * scale)), max(1, round(len(frame) * scale)))
        return Image.fromarray(frame).resize(size, Image.Resampling.BOX)

    def _write(self, panel: Image.Image, x: int, y: int, text: str) -> None:
        """From cached glyphs: laying out text afresh would cost more than encoding the video."""
        for character in text:
            if character not in self._glyphs:
                glyph = self._glyphs[character] = Image.new("L", (round(self._font.getlength(character)), 17))
                ImageDraw.Draw(glyph).text((0, 0), character, 255, self._font)
            panel.paste(_TEXT, (x, y), self._glyphs[character])
            x += self._glyphs[character].width
