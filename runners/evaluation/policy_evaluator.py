"""Playing a saved policy, under the protocol that it carries."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agents.base import choose_path
from agents.config import Config
from agents.networks.builder import Network
from agents.parts.exploration import Exploration
from envs.atari import Atari
from envs.env import Env
from envs.filters import Crop, Filters
from envs.game import Game
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding
from runners.config.resolve import build_game, build_part, layered, level_game, refuse_unused
from runners.evaluation.pictures import Camera
from runners.evaluation.play import Player, Scores, envs_for, play
from runners.evaluation.saliency import Saliency
from runners.evaluation.video import Film
from runners.storage import risks, trust
from runners.storage.policies import SavedPolicy
from runners.storage.recordings import Recorder, protocol_of
from runners.system.paths import shown


class PolicyEvaluator:
    """A policy, and the games to try it on. `overrides` may change the protocol, if the policy still fits."""

    def __init__(self, policy: SavedPolicy, overrides: Sequence[Binding] = (), threads: int = 1) -> None:
        trust.require(game_risks(policy, overrides), shown(policy.path), policy.allow_imports)
        bindings = layered(_carried(policy), overrides)
        game, filters = build_game(bindings)
        policy.check_fits(game, "--eval")
        parts = [game, filters, build_part(Experiment, bindings), build_part(Network, bindings)]
        parts += [build_part(Exploration, bindings)] * (policy.card.output_kind == "q_values")
        self.config = Config(filter(None, parts))
        refuse_unused(bindings.values(), self.config, f"--eval of {policy.card.agent} on {game.game}")
        card = dataclasses.replace(policy.card, bindings={name: binding.value for name, binding in bindings.items()})
        self.path = choose_path(policy.model, self.config[Network])
        self.player = Player.of(dataclasses.replace(policy, card=card), self.path)
        self.game, self.levels, self._threads = game, self.config[Experiment].eval_levels, threads
        for level in self.levels:
            level_game(game, level)
        self.filmed = False

    def seed(self, round_number: int = 0) -> tuple[int, ...]:
        """Not the seeds of any evaluation during training, on which the best policy was picked."""
        return (self.config[Experiment].seed, round_number, *b"trial")

    def env(self, num_envs: int, film: bool = False, level: dict[str, Any] | None = None) -> Env:
        filters = self.config.get(Filters)
        game = level_game(self.config[Game], level or {})
        return game.build(
            envs_for(num_envs, game), filters.chain(training=False) if filters else (), self._threads, film
        )

    def recorder(self, folder: Path, player: str) -> Recorder:
        return Recorder(folder, self.game.spec(), protocol_of(self.config, training=False), player)

    def score(
        self,
        episodes: int,
        video: Path | None = None,
        video_minutes: float = 10,
        level: dict[str, Any] | None = None,
        saliency: bool = False,
        recorder: Recorder | None = None,
    ) -> Scores:
        """If the video fails, stderr says why, and `filmed` is False."""
        with contextlib.ExitStack() as stack:
            env, film = None, Film(video, video_minutes) if video else None
            if film:
                stack.callback(film.close)
                with film.guarded():
                    env = self.env(episodes, True, level)
                    film.start(env.simulator.pictures_per_second, functools.partial(self.camera, env, saliency))
            env = stack.enter_context(contextlib.closing(env or self.env(episodes, False, level)))
            scores = play(env, self.player, episodes, self.seed(), spectator=film, recorder=recorder)
        if film and film.failure:
            print(f"Note: {film.failure}", file=sys.stderr, flush=True)
        self.filmed = bool(film and not film.failure)
        return scores

    def camera(self, env: Env, saliency: bool, sink: Callable[[np.ndarray], bool]) -> Camera:
        filters = self.config.get(Filters)
        cropped = any(isinstance(step, Crop) for step in (filters.chain(training=False) if filters else ()))
        sees_screen = isinstance(self.game, Atari) and env.spec.is_image and not cropped
        return Camera(env, self.player.card, sink, Saliency(self.player, env.spec) if saliency else None, sees_screen)


def _carried(policy: SavedPolicy) -> list[Binding]:
    return [Binding(name, value, str(policy.path), inherited=True) for name, value in policy.card.bindings.items()]


def game_risks(policy: SavedPolicy, overrides: Sequence[Binding] = ()) -> list[trust.Risk]:
    """In what the policy chooses and the user has not overridden. Building a Gym may already import."""
    carried = _carried(policy)
    bindings = layered(carried, overrides)
    chosen = {binding.name: binding.value for binding in carried if bindings.get(binding.name) is binding}
    return list(risks.in_bindings(chosen, str(bindings["Gym.game"].value))) if "Gym.game" in bindings else []
