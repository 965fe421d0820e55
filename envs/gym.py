"""Any Gymnasium env, by its id."""

import contextlib
import copy
import dataclasses
import functools
import importlib
import math
import pickle
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import spaces

from envs import contract, retro
from envs.actions import actions_for, check_bounds, has_parts
from envs.env import Env, Rules
from envs.errors import BrokenContract, EnvError, blamed_on
from envs.filters import Filter, Pipeline, resized
from envs.game import MAX_ENVS, MAX_FRAME_SIDE, MAX_HISTORY, Game
from envs.games import all_games
from envs.gym_simulator import GymSimulator
from envs.literals import plain
from envs.observations import LAYOUTS, REVISION, Reader
from envs.protocol import Simulator, Spec, random_actions
from envs.settings import InputError, nearest, setting
from envs.workers import WorkerSimulator
from envs.wrappers import Wrappers, layers, named, refuse_running_statistics, remember_classes, wrap, wrapper_classes

# Packages that register their ids only when they are imported, by the start of those ids.
_PROVIDERS = {
    "SuperMarioBros": "gym_super_mario_bros",
    "MiniGrid-": "minigrid",
    "BabyAI-": "minigrid",
    "MinAtar/": "minatar.gym",
    retro.PREFIX: "envs.retro",
    "qcade/": "envs.probes",
}
_WATCHED_STEPS = 30
_BAD_CALL = re.compile(r"__init__\(\) (got|missing|takes)|unexpected keyword|takes no arguments|must inherit")


class _EnvFacts(NamedTuple):
    """What one instance of the env showed when it was opened and reset."""

    observations: spaces.Space
    actions: spaces.Space
    has_mask: bool
    can_render: bool
    is_stacked: bool
    time_limits: list[int]


