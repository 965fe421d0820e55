"""stable-retro's games as `retro/NAME`: a few combinations of buttons, random starts, and levels."""

import importlib.util
import sys
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from envs.settings import InputError, choose

PREFIX = "retro/"
_MARIO = "SuperMarioBros-Nes-v0"
_NO_BUTTON = "NOOP"
_MOVES = (_NO_BUTTON, "LEFT", "RIGHT", "UP", "DOWN")
_BUTTONS_BY_GAME = {
    "Airstriker-Genesis-v0": (_NO_BUTTON, "LEFT", "RIGHT", "B", "LEFT+B", "RIGHT+B"),
    _MARIO: (_NO_BUTTON, "RIGHT", "RIGHT+A", "RIGHT+B", "RIGHT+A+B", "A", "LEFT", "DOWN"),
}


def protocol(game: str) -> dict[str, Any]:
    """Returns the defaults of Gym's fields for a stable-retro game, and an empty dict for any other."""
    if game == PREFIX + _MARIO:  # it pays the pixels scrolled, so with clipping, creeping would pay more than running
        return {"frame_skip": 4, "normalize_rewards": True}
    return {"frame_skip": 4, "clip_rewards": True} if game.startswith(PREFIX) else {}


class OneAttempt(gymnasium.Wrapper):
    """Ends an episode of Mario at its first lost life or at the end of its level.

    The console plays on after both. A death would then cost nothing, and training would reach the unseen levels.
    """

    def reset(self, **options: Any) -> Any:
        self._last: dict[str, Any] | None = None  # a reset gives no info
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        screen, reward, terminated, truncated, info = self.env.step(action)
        last = self._last or info
        self._last = dict(info)
        has_died = info["lives"] < last["lives"]
        has_left = any(info[name] != last[name] for name in ("levelHi", "levelLo"))
        return screen, reward, terminated or has_died or has_left, truncated, info


class Buttons(spaces.Discrete):
    """A discrete action space whose actions have names, such as RIGHT+A."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(len(names))
        self.names = tuple(names)


class RetroGame(gymnasium.Env):
    """A stable-retro game as a Gymnasium env.

    The console is deterministic, so each episode plays a random one of `levels`, after fewer than `noop_max` no-op
    frames.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        levels: Sequence[str] = (),
        buttons: Sequence[str] = (),
        noop_max: int = 30,
        render_mode: str | None = None,
    ) -> None:
        import stable_retro

        self._levels = _names("levels", levels)
        buttons = _names("buttons", buttons)
        if (
            isinstance(noop_max, bool)
            or not isinstance(noop_max, (int, float))
            or not (0 <= noop_max <= 10_000 and noop_max % 1 == 0)
        ):
            raise InputError(f"Gym.kwargs: noop_max = {noop_max!r}: expected a whole number from 0 to 10,000.")
        self._noop_max = int(noop_max)
        self.render_mode = render_mode
        for level in self._levels:
            choose(f"A level of {game}", level, stable_retro.data.list_states(game))
        try:
            self._console = stable_retro.make(game, use_restricted_actions=stable_retro.Actions.ALL, render_mode=None)
        except FileNotFoundError:
            raise InputError(
                f"{game} needs its ROM, which does not come with Qcade. Put your own copy in a folder, and run: "
                "python -m stable_retro.import FOLDER"
            ) from None
        self._game = OneAttempt(self._console) if game == _MARIO else self._console
        known = [button for button in self._console.buttons if button]
        usual = [f"{move}+{fire}".removeprefix(f"{_NO_BUTTON}+") for fire in "BA" if fire in known for move in _MOVES]
        names = buttons or _BUTTONS_BY_GAME.get(game) or (*_MOVES, *usual)
        try:
            held = [[choose("A button", part, (*known, _NO_BUTTON)) for part in name.split("+")] for name in names]
        except InputError:
            self.close()
            raise
        self._presses = [np.array([button in parts for button in self._console.buttons], np.uint8) for parts in held]
        self.observation_space = self._console.observation_space
        self.action_space = Buttons(names)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if self._levels:
            self._console.load_state(str(self.np_random.choice(self._levels)))
        screen, info = self._game.reset()
        for _ in range(self.np_random.integers(max(1, self._noop_max))):
            screen = self._game.step(0 * self._presses[0])[0]
        return screen, info

    def step(self, action: Any) -> Any:
        return self._game.step(self._presses[action])

    def render(self) -> Any:
        return self._console.img

    def close(self) -> None:
        self._console.close()


def _names(argument: str, value: Any) -> list[str]:
    """Returns an argument from Gym.kwargs as a list of names. One name may stand alone."""
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, (list, tuple)) and all(isinstance(name, str) for name in names)):
        example = "['NOOP', 'RIGHT+B']" if argument == "buttons" else "['Level1']"
        raise InputError(f"Gym.kwargs: {argument} = {value!r}: expected a list of names, such as {example}.")
    return list(names)


def register_envs() -> None:
    """Registers each of stable-retro's games with Gymnasium, as `retro/NAME`."""
    if sys.platform == "win32" and importlib.util.find_spec("stable_retro") is None:
        raise InputError("That game needs stable-retro, which has no wheel for Windows. Run Qcade inside WSL2.")
    if importlib.util.find_spec("stable_retro") is None:
        raise InputError('That game needs stable-retro. In Qcade\'s folder, run: pip install ".[retro]"')
    import stable_retro

    for game in stable_retro.data.list_games():
        if PREFIX + game not in gymnasium.registry:
            gymnasium.register(PREFIX + game, "envs.retro:RetroGame", kwargs={"game": game})
