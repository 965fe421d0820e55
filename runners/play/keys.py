"""From the keys that are down to an action."""

import re
from collections.abc import Collection

import numpy as np

from envs.atari import Atari
from envs.game import Game
from envs.retro import Buttons
from envs.settings import InputError

_JOYSTICK = {"up": "UP", "down": "DOWN", "left": "LEFT", "right": "RIGHT", "space": "FIRE"}
_JOYSTICK |= {"w": "UP", "s": "DOWN", "a": "LEFT", "d": "RIGHT"}
_GAMEPAD = {"space": "B", "z": "B", "x": "A", "c": "C"}
_UPRIGHT_PADDLE = {"up": "RIGHT", "down": "LEFT", "w": "RIGHT", "s": "LEFT"}  # Pong's moves up at RIGHT
_MOST_NUMBERED = 10


class Joystick:
    help = "Arrows or WASD move, and Space fires."

    def __init__(self, game: Game) -> None:
        self._moves = _JOYSTICK | (_UPRIGHT_PADDLE if game.game == "pong" else {})
        if not isinstance(game, Atari):
            self._moves, self.help = self._moves | _GAMEPAD, "Arrows or WASD move. Space or Z is B, X is A, and C is C."
        parts = r"UP|DOWN|LEFT|RIGHT|FIRE|\b[A-Z]\b|START|SELECT"
        self._actions = [set(re.findall(parts, name)) for name in game.spec().action_names]

    def action(self, keys: Collection[str], mask: np.ndarray | None) -> int:
        """The action that does the most of what is asked and the least else: a game may lack a combination."""
        asked = {self._moves[key] for key in keys if key in self._moves}
        return int(np.argmax([len(parts & asked) - 4 * len(parts - asked) for parts in self._actions]))


class NumberKeys:
    """A Gymnasium env's actions have no names, and none of them need mean doing nothing."""

    help = "A digit picks that action, Left the first and Right the last. It repeats until you pick another."

    def __init__(self, game: Game) -> None:
        count = game.spec().num_actions
        self._actions = {str(action): action for action in range(count)} | {"left": 0, "right": count - 1}
        self._last = 0

    def action(self, keys: Collection[str], mask: np.ndarray | None) -> int:
        self._last = max((self._actions[key] for key in keys if key in self._actions), default=self._last)
        return self._last if mask is None or mask[self._last] else int(mask.argmax())


def controls_for(game: Game) -> Joystick | NumberKeys:
    if isinstance(game, Atari) or isinstance(game.action_space(), Buttons):
        return Joystick(game)
    if game.spec().continuous or game.spec().num_actions > _MOST_NUMBERED:
        raise InputError(f"A keyboard can play up to {_MOST_NUMBERED} discrete actions, not {game.describe()}.")
    return NumberKeys(game)
