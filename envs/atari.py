"""The Atari protocol."""

import math
from collections.abc import Sequence

from envs.ale import Console, NativeSimulator, PythonSimulator, cartridge
from envs.env import Env, Rules
from envs.filters import Filter, Pipeline
from envs.game import MAX_ENVS, MAX_FRAME_SIDE, MAX_HISTORY, Game
from envs.games import all_games, is_supported, parse_game
from envs.protocol import Simulator, Spec
from envs.settings import InputError, choose, nearest, setting

_LOST_SERVE_CHANCE = 1e-7


class Atari(Game):
    game: str = setting("pong", "the game's name, in any usual spelling")
    num_envs: int = setting(16, "games played at once", low=1, high=MAX_ENVS)
    observation: str = setting("screen", "what the agent sees", choices=("screen", "ram"))
    frame_shape: tuple[int, int] = setting(
        (84, 84), "height and width in pixels", low=1, high=MAX_FRAME_SIDE, when=lambda s: s.observation == "screen"
    )
    colour: bool = setting(False, "red, green and blue in place of grey", when=lambda s: s.observation == "screen")
    frame_skip: int = setting(4, "emulator frames a step; the last two are max-pooled", low=1, high=60)
    history: int = setting(4, "frames in an observation", low=1, high=MAX_HISTORY)
    sticky_probability: float = setting(0.0, "chance a frame that the last action repeats", low=0, high=1)
    max_episode_frames: int = setting(108_000, "frames at which a game is cut short", low=1, high=10**9)
    life_loss_terminal: bool = setting(False, "the learner treats a lost life as an end")
    clip_rewards: bool = setting(True, "the learner sees rewards clipped to [-1, 1]")
    root_rewards: bool = setting(
        False, "the learner sees each reward's root, in units of the smallest so far", when=lambda s: not s.clip_rewards
    )
    noop_max: int = setting(30, "a game starts after fewer than this many idle frames", low=0, high=1000)
    random_start_steps: int = setting(0, "a game starts with up to this many random actions", low=0, high=1000)
    fire: bool = setting(False, "press FIRE at the start and after a lost life")
    actions: str | tuple[str, ...] = setting(
        "minimal", "'minimal', 'full', or names such as ['NOOP', 'RIGHT', 'LEFT']", choices=("minimal", "full")
    )
    mode: int | None = setting(None, "the console's game mode", low=0)
    difficulty: int | None = setting(None, "the console's difficulty switch", low=0)
    # Seeding reloads the ROM, which costs as much as 300 steps.
    reseed_after_steps: int = setting(4000, "of each env; more reloads less, and makes a resume slower", low=0)

    def validate(self) -> None:
        name = parse_game(self.game)
        if name is None:
            raise InputError(f"Atari.game = {self.game!r} is not an Atari game.{nearest(self.game, all_games())}")
        if not is_supported(name.rom):
            raise InputError(f"Atari.game = {self.game!r} has no one-player version that the emulator supports.")
        if differing := [f"{key}={value!r}" for key, value in name.protocol.items() if getattr(self, key) != value]:
            raise InputError(f"Atari.game = {self.game!r} implies {', '.join(differing)}: set that, or say {name.rom}.")
        object.__setattr__(self, "game", name.rom)
        if self.max_episode_frames < self.frame_skip:
            raise InputError(f"Atari.max_episode_frames = {self.max_episode_frames} is less than Atari.frame_skip.")
        if not isinstance(self.actions, str):
            names = tuple(choose("Atari.actions", a.upper(), cartridge(self.game).legal_actions) for a in self.actions)
            if len(set(names)) < max(2, len(names)):
                raise InputError(f"Atari.actions = {list(self.actions)}: expected two or more different actions.")
            object.__setattr__(self, "actions", names)
        for field, offered in (("mode", "modes"), ("difficulty", "difficulties")):
            value = getattr(self, field)
            if value is not None and value not in (choices := getattr(cartridge(self.game), offered)):
                raise InputError(f"Atari.{field} = {value}: {self.game} has the {offered} {list(choices)}.")

    def spec(self) -> Spec:
        names = self.actions
        if isinstance(names, str):
            names = cartridge(self.game).minimal_actions if names == "minimal" else cartridge(self.game).legal_actions
        is_image = self.observation == "screen"
        screen = (*self.frame_shape, 3) if self.colour else self.frame_shape
        return Spec(screen if is_image else (128,), "uint8", self.history, is_image, names)

    def screen_shape(self) -> tuple[int, ...]:
        return cartridge(self.game).screen_shape

    def opening_seconds(self, threads: int) -> float:
        """The consoles load their ROMs one after another, and then again in threads, to be seeded."""
        return self.num_envs * cartridge(self.game).load_seconds * (1 + 1 / threads)

    def fire_action(self) -> int | None:
        """FIRE, or else a move with it. None where the game or the action set has no button."""
        names = self.spec().action_names
        with_button = sorted((name for name in names if "FIRE" in name), key=len)
        return names.index(with_button[0]) if self.fire and with_button else None

    def fire_steps(self) -> int:
        """Sticky actions may swallow any frame of a press, so it is held until one has all but surely got through."""
        if not 0 < self.sticky_probability < 1:
            return 1
        frames = math.log(_LOST_SERVE_CHANCE) / math.log(self.sticky_probability)
        return math.ceil(frames / self.frame_skip)

    def build(self, num_envs: int, filters: Sequence[Filter] = (), threads: int = 1, film: bool = False) -> Env:
        spec = self.spec()
        console = Console(self.game, spec.action_names, self.frame_skip, self.sticky_probability, self.noop_max)
        native = spec.is_image and self.mode is None and self.difficulty is None
        simulator: Simulator
        if spec.is_image and self.colour and (filters or not native):
            raise InputError("Atari.colour cannot go with Filters, Atari.mode or Atari.difficulty.")
        if native:
            shape = cartridge(self.game).screen_shape if filters else spec.frame_shape
            simulator = NativeSimulator(console, shape, num_envs, min(threads, num_envs), film)
        else:
            simulator = PythonSimulator(console, num_envs, not spec.is_image, self.mode, self.difficulty, film)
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
        seen = "bytes of RAM" if not spec.is_image else "colour" if self.colour else "grey"
        facts = [
            f"{self.history} x {'x'.join(map(str, spec.frame_shape))} {seen}",
            f"{spec.num_actions} actions",
            f"skip {self.frame_skip}",
            f"sticky actions {self.sticky_probability:g}" if self.sticky_probability else "no sticky actions",
            f"cap {self.max_episode_frames:,} frames",
            self.noop_max and "no-op starts",
            self.random_start_steps and f"up to {self.random_start_steps} random first actions",
            self.fire and ("FIRE to serve" if self.fire_action() is not None else "no FIRE among the actions"),
            self.life_loss_terminal and "a lost life ends the return",
            self.clip_rewards and "clipped rewards",
            self.root_rewards and not self.clip_rewards and "the roots of rewards",
            self.mode is not None and f"mode {self.mode}",
            self.difficulty is not None and f"difficulty {self.difficulty}",
        ]
        return f"{self.game}: {', '.join(str(fact) for fact in facts if fact)}"
