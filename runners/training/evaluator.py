"""Evaluation during training, on envs and seeds of its own."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from agents.base import Agent
from agents.config import Config
from envs.env import Env
from envs.game import Game
from runners.config.experiment import Experiment
from runners.config.resolve import level_game
from runners.evaluation.play import MOST_ENVS, Player, Scores, level_name, play
from runners.storage.policies import Card, save_policy
from runners.training.assembly import build_env

MAIN_LEVEL = ""


class Evaluation(NamedTuple):
    levels: dict[str, Scores]
    save_policy: Callable[[Path], None]  # of the weights that were scored


class Evaluator:
    """Call `begin`, then `finish` until it answers. This one plays in `finish`, so training waits for it."""

    def __init__(self, config: Config, threads: int) -> None:
        self._config, self._threads = config, threads
        self._envs: dict[str, Env] = {}  # built when first needed, to keep the launch short

    def begin(self, agent: Agent, step: int) -> None:
        self._agent, self._step = agent, step

    def finish(self, should_stop: Callable[[], bool], wait: bool) -> Evaluation | None:
        """None if the games are still going on elsewhere, unless told to `wait`."""
        agent, step = self._agent, self._step
        levels = self(Player(agent.appraise, Card.of(agent, step)), step, should_stop)
        return Evaluation(levels, functools.partial(save_policy, agent, step))

    def __call__(self, player: Player, step: int, should_stop: Callable[[], bool] = lambda: False) -> dict[str, Scores]:
        """Scores by level name."""
        experiment, results = self._config[Experiment], {}
        for level in ({}, *experiment.eval_levels):
            name = level_name(level)
            if name not in self._envs:
                game, num_envs = level_game(self._config[Game], level), min(experiment.eval_episodes, MOST_ENVS)
                self._envs[name] = build_env(self._config, num_envs, self._threads, training=False, game=game)
            seed = (experiment.seed, step, *b"evaluation")
            results[name] = play(
                self._envs[name], player, experiment.eval_episodes, seed, experiment.eval_steps, should_stop=should_stop
            )
        return results

    def close(self) -> None:
        for env in self._envs.values():
            env.close()
