"""What a run will need and do, worked out before it starts."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import zstandard

from agents import backend
from agents.base import Agent
from agents.config import Config
from agents.memory.replay import Replay, ReplayMemory
from agents.memory.rollout import Rollout
from agents.networks.builder import Network
from agents.parts.updates import Optimizer
from agents.registry import AGENTS
from envs.filters import Filters
from envs.game import Game
from envs.gym import Gym
from envs.observations import REVISION
from envs.settings import InputError
from runners.config.experiment import Experiment
from runners.config.resolve import schedule_steps
from runners.evaluation.play import envs_for
from runners.storage.checkpoints import COMPRESSION_LEVEL
from runners.system.hardware import available_memory_bytes, free_disk_bytes, show_bytes
from runners.system.paths import fixed
from runners.system.startup import gpu_hint
from runners.training.build import RandomPlayStats
from runners.training.duration import run_seconds, show_seconds
from runners.training.loop import Trainer
from runners.training.memory_estimates import batch_size, network_bytes, torso_pass_bytes, uses_device_store
from runners.training.request import Request

_LIBRARY_BYTES = 700e6  # Python, the backend and its compiled functions
_ENV_BYTES, _WORKER_BYTES = 2e6, 80e6
_FLOAT_COPIES = 24  # bytes held during an update for each byte of a batch of stacks
_POLICY_FILES = 20


def experience_bytes(config: Config) -> int:
    game = config[Game]
    return AGENTS[config[Experiment].agent].memory.size_bytes(config, game.spec(), game.num_envs)


def memory_bytes(config: Config) -> int:
    """An estimate of the whole process at its largest."""
    game, batch = config[Game], batch_size(config)
    stacks_bytes = (
        (batch + game.num_envs + config[Experiment].test_states) * game.spec().history * game.spec().frame_bytes
    )
    workers = game.workers(game.num_envs) + game.workers(envs_for(config[Experiment].eval_episodes, game))
    fixed = _LIBRARY_BYTES + game.num_envs * _ENV_BYTES + workers * _WORKER_BYTES + network_bytes(config, batch)[0]
    update_bytes = max(stacks_bytes * _FLOAT_COPIES, torso_pass_bytes(config, batch))
    return int(experience_bytes(config) + fixed + update_bytes)


def check_memory(config: Config) -> None:
    needed, available = memory_bytes(config), available_memory_bytes() + _LIBRARY_BYTES / 2  # half is loaded by now
    if needed <= available:
        return
    advice = f"Lower {type(config[Game]).__name__}.num_envs, the frame_shape, or the size of a batch or rollout."
    network, parameters = network_bytes(config, batch_size(config))
    if network > needed / 2:
        advice = f"The network has about {parameters:,} parameters. Lower Network.hidden_units, or the size of a batch."
    elif replay := config.get(Replay):
        stored = experience_bytes(config)
        fitting = int(0.95 * (available - needed + stored) * replay.capacity / stored) // 1000 * 1000
        if fitting > 0:
            advice = f"Replay.capacity = {replay.capacity:,} is too large; Replay.capacity = {fitting:_} would fit."
    raise InputError(
        f"This run needs {show_bytes(needed)} of memory, and {show_bytes(available)} is available. {advice}"
    )


def replay_disk_bytes(config: Config) -> int:
    """Before compression. Older checkpoints hold on to rows that the replay has overwritten."""
    replay, experiment = config.get(Replay), config[Experiment]
    if replay is None:
        return 0
    overlap = experiment.checkpoints_kept * min(replay.capacity, experiment.checkpoint_period_steps)
    return experience_bytes(config) * min(experiment.steps, replay.capacity + overlap) // replay.capacity


def weights_disk_bytes(agent: Agent) -> int:
    """In all of a run's checkpoints and policies."""
    state = sum(math.prod(variable.shape) for group in agent.variables.values() for variable in group)
    checkpoints = agent.config[Experiment].checkpoints_kept + 1  # one more while it is being written
    return 4 * (checkpoints * state + _POLICY_FILES * agent.network.count_params())


