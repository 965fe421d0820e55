"""What a run will need and do, worked out before it starts."""

import math
import timeit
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
from envs.protocol import Observation
from envs.settings import InputError
from runners.config.experiment import Experiment
from runners.config.request import Request
from runners.config.resolve import schedule_steps
from runners.hardware import available_memory_bytes, free_disk_bytes, show_bytes
from runners.machine import gpu_hint
from runners.paths import fixed
from runners.storage.checkpoints import COMPRESSION_LEVEL
from runners.training.assembly import Survey
from runners.training.network_size import network_bytes
from runners.training.trainer import Trainer

_LIBRARY_BYTES = 700e6  # Python, the backend and its compiled functions
_ENV_BYTES = 2e6
_FLOAT_COPIES = 24  # bytes held during an update for each byte of a batch of stacks
_POLICY_FILES = 20
_TIMED_STATES = 32
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def experience_bytes(config: Config) -> int:
    game = config[Game]
    return AGENTS[config[Experiment].agent].memory.size_bytes(config, game.spec(), game.num_envs)


def memory_bytes(config: Config) -> int:
    """An estimate of the whole process at its largest."""
    game, batch = config[Game], _batch_size(config)
    stacks_bytes = (
        (batch + game.num_envs + config[Experiment].test_states) * game.spec().history * game.spec().frame_bytes
    )
    fixed = _LIBRARY_BYTES + game.num_envs * _ENV_BYTES + network_bytes(config, batch)[0]
    return int(experience_bytes(config) + fixed + stacks_bytes * _FLOAT_COPIES)


def _batch_size(config: Config) -> int:
    if replay := config.get(Replay):
        return replay.batch_size
    rollout = config.get(Rollout)
    return rollout.length_steps * config[Game].num_envs // rollout.minibatches if rollout else 0


def check_memory(config: Config) -> None:
    needed, available = memory_bytes(config), available_memory_bytes() + _LIBRARY_BYTES / 2  # half is loaded by now
    if needed <= available:
        return
    advice = f"Lower {type(config[Game]).__name__}.num_envs, the frame_shape, or the size of a batch or rollout."
    network, parameters = network_bytes(config, _batch_size(config))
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


def disk_bytes(loop: Trainer, survey: Survey) -> int:
    agent, frames = loop.agent, survey.held_out.array.tobytes()
    # Stacks repeat their frames as replay does not, and skilled play varies more than random play.
    ratio = min(1, 2 * len(zstandard.compress(frames, COMPRESSION_LEVEL)) / len(frames))
    return int(ratio * replay_disk_bytes(agent.config)) + weights_disk_bytes(agent)


def network_seconds(agent: Agent, held_out: Observation) -> float:
    """To act and learn for the whole run. Scaled up from a forward pass, which unlike an update changes nothing."""
    config, count = agent.config, min(_TIMED_STATES, len(held_out.array))
    steps, envs, batch = config[Experiment].steps, config[Game].num_envs, _batch_size(config)

    def timed(count: int) -> float:
        states = Observation(held_out.array[:count], None if held_out.mask is None else held_out.mask[:count])
        return min(timeit.repeat(lambda: agent.assess(states), number=1, repeat=3))  # the first call compiles

    call = timed(1)
    sample = max(0, timed(count) - call) / max(1, count - 1)
    updates = 0.0
    if replay := config.get(Replay):
        updates = max(0, steps - replay.warmup_steps) / replay.steps_per_update
    elif rollout := config.get(Rollout):
        updates = steps * rollout.epochs / batch
    acting = steps / envs * (call + (envs - 1) * sample)
    return acting + updates * agent.passes_per_sample() * (call + (batch - 1) * sample)


def show_seconds(seconds: float) -> str:
    unit, length = next((item for item in _UNITS.items() if seconds >= 2 * item[1]), ("second", 1))
    return f"{max(2, float(f'{seconds / length:.2g}')):,.0f} {unit}s"


def plan_lines(request: Request, loop: Trainer, survey: Survey, record: dict[str, Any]) -> Iterator[str]:
    config, agent, hardware = request.config, loop.agent, record["hardware"]
    experiment, game, replay, filters = config[Experiment], config[Game], config.get(Replay), config.get(Filters)
    processor = f"{hardware['cpu']}, {hardware['threads']} thread{'s' * (hardware['threads'] > 1)}"
    device = f"GPU {hardware['gpu']}" if hardware["gpu"] else "no GPU found, so training on the CPU"
    store = f"replay of {replay.capacity:,} steps" if replay else "rollout"
    rows = {
        "Run": f"{request.run_dir}: {experiment.steps:,} steps, seed {experiment.seed}, {game.num_envs} envs",
        "Game": game.describe(),
        "Filters": filters and "; ".join(f"{k}: {', '.join(v)}" for k, v in filters.literals().items() if v),
        "Agent": f"{experiment.agent} ({AGENTS[experiment.agent].summary})",
        "Network": f"{config[Network].torso}, {agent.network.count_params():,} parameters",
        "Transfer": agent.transfer_note,
        "Recorded": isinstance(loop.memory, ReplayMemory) and loop.memory.demonstrations_note,
        "Device": f"{device} ({processor}), with {record['backend']}",
        "Kernels": f"{agent.path.name} ({agent.path.note})",
        "Memory": f"{store}: {show_bytes(experience_bytes(config))}; about {show_bytes(memory_bytes(config))} in all",
        "Disk": f"about {show_bytes(disk_bytes(loop, survey))}",
        "Time": f"roughly {show_seconds(network_seconds(agent, survey.held_out))} here to act and learn for "
        f"{experiment.steps:,} steps; the env and evaluations come on top",
    }
    return (f"{label + ':':<10}{text}" for label, text in rows.items() if text)


def notices(request: Request, loop: Trainer, survey: Survey) -> Iterator[str]:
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
    if (free := free_disk_bytes(fixed(request.run_dir))) < disk_bytes(loop, survey):
        yield f"Only {show_bytes(free)} of disk is free, which may not be enough."
