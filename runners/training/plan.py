"""What a run will need and do, worked out before it starts."""

import math
from collections.abc import Iterator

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
from envs.words import counted
from runners.config.experiment import Experiment
from runners.config.resolve import schedule_steps
from runners.storage.checkpoints import COMPRESSION_LEVEL
from runners.storage.record import RunRecord
from runners.system.hardware import free_disk_bytes, show_bytes
from runners.system.paths import fixed
from runners.system.startup import gpu_hint
from runners.training.build import RandomPlayStats
from runners.training.duration import run_seconds, show_seconds
from runners.training.loop import Trainer
from runners.training.memory_estimates import experience_bytes, memory_bytes, uses_device_store
from runners.training.request import Request

_POLICY_FILES = 20


def replay_disk_bytes(config: Config) -> int:
    """Returns the size of the saved replay before compression. Older checkpoints keep overwritten rows too."""
    replay, experiment = config.get(Replay), config[Experiment]
    if replay is None:
        return 0
    overlap = experiment.checkpoints_kept * min(replay.capacity, experiment.checkpoint_period_steps)
    return experience_bytes(config) * min(experiment.steps, replay.capacity + overlap) // replay.capacity


def weights_disk_bytes(agent: Agent) -> int:
    """Returns the size of the weights in all of a run's checkpoints and policies."""
    state = sum(math.prod(variable.shape) for group in agent.variables.values() for variable in group)
    checkpoints = agent.config[Experiment].checkpoints_kept + 1  # one more while it is being written
    return 4 * (checkpoints * state + _POLICY_FILES * agent.network.count_params())


def disk_bytes(loop: Trainer, random_play: RandomPlayStats) -> int:
    agent, frames = loop.agent, random_play.held_out.array.tobytes()
    # Stacks repeat their frames as replay does not, and skilled play varies more than random play.
    ratio = min(1, 2 * len(zstandard.compress(frames, COMPRESSION_LEVEL)) / len(frames))
    return int(ratio * replay_disk_bytes(agent.config)) + weights_disk_bytes(agent)


def plan_lines(request: Request, loop: Trainer, random_play: RandomPlayStats, record: RunRecord) -> Iterator[str]:
    """Returns the lines that a launch prints before it trains."""
    config, agent, hardware = request.config, loop.agent, record.hardware
    experiment, game, replay, filters = config[Experiment], config[Game], config.get(Replay), config.get(Filters)
    processor = f"{hardware['cpu']}, {counted(hardware['threads'], 'thread')}"
    device = f"GPU {hardware['gpu']}" if hardware["gpu"] else "no GPU found, so training on the CPU"
    store = f"replay of {replay.capacity:,} steps" if replay else "rollout"
    if uses_device_store(config):
        store += ", with its frames on the device too"
    duration = show_seconds(run_seconds(agent, random_play, hardware["threads"]))
    rows = {
        "Run": f"{request.run_dir}: {experiment.steps:,} steps, seed {experiment.seed}, {game.num_envs} envs",
        "Game": game.describe(),
        "Filters": _describe_filters(filters) if filters else None,
        "Agent": f"{experiment.agent} ({AGENTS[experiment.agent].summary})",
        "Network": f"{config[Network].torso}, {agent.network.count_params():,} parameters",
        "Transfer": agent.transfer_note,
        "Recorded": loop.memory.demonstrations_note if isinstance(loop.memory, ReplayMemory) else None,
        "Device": f"{device} ({processor}), with {record.backend}",
        "Kernels": f"{agent.path.name} ({agent.path.note})",
        "Memory": f"{store}: {show_bytes(experience_bytes(config))}; about {show_bytes(memory_bytes(config))} in all",
        "Disk": f"about {show_bytes(disk_bytes(loop, random_play))}",
        "Time": f"roughly {duration} here, for all {experiment.steps:,} steps",
    }
    return (f"{label + ':':<10}{text}" for label, text in rows.items() if text)


def _describe_filters(filters: Filters) -> str:
    return "; ".join(f"{field}: {', '.join(names)}" for field, names in filters.literals().items() if names)


def notices(request: Request, loop: Trainer, random_play: RandomPlayStats) -> Iterator[str]:
    """Yields what the user should know before training, such as a budget too short to learn anything."""
    config = request.config
    experiment, replay, rollout = config[Experiment], config.get(Replay), config.get(Rollout)
    budget = f"Experiment.steps = {experiment.steps:,}"
    yield from request.notices
    hint = None if backend.current().gpus() else gpu_hint(keras.backend.backend())
    if hint:
        yield hint
    gym = config.get(Gym)
    if gym and (gym.reads_otherwise_at(REVISION) or (gym.has_byte_numbers and not gym.scale_bytes)):
        yield "This run reads its observations as an earlier release did. A new run does better: see CHANGELOG.md."
    if replay and experiment.steps <= replay.warmup_steps:
        yield f"{budget} ends within Replay.warmup_steps = {replay.warmup_steps:,}, so nothing will be learned."
    if rollout and experiment.steps <= rollout.length_steps * config[Game].num_envs:
        yield f"{budget} ends within the first rollout (Rollout.length_steps), so nothing will be learned."
    rate, span = config[Optimizer].learning_rate, schedule_steps(config)
    if rate.levels[-1] == 0 and rate.steps(span)[-1] < experiment.steps:
        yield f"Optimizer.learning_rate is 0 from step {int(rate.steps(span)[-1]):,} on, short of {budget}."
    free = free_disk_bytes(fixed(request.run_dir))
    if free < disk_bytes(loop, random_play):
        yield f"Only {show_bytes(free)} of disk is free, which may not be enough."
