"""Playing a saved policy, under the protocol that it carries."""

import contextlib
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agents.config import Config
from agents.parts.exploration import Exploration
from envs.env import Env
from envs.filters import Filters
from envs.game import Game
from envs.settings import InputError
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding
from runners.config.resolve import build_game, build_part, layered, level_game, refuse_unused
from runners.evaluation.pictures import Camera
from runners.evaluation.play import MOST_ENVS, Player, Scores, play
from runners.evaluation.video import video_sink
from runners.storage.policies import Policy


class Trial:
    """A policy, and the games to try it on. `overrides` may change the protocol, if the policy still fits."""

    def __init__(self, policy: Policy, overrides: Sequence[Binding] = (), threads: int = 1) -> None:
        carried = [
            Binding(name, value, str(policy.path), inherited=True) for name, value in policy.card.bindings.items()
        ]
        bindings = layered(carried, overrides)
        _refuse_hidden_import(bindings.get("Gym.game"))
        game, filters = build_game(bindings)
        policy.check_fits(game, "--eval")
        parts = [game, filters, build_part(Experiment, bindings)]
        parts += [build_part(Exploration, bindings)] * (policy.card.output_kind == "q_values")
        self.config = Config(filter(None, parts))
        refuse_unused(bindings.values(), self.config, f"--eval of {policy.card.agent} on {game.game}")
        card = dataclasses.replace(policy.card, bindings={name: binding.value for name, binding in bindings.items()})
        self.player = Player.of(dataclasses.replace(policy, card=card))
        self.game, self.levels, self._threads = game, self.config[Experiment].eval_levels, threads
        for level in self.levels:
            if "game" in level:
                _refuse_hidden_import(bindings["Experiment.eval_levels"]._replace(value=level["game"]))
            level_game(game, level)

    def seed(self, round_number: int = 0) -> tuple[int, ...]:
        """Not the seeds of any evaluation during training, on which the best policy was picked."""
        return (self.config[Experiment].seed, round_number, *b"trial")

    def env(self, num_envs: int, film: bool = False, level: dict[str, Any] | None = None) -> Env:
        filters = self.config.get(Filters)
        game = level_game(self.config[Game], level or {})
        return game.build(
            min(num_envs, MOST_ENVS), filters.chain(training=False) if filters else (), self._threads, film
        )

    def score(
        self, episodes: int, video: Path | None = None, video_minutes: float = 10, level: dict[str, Any] | None = None
    ) -> Scores:
        with contextlib.ExitStack() as stack:
            env, camera = stack.enter_context(contextlib.closing(self.env(episodes, bool(video), level))), None
            if video:
                sink = stack.enter_context(video_sink(video, env.simulator.pictures_per_second, video_minutes))
                camera = Camera(env, self.player.card, sink)
            return play(env, self.player, episodes, self.seed(), spectator=camera)


def _refuse_hidden_import(game: Binding | None) -> None:
    """Gymnasium imports the module in "module:id", and a file from a stranger must not choose what runs."""
    module, colon, _ = str(game.value).partition(":") if game and game.inherited else ("", "", "")
    if game and colon and module not in sys.modules:
        raise InputError(f"{game.origin} plays {game.value}, which imports {module}. To allow that, name it in --game.")
