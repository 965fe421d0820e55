"""The settings of an Atari game: what the agent sees, and how episodes start and end."""

import math
from collections.abc import Sequence

from envs.ale import EmulatorOptions, NativeSimulator, PythonSimulator, rom_info
from envs.env import Env, Rules
from envs.filters import Filter, Pipeline
from envs.game import MAX_ENVS, MAX_FRAME_SIDE, MAX_HISTORY, Game
from envs.games import all_games, is_supported, parse_game
from envs.protocol import Simulator, Spec
from envs.settings import InputError, choose, nearest, setting

_LOST_SERVE_CHANCE = 1e-7


class Atari(Game):
    """An Atari game, and how it is presented to the agent."""

    game: str = setting("pong", "the game's name, in any usual spelling")
    num_envs: int = setting(16, "copies of the game that are stepped at once", low=1, high=MAX_ENVS)
    observation: str = setting(
        "screen", "whether the agent sees the screen or the 128 bytes of RAM", choices=("screen", "ram")
    )
    frame_shape: tuple[int, int] = setting(
        (84, 84),
        "height and width that the screen is resized to",
        low=1,
        high=MAX_FRAME_SIDE,
        when=lambda s: s.observation == "screen",
    )
    colour: bool = setting(False, "show the agent RGB frames, not grey ones", when=lambda s: s.observation == "screen")
    frame_skip: int = setting(4, "emulator frames in each step; the last two are max-pooled", low=1, high=60)
    history: int = setting(4, "frames stacked in each observation", low=1, high=MAX_HISTORY)
    sticky_probability: float = setting(0.0, "chance, in each frame, that the previous action repeats", low=0, high=1)
    max_episode_frames: int = setting(108_000, "emulator frames after which an episode is truncated", low=1, high=10**9)
    life_loss_terminal: bool = setting(False, "the learner treats a lost life as a terminal state")
    clip_rewards: bool = setting(True, "the learner sees rewards clipped to [-1, 1]")
    root_rewards: bool = setting(
        False,
        "the learner sees the square root of each reward, in units of the smallest reward so far",
        when=lambda s: not s.clip_rewards,
    )
    noop_max: int = setting(30, "an episode starts with fewer than this many no-op frames", low=0, high=1000)
    random_start_steps: int = setting(0, "an episode starts with up to this many random actions", low=0, high=1000)
    fire: bool = setting(False, "press FIRE at the start and after a lost life")
    actions: str | tuple[str, ...] = setting(
        "minimal",
        "the action set: 'minimal', 'full', or names such as ['NOOP', 'RIGHT', 'LEFT']",
        choices=("minimal", "full"),
    )
    mode: int | None = setting(None, "the console's game mode; None is the game's default", low=0)
    difficulty: int | None = setting(None, "the console's difficulty switch; None is the game's default", low=0)
    # Seeding reloads the ROM, which costs as much as 300 steps.
    reseed_after_steps: int = setting(
        4000, "an env's steps between seedings; more means fewer slow ROM loads, but a slower resume", low=0
    )

    def validate(self) -> None:
        name = parse_game(self.game)
        if name is None:
            raise InputError(f"Atari.game = {self.game!r} is not an Atari game.{nearest(self.game, all_games())}")
        if not is_supported(name.rom):
            raise InputError(f"Atari.game = {self.game!r} has no one-player version that the emulator supports.")
        differing = [f"{key}={value!r}" for key, value in name.protocol.items() if getattr(self, key) != value]
        if differing:
            raise InputError(f"Atari.game = {self.game!r} implies {', '.join(differing)}: set that, or say {name.rom}.")
        object.__setattr__(self, "game", name.rom)
        if self.max_episode_frames < self.frame_skip:
            raise InputError(f"Atari.max_episode_frames = {self.max_episode_frames} is less than Atari.frame_skip.")
        if not isinstance(self.actions, str):
            names = tuple(choose("Atari.actions", a.upper(), rom_info(self.game).legal_actions) for a in self.actions)
            if len(set(names)) < max(2, len(names)):
                raise InputError(f"Atari.actions = {list(self.actions)}: expected two or more different actions.")
            object.__setattr__(self, "actions", names)
        for field, offered in (("mode", "modes"), ("difficulty", "difficulties")):
            value = getattr(self, field)
            if value is None:
                continue
            choices = getattr(rom_info(self.game), offered)
            if value not in choices:
                raise InputError(f"Atari.{field} = {value}: {self.game} has the {offered} {list(choices)}.")

    def spec(self) -> Spec:
        names = self.actions
        if isinstance(names, str):
            names = rom_info(self.game).minimal_actions if names == "minimal" else rom_info(self.game).legal_actions
        is_image = self.observation == "screen"
        screen = (*self.frame_shape, 3) if self.colour else self.frame_shape
        return Spec(screen if is_image else (128,), "uint8", self.history, is_image, names)

    def screen_shape(self) -> tuple[int, ...]:
        return rom_info(self.game).screen_shape

    def opening_seconds(self, threads: int) -> float:
        """Estimates the time to start all envs, which load their ROMs in turn, and again in threads to be seeded."""
        return self.num_envs * rom_info(self.game).load_seconds * (1 + 1 / threads)

    def fire_action(self) -> int | None:
        """Returns the index of FIRE, or else of a move with FIRE. Returns None if there is none, or `fire` is off."""
        names = self.spec().action_names
        with_button = sorted((name for name in names if "FIRE" in name), key=len)
        return names.index(with_button[0]) if self.fire and with_button else None

    def fire_steps(self) -> int:
        """Returns for how many steps FIRE is held, so that sticky actions almost surely let one frame of it through."""
        if not 0 < self.sticky_probability < 1:
            return 1
        frames = math.log(_LOST_SERVE_CHANCE) / math.log(self.sticky_probability)
        return math.ceil(frames / self.frame_skip)

    def build(self, num_envs: int, filters: Sequence[Filter] = (), threads: int = 1, film: bool = False) -> Env:
        spec = self.spec()
        options = EmulatorOptions(self.game, spec.action_names, self.frame_skip, self.sticky_probability, self.noop_max)
        native = spec.is_image and self.mode is None and self.difficulty is None
        simulator: Simulator
        if spec.is_image and self.colour and (filters or not native):
            raise InputError("Atari.colour cannot go with Filters, Atari.mode or Atari.difficulty.")
        if native:
            shape = rom_info(self.game).screen_shape if filters else spec.frame_shape
            simulator = NativeSimulator(options, shape, num_envs, min(threads, num_envs), film)
        else:
            simulator = PythonSimulator(options, num_envs, not spec.is_image, self.mode, self.difficulty, film)
        rules = Rules(
            max_episode_steps=self.max_episode_frames // self.frame_skip,
            clip_rewards=self.clip_rewards,
            root_rewards=self.root_rewards,
            life_loss_terminal=self.life_loss_terminal,
            random_start_steps=self.random_start_steps,
            fire_action=self.fire_action(),
            fire_steps=self.fire_steps(),
            reseed_after_steps=self.reseed_after_steps,
            frame_filter=Pipeline(filters, self.frame_shape) if spec.is_image and (filters or not native) else None,
        )
        return Env(simulator, spec, rules, num_envs)

    def describe(self) -> str:
        spec = self.spec()
        seen = "colour" if self.colour else "grey"
        if not spec.is_image:
            seen = "bytes of RAM"
        facts = [
            f"{self.history} x {'x'.join(map(str, spec.frame_shape))} {seen}",
            f"{spec.num_actions} actions",
            f"skip {self.frame_skip}",
            f"sticky actions {self.sticky_probability:g}" if self.sticky_probability else "no sticky actions",
            f"cap {self.max_episode_frames:,} frames",
        ]
        if self.noop_max:
            facts.append("no-op starts")
        if self.random_start_steps:
            facts.append(f"up to {self.random_start_steps} random first actions")
        if self.fire:
            facts.append("FIRE to serve" if self.fire_action() is not None else "no FIRE among the actions")
        if self.life_loss_terminal:
            facts.append("a lost life ends the return")
        if self.clip_rewards:
            facts.append("clipped rewards")
        elif self.root_rewards:
            facts.append("the roots of rewards")
        if self.mode is not None:
            facts.append(f"mode {self.mode}")
        if self.difficulty is not None:
            facts.append(f"difficulty {self.difficulty}")
        return f"{self.game}: {', '.join(facts)}"