def disk_bytes(loop: Trainer, random_play: RandomPlayStats) -> int:
    agent, frames = loop.agent, random_play.held_out.array.tobytes()
    # Stacks repeat their frames as replay does not, and skilled play varies more than random play.
    ratio = min(1, 2 * len(zstandard.compress(frames, COMPRESSION_LEVEL)) / len(frames))
    return int(ratio * replay_disk_bytes(agent.config)) + weights_disk_bytes(agent)


def plan_lines(request: Request, loop: Trainer, random_play: RandomPlayStats, record: dict[str, Any]) -> Iterator[str]:
    config, agent, hardware = request.config, loop.agent, record["hardware"]
    experiment, game, replay, filters = config[Experiment], config[Game], config.get(Replay), config.get(Filters)
    processor = f"{hardware['cpu']}, {hardware['threads']} thread{'s' * (hardware['threads'] > 1)}"
    device = f"GPU {hardware['gpu']}" if hardware["gpu"] else "no GPU found, so training on the CPU"
    store = f"replay of {replay.capacity:,} steps" if replay else "rollout"
    store += ", with its frames on the device too" * uses_device_store(config)
    rows = {
        "TrainingRun": f"{request.run_dir}: {experiment.steps:,} steps, seed {experiment.seed}, {game.num_envs} envs",
        "Game": game.describe(),
        "Filters": filters and "; ".join(f"{k}: {', '.join(v)}" for k, v in filters.literals().items() if v),
        "Agent": f"{experiment.agent} ({AGENTS[experiment.agent].summary})",
        "Network": f"{config[Network].torso}, {agent.network.count_params():,} parameters",
        "Transfer": agent.transfer_note,
        "Recorded": isinstance(loop.memory, ReplayMemory) and loop.memory.demonstrations_note,
        "Device": f"{device} ({processor}), with {record['backend']}",
        "Kernels": f"{agent.path.name} ({agent.path.note})",
        "Memory": f"{store}: {show_bytes(experience_bytes(config))}; about {show_bytes(memory_bytes(config))} in all",
        "Disk": f"about {show_bytes(disk_bytes(loop, random_play))}",
        "Time": f"roughly {show_seconds(run_seconds(agent, random_play, hardware['threads']))} here, for all "
        f"{experiment.steps:,} steps",
    }
    return (f"{label + ':':<10}{text}" for label, text in rows.items() if text)


def notices(request: Request, loop: Trainer, random_play: RandomPlayStats) -> Iterator[str]:
    config = request.config
    experiment, replay, rollout = config[Experiment], config.get(Replay), config.get(Rollout)
    budget = f"Experiment.steps = {experiment.steps:,}"
    yield from request.notices
    if not backend.current().gpus() and (hint := gpu_hint(keras.backend.backend())):
        yield hint
    if (
        (gym := config.get(Gym))
        and gym.revision < REVISION
        and (gym.normalize_rewards or gym.reads_otherwise_at(REVISION))
    ):
        yield f"Gym.revision = {gym.revision} has faults that a new run does not: see CHANGELOG.md."
    if replay and experiment.steps <= replay.warmup_steps:
        yield f"{budget} ends within Replay.warmup_steps = {replay.warmup_steps:,}, so nothing will be learned."
    if rollout and experiment.steps <= rollout.length_steps * config[Game].num_envs:
        yield f"{budget} ends within the first rollout (Rollout.length_steps), so nothing will be learned."
    for field, act in (("eval_period_steps", "evaluates"), ("checkpoint_period_steps", "saves")):
        if experiment.steps < getattr(experiment, field):
            yield f"{budget} is less than Experiment.{field} = {getattr(experiment, field):,}; the end {act} anyway."
    rate, span = config[Optimizer].learning_rate, schedule_steps(config)
    if rate.levels[-1] == 0 and rate.steps(span)[-1] < experiment.steps:
        yield f"Optimizer.learning_rate is 0 from step {int(rate.steps(span)[-1]):,} on, short of {budget}."
    if (free := free_disk_bytes(fixed(request.run_dir))) < disk_bytes(loop, random_play):
        yield f"Only {show_bytes(free)} of disk is free, which may not be enough."
