"""A game's pictures, with what the agent sees and thinks drawn beside them."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from envs.env import Env
from envs.protocol import Observation, Transition
from runners.evaluation.bars import Bars
from runners.evaluation.saliency import Saliency
from runners.evaluation.views import fitted, view_of, with_glow
from runners.storage.policies import Card

_HEIGHT, _PANEL_WIDTH, _MARGIN, _VIEW_SIDE = 420, 300, 12, 84
_AXIS_LEFT, _AXIS_WIDTH = 128, 112
_BACKGROUND, _TEXT, _AXIS = (24, 26, 32), (226, 228, 234), (150, 156, 170)
_BAR, _CHOSEN = (86, 104, 138), (255, 184, 64)
_TITLES = {"q_values": "Q-values", "logits": "Action probabilities", "actions": "Actions", "keys": "Your action"}


class Camera:
    """A spectator that hands each finished picture to `sink`, until `sink` returns False.

    Saliency lies over the game if the agent `sees_screen`, all of it; otherwise over a large view of what it does see.
    """

    def __init__(
        self,
        env: Env,
        card: Card,
        sink: Callable[[np.ndarray], bool],
        saliency: Saliency | None = None,
        sees_screen: bool = False,
    ) -> None:
        self._env, self._card, self._sink, self._saliency, self._sees_screen = env, card, sink, saliency, sees_screen
        self._bars = Bars(env.spec, card.output_kind)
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
        view = view_of(self._env.spec, observation.array[0])
        beside = [self._panel(view, score)]
        mask = None if observation.mask is None else observation.mask[0]
        self._draw_bars(beside[0], outputs[0], mask, transition.actions[0])
        heat = self._saliency(observation.array[0], outputs[0]) if self._saliency else None
        if heat is not None and not self._sees_screen:
            beside.insert(0, with_glow(fitted(view, _HEIGHT, 2 * _HEIGHT), heat))
        rest = np.hstack([np.asarray(picture) for picture in beside])
        for screen in self._screens:
            game = fitted(Image.fromarray(screen).convert("RGB"), _HEIGHT, 4 * _HEIGHT)
            game = with_glow(game, heat) if heat is not None and self._sees_screen else game
            self._rolling = self._rolling and self._sink(np.hstack([np.asarray(game), rest]))

    def _panel(self, view: Image.Image, score: float) -> Image.Image:
        panel = Image.new("RGB", (_PANEL_WIDTH, _HEIGHT), _BACKGROUND)
        size = [max(1, round(side * _VIEW_SIDE / max(view.size))) for side in view.size]
        panel.paste(view.resize((size[0], size[1]), Image.Resampling.BOX), (_MARGIN, _MARGIN))
        player = "" if self._card.output_kind == "keys" else f"{self._card.agent}, step {self._card.step:,}"
        for row, line in enumerate(("What the agent sees", player, f"Score {score:g}")):
            self._write(panel, 2 * _MARGIN + _VIEW_SIDE, _MARGIN + 4 + 28 * row, line)
        return panel

    def _draw_bars(self, panel: Image.Image, outputs: np.ndarray, mask: np.ndarray | None, action: np.ndarray) -> None:
        """The action that was taken has the bright bar, and the policy's favourite has the bright number."""
        bars, draw, top = self._bars.of(outputs, mask), ImageDraw.Draw(panel), 2 * _MARGIN + _VIEW_SIDE + 20
        self._write(panel, _MARGIN, top - 22, _TITLES[self._card.output_kind])
        pitch, best = min(30, (_HEIGHT - top - 22) // len(bars)), max(bar.value for bar in bars)
        discrete, zero, bottom = not self._env.spec.continuous, self._x(0), top + pitch * len(bars)
        for row, (index, value) in enumerate(bars):
            y, (left, right) = top + row * pitch, sorted((zero, self._x(value)))
            draw.rectangle((left, y + 3, right, y + 14), _CHOSEN if discrete and index == action else _BAR)
            self._write(panel, _MARGIN, y, self._card.actions[index][:16])
            if self._card.output_kind != "keys":
                text = f"{value:.{3 if abs(value) < 10 else 1 if abs(value) < 1000 else 0}f}"
                self._write(panel, self._x(np.inf) + 8, y, text, _CHOSEN if discrete and value == best else _TEXT)
        if self._card.output_kind != "keys":
            draw.line((zero, top, zero, bottom), _AXIS)
            draw.line((_AXIS_LEFT, bottom, _AXIS_LEFT + _AXIS_WIDTH, bottom), _AXIS)
            for tick in self._bars.ticks():
                x, label = self._x(tick), f"{tick + 0.0:.3g}"
                draw.line((x, bottom, x, bottom + 3), _AXIS)
                self._write(panel, x - round(3.5 * len(label)), bottom + 4, label, _AXIS)

    def _x(self, value: float) -> int:
        return _AXIS_LEFT + round(_AXIS_WIDTH * self._bars.position(value))

    def _write(self, panel: Image.Image, x: int, y: int, text: str, colour: tuple[int, int, int] = _TEXT) -> None:
        """From cached glyphs: laying out text afresh would cost more than encoding the video."""
        for character in text:
            if character not in self._glyphs:
                glyph = self._glyphs[character] = Image.new("L", (round(self._font.getlength(character)), 17))
                ImageDraw.Draw(glyph).text((0, 0), character, 255, self._font)
            panel.paste(colour, (x, y), self._glyphs[character])
            x += self._glyphs[character].width
