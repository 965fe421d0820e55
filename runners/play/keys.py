"""Maps the keys that are down to an action."""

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
_UPRIGHT_PADDLE = {"up": "RIGHT", "down": "LEFT", "w": "RIGHT", "s": "LEFT"}  # Pong's RIGHT moves up
_MAX_NUMBERED_ACTIONS = 10


class Joystick:
    """Controls for consoles, whose actions are named after directions and buttons."""

    help = "Arrows or WASD move, and Space fires."

    def __init__(self, game: Game) -> None:
        self._moves = _JOYSTICK | (_UPRIGHT_PADDLE if game.game == "pong" else {})
        if not isinstance(game, Atari):
            self._moves |= _GAMEPAD
            self.help = "Arrows or WASD move. Space or Z is B, X is A, and C is C."
        parts = r"UP|DOWN|LEFT|RIGHT|FIRE|\b[A-Z]\b|START|SELECT"
        self._actions = [set(re.findall(parts, name)) for name in game.spec().action_names]

    def action(self, keys: Collection[str], mask: np.ndarray | None) -> int:
        """Returns the action that best matches the keys, since a game may lack the exact combination."""
        asked = {self._moves[key] for key in keys if key in self._moves}
        return int(np.argmax([len(parts & asked) - 4 * len(parts - asked) for parts in self._actions]))


class NumberKeys:
    """Controls for Gymnasium envs. The last action repeats, since none of them need mean doing nothing."""

    help = "A digit picks that action, Left the first and Right the last. It repeats until you pick another."

    def __init__(self, game: Game) -> None:
        count = game.spec().num_actions
        self._actions = {str(action): action for action in range(count)} | {"left": 0, "right": count - 1}
        self._last = 0

    def action(self, keys: Collection[str], mask: np.ndarray | None) -> int:
        """Returns the action picked last, or the first allowed one if `mask` forbids that."""
        self._last = max((self._actions[key] for key in keys if key in self._actions), default=self._last)
        return self._last if mask is None or mask[self._last] else int(mask.argmax())


def controls_for(game: Game) -> Joystick | NumberKeys:
    """Returns the controls that suit the game, or refuses a game that a keyboard cannot play."""
    if isinstance(game, Atari) or isinstance(game.action_space(), Buttons):
        return Joystick(game)
    if game.spec().continuous or game.spec().num_actions > _MAX_NUMBERED_ACTIONS:
        raise InputError(f"A keyboard can play up to {_MAX_NUMBERED_ACTIONS} discrete actions, not {game.describe()}.")
    return NumberKeys(game)
