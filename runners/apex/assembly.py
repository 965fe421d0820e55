"""Builds the parts of an Ape-X run. Ray starts only when the learner does, so a dry run never starts it."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import keras

from agents.algorithms.apex import Apex, SharedReplay
from agents.base import Agent
from agents.config import Config
from agents.experience import Loss
from envs.game import Game
from envs.protocol import State
from envs.settings import InputError
from runners.apex.worker_config import WorkerConfig
from runners.config.experiment import Experiment
from runners.config.render import config_text
from runners.storage.policies import SavedPolicy
from runners.system import cluster
from runners.system.hardware import available_memory_bytes, show_bytes
from runners.system.paths import start_folder
from runners.training.build import RandomPlayStats, build_memory, place_frames, prepare
from runners.training.demonstrations import fill_replay
from runners.training.evaluator import Evaluator
from runners.training.loop import Trainer
from runners.training.memory_estimates import memory_bytes
from runners.training.request import Request

_WORKER_BYTES = 500e6


@runtime_checkable
class LearnsFromActors(Protocol):
    """An agent that Ape-X can train: actors compute first priorities with its loss and target networks."""

    loss: Callable[..., Loss]
    targets: Any


def describe(config: Config, ray_address: str | None) -> str:
    """Returns the line on actors in the plan that a run prints."""
    where = f"the Ray cluster at {ray_address}" if ray_address else "a local Ray"
    return f"{config[Apex].num_actors}, each with {config[Game].num_envs} envs, on {where}; this mode is not bit-exact"


def workers_bytes(config: Config) -> int:
    """Returns the RAM that a run's actors and evaluator need, or 0 for a run without actors."""
    apex = config.get(Apex)
    return int((apex.num_actors + 1) * _WORKER_BYTES) if apex else 0


def check_local_memory(config: Config) -> None:
    """Refuses a run whose workers would not fit in this machine's RAM beside the learner."""
    actors = config[Apex].num_actors
    spare = available_memory_bytes() - memory_bytes(config)
    needed = workers_bytes(config)
    if needed > spare:
        raise InputError(
            f"Apex.num_actors = {actors} and an evaluator need about {show_bytes(needed)} of memory, and the learner "
            f"leaves {show_bytes(spare)}. Lower it or Replay.capacity, or name a cluster with --ray_address."
        )


def make_worker_config(
    request: Request, random_play: RandomPlayStats, expert: SavedPolicy | None = None
) -> WorkerConfig:
    """Returns what a worker needs to rebuild the run. `expert` is the policy that plays the warm-up, if any."""
    return WorkerConfig(
        config_text(request.config, request.code.imports),
        request.code.sources,
        keras.backend.backend(),
        request.config[Apex].actor_cpus,
        tuple(random_play.scaling) if random_play.scaling else None,
        expert.path.read_bytes() if expert else None,
        str(start_folder()),
    )


def build_trainer(
    request: Request, threads: int, eager: bool, saved: State | None, ray_address: str | None
) -> tuple[Trainer, RandomPlayStats, Evaluator]:
    """Returns the learner, the statistics of random play, and the evaluator. `saved` is a checkpoint, if any."""
    cluster.require_ray()
    from runners.apex.learner import Learner
    from runners.apex.remote import RemoteEvaluator

    config = request.config
    if ray_address is None:
        check_local_memory(config)
    else:
        cluster.split_address(ray_address)
    agent, random_play, expert = prepare(config, threads, eager, saved)
    memory = build_memory(agent, config[Game].num_envs)
    if not (isinstance(memory, SharedReplay) and isinstance(agent, LearnsFromActors)):
        raise InputError(
            f"{config[Experiment].agent} cannot learn from actors: that takes a replay agent with `loss` and "
            "`targets`, as QAgent has, and a recipe made by `Recipe.with_actors`."
        )
    if type(agent).rewards is not Agent.rewards:
        raise InputError(f"{config[Experiment].agent} has actors, which cannot share what its `rewards` learns.")
    place_frames(memory, config)
    if not saved:
        fill_replay(memory, config)
    worker_config = make_worker_config(request, random_play, expert)
    return Learner(agent, memory, worker_config, ray_address), random_play, RemoteEvaluator(agent, worker_config)
