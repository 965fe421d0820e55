"""Evaluation during training, on envs and seeds of its own."""

import copy
import functools
import threading
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import NamedTuple

from agents import backend
from agents.base import Agent
from agents.config import Config
from envs.env import Env
from envs.game import Game
from runners.config.experiment import Experiment
from runners.config.resolve import level_game
from runners.evaluation.play import Interrupted, Player, Scores, envs_for, level_name, play
from runners.storage.policies import save_policy
from runners.training.build import build_agent, build_env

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
        """Returns the evaluation, or None if it is still going on in the background and `wait` is False."""
        agent, step = self._agent, self._step
        levels = self(Player.of_agent(agent, step), step, should_stop)
        return Evaluation(levels, functools.partial(save_policy, agent, step))

    def __call__(self, player: Player, step: int, should_stop: Callable[[], bool] = lambda: False) -> dict[str, Scores]:
        """Plays every level, and returns the scores by level name."""
        experiment, results = self._config[Experiment], {}
        for level in ({}, *experiment.eval_levels):
            name = level_name(level)
            if name not in self._envs:
                game = level_game(self._config[Game], level)
                num_envs = envs_for(experiment.eval_episodes, game)
                self._envs[name] = build_env(self._config, num_envs, self._threads, training=False, game=game)
            seed = (experiment.seed, step, *b"evaluation")
            results[name] = play(
                self._envs[name], player, experiment.eval_episodes, seed, experiment.eval_steps, should_stop=should_stop
            )
        return results

    def close(self) -> None:
        for env in self._envs.values():
            env.close()


class BackgroundEvaluator(Evaluator):
    """Plays with a copy of the agent, in a thread, so that one long episode does not leave a large machine idle."""

    def __init__(self, config: Config, threads: int) -> None:
        super().__init__(config, threads)
        self._thread, self._closing = futures.ThreadPoolExecutor(1), threading.Event()
        self._copy: Agent | None = None

    def begin(self, agent: Agent, step: int) -> None:
        self._copy = self._copy or build_agent(agent.config, agent.blueprint.scaling)
        self._copy.restore(copy.deepcopy(agent.state()))
        super().begin(self._copy, step)
        self._playing = self._thread.submit(super().finish, self._closing.is_set, True)

    def finish(self, should_stop: Callable[[], bool], wait: bool) -> Evaluation | None:
        while wait and not futures.wait([self._playing], timeout=0.1).done:
            if should_stop():
                raise Interrupted
        return self._playing.result() if self._playing.done() else None

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown()
        super().close()


def evaluator_for(config: Config, threads: int) -> Evaluator:
    in_background = config[Experiment].eval_in_background
    if in_background is None:  # elsewhere the cores are busy either way, and the logs of a resumed run stay the same
        in_background = bool(backend.current().gpus())
    return (BackgroundEvaluator if in_background else Evaluator)(config, threads)