class Gym(Game):
    game: str = setting("CartPole-v1", "a Gymnasium id")
    kwargs: dict[str, Any] | None = setting(None, "arguments for gymnasium.make")
    wrappers: Wrappers = setting((), "innermost first, such as ['my.Wrapper', ('my.Shaping', {'bonus': 0.1})]")
    num_envs: int = setting(8, "games played at once", low=1, high=MAX_ENVS)
    processes: int = setting(0, "workers that step the envs; 0 steps them here", low=0, high=MAX_ENVS, neutral=True)
    layout: str = setting("auto", "which arrays are pictures", choices=LAYOUTS, when=lambda s: s.layout_matters)
    frame_shape: tuple[int, int] = setting(
        (84, 84),
        "height and width that screens are resized to",
        low=1,
        high=MAX_FRAME_SIDE,
        when=lambda s: s.pictorial,
    )
    grayscale: bool = setting(True, "turn colour screens grey", when=lambda s: s.pictorial)
    frame_skip: int = setting(1, "times that each action repeats", low=1, high=60)
    history: int | None = setting(None, "frames in an observation; 4 of a screen, else 1", low=1, high=MAX_HISTORY)
    joint_actions: bool | None = setting(
        None,
        "each combination of an action's parts is one choice; None: if the agent needs that",
        when=lambda s: s.has_action_parts,
    )
    max_episode_steps: int = setting(27_000, "cuts a game short if its own limit has not", low=1, high=10**9)
    clip_rewards: bool = setting(False, "the learner sees rewards clipped to [-1, 1]")
    scale_bytes: bool = setting(
        True,
        "the network divides bytes that are no picture by their upper bound",
        when=lambda s: s.scale_bytes or s.has_byte_numbers,
    )
    normalize_observations: bool = setting(False, "by their running mean and standard deviation, inside the network")
    normalize_rewards: bool = setting(False, "the learner sees rewards over the standard deviation of returns")
    revision: int = setting(REVISION, "of how observations are read; a run keeps its own", low=1, high=REVISION)
    logged_info: tuple[str, ...] = setting((), "keys of a game's last info to log, as in ['is_success']", neutral=True)

    @classmethod
    def clean(cls, name: str, value: Any) -> Any:
        is_wrappers = name == "wrappers" and isinstance(value, (list, tuple))
        return super().clean(name, tuple(map(named, value)) if is_wrappers else value)

    def validate(self) -> None:
        for key in self.logged_info:
            if not re.fullmatch(r"\w[\w./ -]*", key) or self.logged_info.count(key) > 1:
                raise InputError(f"Gym.logged_info: {key!r} is there twice, or is no plain name for a column.")

    def make(self, render: bool = False) -> gymnasium.Env:
        with blamed_on(self.game):
            return wrap(self._unwrapped(render), self.wrappers)

    def _unwrapped(self, render: bool) -> gymnasium.Env:
        try:
            for prefix, module in _PROVIDERS.items():
                if self.game.startswith(prefix) and self.game not in gymnasium.registry:
                    getattr(importlib.import_module(module), "register_envs", lambda: None)()
            if self.game not in gymnasium.registry and ":" not in self.game:  # "module:id" registers on import
                known = [*all_games(), *(name for name in gymnasium.registry if not name.startswith("ALE/"))]
                raise InputError(
                    f"The game {self.game!r} is neither an Atari game nor a Gymnasium id.{nearest(self.game, known)}"
                )
            options: dict[str, Any] = {"render_mode": "rgb_array"} if render else {}
            kwargs = plain(self.kwargs or {})  # a copy, so that an env cannot change the run's config
            return gymnasium.make(self.game, disable_env_checker=True, **kwargs | options)
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            if "pygame" in str(error) or (isinstance(error, TypeError) and not _BAD_CALL.search(str(error))):
                raise
            raise InputError(f"Gym.game = {self.game!r} with Gym.kwargs = {self.kwargs} fails: {error}") from None

    @functools.cached_property
    def _facts(self) -> _EnvFacts:
        with blamed_on(self.game), contextlib.closing(self.make()) as env:
            for name in ("observation_space", "action_space"):
                space = getattr(env, name, None)
                if not isinstance(space, spaces.Space):
                    raise BrokenContract(f"{name} must be one of gymnasium.spaces, and is {space!r}")
            contract.watch(env)
            _, info = contract.from_reset(env.reset(seed=0))
            can_render = "rgb_array" in env.metadata.get("render_modes", ())
            is_stacked = any(isinstance(wrapper, gymnasium.wrappers.FrameStackObservation) for wrapper in layers(env))
            specs = [wrapper.spec for wrapper in layers(env) if isinstance(wrapper, gymnasium.wrappers.TimeLimit)]
            limits = [spec.max_episode_steps for spec in specs if spec and spec.max_episode_steps]
            has_mask = "action_mask" in info
            return _EnvFacts(env.observation_space, env.action_space, has_mask, can_render, is_stacked, limits)

    @functools.cached_property
    def _reader(self) -> Reader:
        return self._reader_for(self.layout)

    def _reader_for(self, layout: str, revision: int | None = None) -> Reader:
        space, stacked = self._facts.observations, self._facts.is_stacked
        return Reader(space, layout, self.grayscale, self.frame_shape, stacked, revision or self.revision)

    def reads_otherwise_at(self, revision: int) -> bool:
        return self._reader_for(self.layout, revision).parts != self._reader.parts

    def action_space(self) -> spaces.Space:
        return self._facts.actions

    @property
    def pictorial(self) -> bool:
        return any(part.is_screen for part in self._reader.parts)

    @property
    def layout_matters(self) -> bool:
        if self.layout in ("auto", "byte_screens"):
            return self._reader_for("auto").parts != self._reader_for("byte_screens").parts
        return any(len(part.space.shape) > 1 for part in self._reader.parts)

    @property
    def has_byte_numbers(self) -> bool:
        return bool(self._reader.byte_spans())

    @property
    def cap_steps(self) -> int:
        """The step at which an episode is cut: `max_episode_steps`, or the env's own limit if that comes first."""
        own = (math.ceil(limit / self.frame_skip) for limit in self._facts.time_limits)
        return min([self.max_episode_steps, *own])

    @property
    def has_action_parts(self) -> bool:
        return has_parts(self._facts.actions)

    def screen_shape(self) -> tuple[int, ...]:
        return self._reader.shape

    def spec(self) -> Spec:
        reader, actions = self._reader, actions_for(self._facts.actions, bool(self.joint_actions))
        return Spec(
            (*self.frame_shape, *reader.shape[2:]) if reader.is_screen else reader.shape,
            reader.dtype,
            self.history or (4 if reader.is_screen else 1),
            reader.is_screen,
            actions.names,
            actions.low,
            actions.high,
            masked=self._facts.has_mask and actions.can_be_masked,
            picture=reader.picture,
            action_parts=actions.parts,
            normalized=self.normalize_observations,
            byte_spans=reader.byte_spans() if self.scale_bytes else (),
        )

    def check(self) -> None:
        check_bounds(self._facts.actions)
        env, random = self.make(), np.random.default_rng(0)
        contract.watch(env)
        seen: list[Any] = []

        def keep(observation: Any) -> Any:
            seen.append(copy.deepcopy(observation))
            return observation

        watched = gymnasium.wrappers.TransformObservation(env, keep, None)
        coloured = [part for part in self._reader.parts if part.is_coloured and self.grayscale]
        with contextlib.closing(self._assemble(self._simulator([watched]), 1, ())) as played:
            refuse_running_statistics(env)
            played.reset(0)
            for _ in range(_WATCHED_STEPS if coloured else 1):
                if played.step(random_actions(played.spec, played.observation, random)).episodes:
                    seen.pop()  # the next episode's first
                    break
        stack = next((part for part in coloured if part.channels_move_along(seen)), None)
        if stack:
            raise InputError(
                f"The three channels of {self.game}'s {stack.name} are successive frames, and turning them grey would "
                "blend them. Set Gym.layout = 'planes'."
            )
        if not self._facts.can_render or type(env.unwrapped).__module__.startswith("gymnasium."):
            return
        picture = None
        # Training needs no pictures, so an env may fail to draw here, as on a node with no display.
        with contextlib.suppress(EnvError, InputError), blamed_on(self.game), self.make(render=True) as env:
            env.reset(seed=0)
            picture = env.render()
        if picture is not None:
            with blamed_on(self.game):
                contract.check_render(picture)

    def build(self, num_envs: int, filters: Sequence[Filter] = (), threads: int = 1, film: bool = False) -> Env:
        make = functools.partial(Gym._simulator_of, film=film and self._facts.can_render, filtered=bool(filters))
        processes = self.workers(num_envs)
        if not processes:
            return self._assemble(make(self, range(num_envs)), num_envs, filters)
        # A worker imports what these come from. What a notebook or a script defined crosses by value.
        own, wrappers = _own_specs(self.game), wrapper_classes(self.wrappers)
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        facts = self._facts

        def in_worker(envs: range) -> Simulator:
            remember_classes(wrappers)
            gymnasium.registry.update({name: pickle.loads(own[name]) for name in own.keys() & {settings["game"]}})
            game = Gym(**settings)
            vars(game)["_facts"] = facts  # so that the worker opens no env only to look at it
            try:
                return make(game, envs)
            except InputError:  # it may be built on another of them. Loading them all can import much
                gymnasium.registry.update({name: pickle.loads(entry) for name, entry in own.items()})
                return make(game, envs)

        return self._assemble(WorkerSimulator(self.game, in_worker, num_envs, processes), num_envs, filters)

    def workers(self, num_envs: int) -> int:
        """Returns how many worker processes step `num_envs` envs.

        No worker holds more envs than one in training does, since many simulators allow only one in a process.
        """
        if self.game.startswith(retro.PREFIX):
            return num_envs
        if not self.processes:
            return 0
        envs_in_a_worker = math.ceil(self.num_envs / self.processes)
        return min(num_envs, max(self.processes, math.ceil(num_envs / envs_in_a_worker)))

    def _simulator_of(self, envs: range, film: bool, filtered: bool) -> Simulator:
        return self._simulator([self.make(render=film and env == 0) for env in envs], filtered)

    def _simulator(self, envs: list[gymnasium.Env], filtered: bool = False) -> Simulator:
        """Returns a simulator of `envs`. It resizes screens itself, unless filters need them whole."""
        spec, reader = self.spec(), self._reader

        def shrunk(observation: Any) -> np.ndarray:
            return resized(reader(observation).astype(np.uint8), self.frame_shape)

        shape, read = (spec.frame_shape, shrunk) if spec.is_image and not filtered else (reader.shape, reader)
        return GymSimulator(envs, spec, shape, self.frame_skip, read, self.logged_info)

    def _assemble(self, simulator: Simulator, num_envs: int, filters: Sequence[Filter]) -> Env:
        spec = self.spec()
        rules = Rules(
            max_episode_steps=self.max_episode_steps,
            clip_rewards=self.clip_rewards,
            frame_filter=Pipeline(filters, self.frame_shape) if filters else None,
        )
        return Env(simulator, spec, rules, num_envs)

    def describe(self) -> str:
        spec, space = self.spec(), self._facts.actions
        actions = f"{spec.num_actions} {'masked' if spec.masked else spec.action_kind} actions"
        if spec.action_parts:
            actions = f"actions in parts of {', '.join(map(str, spec.action_parts))} choices"
            if spec.masked:
                actions = f"masked {actions}"
        elif has_parts(space):
            actions += ", rounded to whole numbers" if spec.continuous else f", the combinations of {space}"
        shape = "x".join(map(str, spec.observation_shape))
        facts = [f"observations of {shape} (from {self._reader.describe()})"]
        if self.pictorial:
            facts.append("grey screens" if self.grayscale else "colour screens")
        if spec.history > 1:
            facts.append(f"{spec.history} frames stacked")
        facts += [actions, f"cap {self.cap_steps:,} steps"]
        if self.workers(self.num_envs):
            facts.append(f"in {self.workers(self.num_envs)} worker processes")
        if self.normalize_observations:
            facts.append("normalised observations")
        if self.normalize_rewards:
            facts.append("normalised rewards")
        if self.wrappers:
            names = [wrapper if isinstance(wrapper, str) else wrapper[0] for wrapper in self.wrappers]
            facts.append(f"wrapped in {', '.join(names)}")
        return f"{self.game}{self.kwargs or ''}: {', '.join(facts)}"


def _own_specs(game: str) -> dict[str, bytes]:
    """Returns the Gymnasium registrations that the program has made, pickled for a worker."""
    specs = {}
    for name, entry in gymnasium.registry.items():
        if name == game or not str(entry.entry_point).startswith(("gymnasium.", "ale_py.", "envs.", "mini")):
            try:
                specs[name] = cloudpickle.dumps(entry)
            except (pickle.PicklingError, TypeError) as error:
                if name == game:
                    raise InputError(f"Gym.processes: what makes {game} cannot be sent to a worker: {error}.") from None
    return specs
