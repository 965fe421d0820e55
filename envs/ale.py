"""Atari simulators: ale-py's native vector env, and a slower one for what that cannot do."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms
from ale_py.vector_env import AtariVectorEnv

from envs.protocol import Outcome

ALEInterface.setLoggerMode(LoggerMode.Error)


@dataclasses.dataclass(frozen=True)
class RomInfo:
    """What a game's ROM offers, and how long it takes to load."""

    screen_shape: tuple[int, int]
    minimal_actions: tuple[str, ...]
    legal_actions: tuple[str, ...]
    modes: tuple[int, ...]
    difficulties: tuple[int, ...]
    load_seconds: float


@functools.cache
def rom_info(game: str) -> RomInfo:
    """Loads the game's ROM once, and returns what it offers."""
    ale = ALEInterface()
    started = time.thread_time()  # wall-clock time would be too long on a busy machine
    ale.loadROM(str(roms.get_rom_path(game)))
    height, width = ale.getScreenDims()
    return RomInfo(
        screen_shape=(height, width),
        minimal_actions=tuple(action.name for action in ale.getMinimalActionSet()),
        legal_actions=tuple(action.name for action in ale.getLegalActionSet()),
        modes=tuple(ale.getAvailableModes()),
        difficulties=tuple(ale.getAvailableDifficulties()),
        load_seconds=time.thread_time() - started,
    )


@dataclasses.dataclass(frozen=True)
class EmulatorOptions:
    """The settings that both simulators need."""

    game: str
    action_names: tuple[str, ...]
    frame_skip: int
    sticky_probability: float
    noop_max: int


class NativeSimulator:
    """A Simulator that emulates, skips, max-pools and resizes frames in C++ threads."""

    pictures_per_second = 60.0

    def __init__(
        self, settings: EmulatorOptions, frame_shape: tuple[int, ...], num_envs: int, threads: int, film: bool
    ) -> None:
        self._settings = settings
        self._num_envs = num_envs
        legal = rom_info(settings.game).legal_actions
        self._action_ids = np.array([legal.index(name) for name in settings.action_names], np.int32)
        skip = settings.frame_skip
        self._ale: Any = self._open(num_envs, frame_shape, frameskip=skip, maxpool=skip > 1, num_threads=threads)
        # The native env gives no skipped frames, so a copy of env 0 plays along to draw them for a video.
        screen = rom_info(settings.game).screen_shape
        self._video_env = self._open(1, (*screen, 3), frameskip=1, maxpool=False, num_threads=1) if film else None
        self._sent = np.zeros(num_envs, np.int32)

    def _open(self, num_envs: int, shape: tuple[int, ...], **options: Any) -> AtariVectorEnv:
        # Every option that shapes an episode is off or out of reach: Env applies those, and keeps the true score.
        return AtariVectorEnv(
            self._settings.game,
            num_envs,
            img_height=shape[0],
            img_width=shape[1],
            grayscale=len(shape) == 2,
            stack_num=1,
            repeat_action_probability=self._settings.sticky_probability,
            noop_max=self._settings.noop_max,
            full_action_space=True,
            max_num_frames_per_episode=2**31 - 1,
            autoreset_mode="NextStep",
            episodic_life=False,
            life_loss_info=False,
            reward_clipping=False,
            use_fire_reset=False,
            **options,
        )

    def reset(self, seeds: dict[int, int | None]) -> Outcome:
        mask = np.isin(np.arange(self._num_envs), list(seeds))
        values = np.array([-1 if seed is None else seed for _, seed in sorted(seeds.items())])
        frames, info = self._ale.reset(seed=values, options={"reset_mask": mask})
        if self._video_env and seeds.get(0) is not None:
            self._video_env.reset(seed=values[:1])
        not_ended = np.zeros(self._num_envs, bool)
        return Outcome(frames[:, 0], np.zeros(self._num_envs), not_ended, not_ended, info["lives"])

    def send(self, actions: np.ndarray, active: np.ndarray | None = None) -> None:
        self._sent = self._action_ids[actions]
        self._ale.send(self._sent)

    def receive(self) -> Outcome:
        frames, rewards, terminated, truncated, info = self._ale.recv()
        return Outcome(frames[:, 0], rewards, terminated, truncated, info["lives"])

    def pictures(self) -> Sequence[np.ndarray]:
        if self._video_env is None:
            return []
        pictures = []
        for _ in range(self._settings.frame_skip):
            screens, _, terminated, truncated, _ = self._video_env.step(self._sent[:1])
            pictures.append(screens[0, 0])
            if terminated[0] or truncated[0]:
                break
        return pictures

    def close(self) -> None:
        """Ends the emulator's threads. An emulator that is still alive at exit prints a page of warnings."""
        self._ale = self._video_env = None


