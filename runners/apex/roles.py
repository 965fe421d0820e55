"""The two roles that a worker can have: actor and evaluator. Both are plain objects, which also run without Ray."""

import dataclasses
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agents.algorithms.apex import Apex, compile_errors, published_variables, with_scaled_exploration
from agents.base import Agent
from agents.clock import QLearning
from agents.config import Config
from agents.memory.outbox import Chunk, Outbox
from agents.memory.replay import Replay
from agents.networks.scaling import Scaling
from envs.game import Game
from runners.apex.worker_config import WorkerConfig
from runners.config.experiment import Experiment
from runners.evaluation.play import Player, Scores
from runners.storage.policies import load_policy, save_policy
from runners.training.build import build_agent, build_env
from runners.training.evaluator import Evaluator
from runners.training.loop import Loop

Weights = list[np.ndarray]


class ActorResult(NamedTuple):
    """A chunk of experience that an actor has played."""

    chunk: Chunk
    seconds: float  # that the actor took to play it


def weights_of(agent: Agent) -> Weights:
    """Returns the values of the variables that the learner sends to its workers."""
    return [np.asarray(variable.numpy()) for variable in published_variables(agent)]


def _scaling(worker_config: WorkerConfig) -> Scaling | None:
    return Scaling(*worker_config.scaling) if worker_config.scaling else None


def _assign_weights(agent: Agent, weights: Weights) -> None:
    for variable, value in zip(published_variables(agent), weights, strict=True):
        variable.assign(value)


class Actor:
    """Runs the single-process loop at its own exploration rate, and collects the steps to send to the learner."""

    def __init__(self, config: Config, worker_config: WorkerConfig, index: int, seed: int) -> None:
        apex = config[Apex]
        replay = config[Replay]
        num_envs = config[Game].num_envs
        parts = {name: with_scaled_exploration(part, apex.rung(index)) for name, part in config.parts.items()}
        parts["Experiment"] = dataclasses.replace(config[Experiment], seed=seed)
        if not config[QLearning].average_acts:  # or the learner sends its target network too
            # As in the paper, an actor has no older network: each load of weights is a whole target period.
            parts["QLearning"] = dataclasses.replace(config[QLearning], target_period_steps=1, soft_target_rate=None)
        self._weight_loads = itertools.count(1)
        actor_config = Config(parts.values(), config.ignored)
        self.agent: Any = build_agent(actor_config, _scaling(worker_config))
        self._errors_of = compile_errors(self.agent) if replay.prioritized else None
        self._outbox = Outbox(
            actor_config, self.agent.spec, num_envs, discount=self.agent.discount, chunk_steps=apex.chunk_steps
        )
        env = build_env(actor_config, num_envs, worker_config.threads, training=True)
        self.loop = Loop(
            env, self.agent, self._outbox, replay.warmup_steps, _warmup_player(worker_config.warmup_policy)
        )
        self.loop.start()

    def __call__(self, step: int, weights: Weights | None) -> ActorResult:
        """Plays one chunk, with new `weights` if there are any. `step` is the learner's, which schedules follow."""
        started = time.monotonic()
        if weights is not None:
            _assign_weights(self.agent, weights)
            self.agent.targets.copy_if_due(next(self._weight_loads))
        self.loop.step = step
        while not self._outbox.is_full:
            self.loop.iterate()
        return ActorResult(self._outbox.take(self._errors_of), time.monotonic() - started)


def _warmup_player(policy_file: bytes | None) -> Player | None:
    if policy_file is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "expert.keras").write_bytes(policy_file)
        return Player.of(load_policy(Path(folder, "expert.keras"), "Replay.warmup_policy", allow_imports=True))


class EvalWorker:
    """Scores weights. It also returns their policy file, since the learner has other weights by then."""

    def __init__(self, config: Config, worker_config: WorkerConfig) -> None:
        self.agent = build_agent(config, _scaling(worker_config))
        self._evaluator = Evaluator(config, worker_config.threads)

    def __call__(self, step: int, weights: Weights) -> tuple[dict[str, Scores], bytes]:
        _assign_weights(self.agent, weights)
        levels = self._evaluator(Player.of_agent(self.agent, step), step)
        with tempfile.TemporaryDirectory() as folder:
            save_policy(self.agent, step, Path(folder, "policy.keras"))
            return levels, Path(folder, "policy.keras").read_bytes()


ROLES: dict[str, Callable[..., Callable[..., Any]]] = {"Actor": Actor, "EvalWorker": EvalWorker}
