"""Plays a saved policy, with the env settings that its file carries."""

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
from envs.filters import Crop, Filter, Filters
from envs.game import Game
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding
from runners.config.resolve import build_game, build_part, layered, level_game, refuse_unused
from runners.evaluation.pictures import Camera
from runners.evaluation.play import Player, Scores, envs_for, play
from runners.evaluation.saliency import Saliency
from runners.evaluation.video import VideoRecorder
from runners.storage import risks, trust
from runners.storage.policies import SavedPolicy
from runners.storage.recordings import Recorder, protocol_of
from runners.system.paths import shown


class PolicyEvaluator:
    """Builds envs for a saved policy, and scores it. `overrides` may change the env, if the policy still fits."""

    def __init__(self, policy: SavedPolicy, overrides: Sequence[Binding] = (), threads: int = 1) -> None:
        trust.require(game_risks(policy, overrides), shown(policy.path), policy.allow_imports)
        bindings = layered(_saved_bindings(policy), overrides)
        game, filters = build_game(bindings)
        policy.check_fits(game, "--eval")
        parts = [game, filters, build_part(Experiment, bindings), build_part(Network, bindings)]
        if policy.card.output_kind == "q_values":
            parts.append(build_part(Exploration, bindings))
        self.config = Config(filter(None, parts))
        refuse_unused(bindings.values(), self.config, f"--eval of {policy.card.agent} on {game.game}")
        card = dataclasses.replace(policy.card, bindings={name: binding.value for name, binding in bindings.items()})
        self.path = choose_path(policy.model, self.config[Network])
        self.player = Player.of(dataclasses.replace(policy, card=card), self.path)
        self.game = game
        self.levels = self.config[Experiment].eval_levels
        self._threads = threads
        for level in self.levels:
            level_game(game, level)  # refuses a bad level before anything is played
        self.wrote_video = False

    def seed(self, round_number: int = 0) -> tuple[int, ...]:
        """Returns a seed that no evaluation in training used, since the best policy was picked on those."""
        return (self.config[Experiment].seed, round_number, *b"trial")

    def env(self, num_envs: int, film: bool = False, level: dict[str, Any] | None = None) -> Env:
        """Returns a new Env of up to `num_envs` envs. With `film`, its simulator also gives colour pictures."""
        game = level_game(self.config[Game], level or {})
        return game.build(envs_for(num_envs, game), self._filters(), self._threads, film)

    def recorder(self, folder: Path, player: str) -> Recorder:
        """Returns a recorder that keeps episodes in `folder`, marked as played by `player`."""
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
        """Plays `episodes` episodes, and writes the first to `video`. If that fails, stderr says why."""
        with contextlib.ExitStack() as stack:
            env = None
            filming = VideoRecorder(video, video_minutes) if video else None
            if filming:
                stack.callback(filming.close)
                with filming.guarded():
                    env = self.env(episodes, film=True, level=level)
                    filming.start(env.simulator.pictures_per_second, functools.partial(self.camera, env, saliency))
            if env is None:  # no video was asked for, or the env cannot be built to draw
                env = self.env(episodes, level=level)
            stack.callback(env.close)
            scores = play(env, self.player, episodes, self.seed(), observer=filming, recorder=recorder)
        if filming and filming.failure:
            print(f"Note: {filming.failure}", file=sys.stderr, flush=True)
        self.wrote_video = filming is not None and not filming.failure
        return scores

    def camera(self, env: Env, saliency: bool, sink: Callable[[np.ndarray], bool]) -> Camera:
        """Returns a camera that draws each step of `env`, and hands the pictures to `sink`."""
        cropped = any(isinstance(step, Crop) for step in self._filters())
        sees_screen = isinstance(self.game, Atari) and env.spec.is_image and not cropped
        return Camera(env, self.player.card, sink, Saliency(self.player, env.spec) if saliency else None, sees_screen)

    def _filters(self) -> list[Filter]:
        filters = self.config.get(Filters)
        return filters.chain(training=False) if filters else []


def _saved_bindings(policy: SavedPolicy) -> list[Binding]:
    return [Binding(name, value, str(policy.path), inherited=True) for name, value in policy.card.bindings.items()]


def game_risks(policy: SavedPolicy, overrides: Sequence[Binding] = ()) -> list[trust.Risk]:
    """Returns the policy's env settings that could run code, leaving out those that the user has overridden.

    Call it before the game is built, since building a Gym may already import a module.
    """
    saved = _saved_bindings(policy)
    bindings = layered(saved, overrides)
    chosen = {binding.name: binding.value for binding in saved if bindings.get(binding.name) is binding}
    return list(risks.in_bindings(chosen, str(bindings["Gym.game"].value))) if "Gym.game" in bindings else []