class PythonSimulator:
    """A Simulator that steps one env after another. Only it offers RAM observations, modes and difficulties."""

    pictures_per_second = 60.0

    def __init__(
        self, settings: EmulatorOptions, num_envs: int, ram: bool, mode: int | None, difficulty: int | None, film: bool
    ) -> None:
        self._settings = settings
        self._ram = ram
        self._mode = mode
        self._difficulty = difficulty
        self._film = film
        self._ales = [ALEInterface() for _ in range(num_envs)]
        self._noop_randoms: dict[int, np.random.Generator] = {}
        shape = (128,) if ram else rom_info(settings.game).screen_shape
        self._frames = np.zeros((num_envs, *shape), np.uint8)
        self._lives = np.zeros(num_envs, np.int64)
        self._sent: dict[int, Action] = {}
        self._pictures: list[np.ndarray] = []

    def reset(self, seeds: dict[int, int | None]) -> Outcome:
        for env, seed in seeds.items():
            ale = self._ales[env]
            if seed is not None or env not in self._noop_randoms:
                self._load_rom(env, seed or 0)
            ale.reset_game()
            for _ in range(self._noop_randoms[env].integers(max(1, self._settings.noop_max))):
                ale.act(Action.NOOP)
            self._frames[env] = self._read_frame(ale)
            self._lives[env] = ale.lives()
        not_ended = np.zeros(len(self._ales), bool)
        return Outcome(self._frames.copy(), np.zeros(len(self._ales)), not_ended, not_ended, self._lives.copy())

    def _load_rom(self, env: int, seed: int) -> None:
        ale = self._ales[env]
        ale.setInt("random_seed", seed)
        ale.setFloat("repeat_action_probability", self._settings.sticky_probability)
        ale.loadROM(str(roms.get_rom_path(self._settings.game)))
        if self._mode is not None:
            ale.setMode(self._mode)
        if self._difficulty is not None:
            ale.setDifficulty(self._difficulty)
        self._noop_randoms[env] = np.random.default_rng(seed)

    def _read_frame(self, ale: ALEInterface) -> np.ndarray:
        return ale.getRAM() if self._ram else ale.getScreenGrayscale()

    def send(self, actions: np.ndarray, active: np.ndarray | None = None) -> None:
        names = self._settings.action_names
        self._sent = {env: getattr(Action, names[a]) for env, a in enumerate(actions) if active is None or active[env]}

    def receive(self) -> Outcome:
        rewards = np.zeros(len(self._ales))
        terminated = np.zeros(len(self._ales), bool)
        pooled_frames = 1 if self._ram else 2
        self._pictures = []
        for env, action in self._sent.items():
            ale = self._ales[env]
            last_frames = []
            for frames_left in reversed(range(self._settings.frame_skip)):
                rewards[env] += ale.act(action)
                terminated[env] = ale.game_over()
                if terminated[env] or frames_left < pooled_frames:
                    last_frames.append(self._read_frame(ale))
                if self._film and env == 0:
                    self._pictures.append(ale.getScreenRGB())
                if terminated[env]:
                    break
            self._frames[env] = np.max(last_frames, axis=0)
            self._lives[env] = ale.lives()
        return Outcome(self._frames.copy(), rewards, terminated, np.zeros_like(terminated), self._lives.copy())

    def pictures(self) -> Sequence[np.ndarray]:
        return self._pictures

    def close(self) -> None:
        self._ales = []
