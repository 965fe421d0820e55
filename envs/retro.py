"""stable-retro's games as `retro/NAME`: a few combinations of buttons, random starts, and levels."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from envs.settings import InputError, choose

PREFIX = "retro/"
PROTOCOL = {"frame_skip": 4, "clip_rewards": True}  # of Gym, unless a config says otherwise
_NO_BUTTON = "NOOP"
_MOVES = (_NO_BUTTON, "LEFT", "RIGHT", "UP", "DOWN")
_BUTTONS_BY_GAME = {
    "Airstriker-Genesis-v0": (_NO_BUTTON, "LEFT", "RIGHT", "B", "LEFT+B", "RIGHT+B"),
    "SuperMarioBros-Nes-v0": (_NO_BUTTON, "RIGHT", "RIGHT+A", "RIGHT+B", "RIGHT+A+B", "A", "LEFT", "DOWN"),
}


class Buttons(spaces.Discrete):
    """Actions with names, such as RIGHT+A."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(len(names))
        self.names = tuple(names)


class RetroGame(gymnasium.Env):
    """Each game plays one of `levels`, after fewer than `noop_max` idle frames: the console has no chance in it."""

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

        self._levels, self._noop_max, self.render_mode = (
            [levels] if isinstance(levels, str) else levels,
            noop_max,
            render_mode,
        )
        for level in self._levels:
            choose(f"A level of {game}", level, stable_retro.data.list_states(game))
        try:
            self._console = stable_retro.make(game, use_restricted_actions=stable_retro.Actions.ALL, render_mode=None)
        except FileNotFoundError:
            raise InputError(
                f"{game} needs its ROM, which does not come with Qcade. Put your own copy in a folder, and run: "
                "python -m stable_retro.import FOLDER"
            ) from None
        known = [button for button in self._console.buttons if button]
        usual = [f"{move}+{fire}".removeprefix(f"{_NO_BUTTON}+") for fire in "BA" if fire in known for move in _MOVES]
        names = buttons or _BUTTONS_BY_GAME.get(game) or (*_MOVES, *usual)
        try:
            held = [[choose("A button", part, (*known, _NO_BUTTON)) for part in name.split("+")] for name in names]
        except InputError:
            self.close()
            raise
        self._presses = [np.array([button in parts for button in self._console.buttons], np.uint8) for parts in held]
        self.observation_space, self.action_space = self._console.observation_space, Buttons(names)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if self._levels:
            self._console.load_state(str(self.np_random.choice(self._levels)))
        screen, info = self._console.reset()
        for _ in range(self.np_random.integers(max(1, self._noop_max))):
            screen = self._console.step(0 * self._presses[0])[0]
        return screen, info

    def step(self, action: Any) -> Any:
        return self._console.step(self._presses[action])

    def render(self) -> Any:
        return self._console.img

    def close(self) -> None:
        self._console.close()


def register_envs() -> None:
    if importlib.util.find_spec("stable_retro") is None:
        raise InputError('That game needs stable-retro. In Qcade\'s folder, run: pip install ".[retro]"')
    import stable_retro

    for game in stable_retro.data.list_games():
        if PREFIX + game not in gymnasium.registry:
            gymnasium.register(PREFIX + game, "envs.retro:RetroGame", kwargs={"game": game})
