"""Estimates the RAM and GPU memory that a run will take, before anything large is built."""

import itertools
import math
from typing import NamedTuple

import keras

from agents import backend
from agents.algorithms.r2d2 import R2D2
from agents.config import Config
from agents.memory.replay import Replay
from agents.memory.rollout import Rollout
from agents.networks.builder import Builder, Network
from agents.networks.recurrent import GATES
from agents.networks.torsos import TORSOS
from agents.parts.heads import Head
from agents.parts.resets import seeded_initializers
from agents.registry import AGENTS
from envs.game import Game
from envs.settings import InputError
from runners.config.experiment import Experiment
from runners.evaluation.play import envs_for
from runners.system.hardware import available_memory_bytes, free_gpu_bytes, show_bytes

# Float32 copies of each weight: online, target, two moments, gradients and the policy, and a checkpoint of four.
_WEIGHT_BYTES = 4 * 10
_UNIT_BYTES = 4 * 6  # for each sample of a batch: before and after its activation, twice forward and once back
_TORSO_VALUE_BYTES = 6  # each is kept as a float32 for the way back, when half of them have a gradient at once
_FLOAT_COPIES = 24  # bytes held during an update for each byte of a batch of stacks
_LIBRARY_BYTES = 700e6  # Python, the backend and its compiled functions
_ENV_BYTES = 2e6
_WORKER_BYTES = 80e6
_CUDA_BYTES = 1.5e9  # CUDA's context, its kernels and the convolutions' workspace
_SMALLEST_FRAME_BYTES = 1024  # under this, a stack costs no more to send than a call does


class _TorsoSize(NamedTuple):
    parameters: int
    features: int
    values: int  # that its layers give for one sample


_torsos: dict[str, _TorsoSize] = {}


def batch_size(config: Config) -> int:
    """Returns how many observations the network sees in one update."""
    replay = config.get(Replay)
    if replay:
        sequences = config.get(R2D2)
        return replay.batch_size * (sequences.window_steps + 1 if sequences else 1)
    rollout = config.get(Rollout)
    return rollout.length_steps * config[Game].num_envs // rollout.minibatches if rollout else 0


def network_bytes(config: Config, samples: int) -> tuple[int, int]:
    """Returns the RAM that the network takes to learn from `samples` at once, and its number of parameters."""
    network, spec, head = config[Network], config[Game].spec(), config.get(Head)
    torso = TORSOS[network.torso_for(spec)]
    parameters, features, _ = _torso_size(config)
    hidden = torso.hidden_units if network.hidden_units is None else network.hidden_units
    if network.state_size:
        parameters += (features + network.recurrent_units) * GATES[str(network.recurrent)] * network.recurrent_units
        features += network.recurrent_units
    widths = [features, *hidden, spec.num_actions * (head.width if head else 1)]
    dense = sum(math.prod(pair) for pair in itertools.pairwise(widths))
    if network.separate_value:
        dense *= 2
    if network.noisy:
        dense *= 2
    parameters += dense
    return parameters * _WEIGHT_BYTES + samples * sum(widths[1:]) * _UNIT_BYTES, parameters


def torso_pass_bytes(config: Config, samples: int) -> int:
    """Returns the bytes that the torso, with any recurrent layer, holds while it learns from a batch."""
    return samples * _torso_size(config).values * _TORSO_VALUE_BYTES


def _torso_size(config: Config) -> _TorsoSize:
    network, spec = config[Network], config[Game].spec()
    key = repr((network, spec, TORSOS[network.torso_for(spec)]))
    if key not in _torsos:  # a sweep asks for each of its runs
        with seeded_initializers(0):  # which leaves Python's generator as it was
            model = keras.Model(*Builder(network, spec, export=True).features())
        outputs = keras.tree.flatten([operation.output for operation in model.operations])
        values = sum(math.prod(side or 1 for side in output.shape[1:]) for output in outputs)
        _torsos[key] = _TorsoSize(model.count_params(), model.output.shape[-1], values)
    return _torsos[key]


def network_gpu_bytes(config: Config) -> int:
    batch = batch_size(config)
    return int(_CUDA_BYTES + network_bytes(config, batch)[0] + torso_pass_bytes(config, batch))


def frames_gpu_bytes(config: Config, free_bytes: int) -> int:
    """Returns the most that stored frames take of a GPU with `free_bytes`, or 0 if they stay on the host."""
    game, settings = config[Game], config.get(Replay) or config.get(Rollout)
    if settings is None or settings.store == "host":
        return 0
    steps = settings.capacity if isinstance(settings, Replay) else settings.length_steps * game.num_envs
    size = steps * game.spec().frame_bytes
    # TensorFlow holds a variable twice while it is made. Its allocator takes powers of two, and gives nothing back.
    taken = 2 * 2 ** math.ceil(math.log2(size))
    fits = game.spec().frame_bytes >= _SMALLEST_FRAME_BYTES and taken + network_gpu_bytes(config) <= free_bytes
    return taken if fits or settings.store == "device" else 0


def uses_device_store(config: Config) -> bool:
    free = free_gpu_bytes(backend.visible_gpus())[:1] if backend.current().gpus() else []
    return frames_gpu_bytes(config, sum(free)) > 0


def experience_bytes(config: Config) -> int:
    """Returns the RAM of the full replay or rollout."""
    game = config[Game]
    return AGENTS[config[Experiment].agent].memory.size_bytes(config, game.spec(), game.num_envs)


def memory_bytes(config: Config) -> int:
    """Returns the RAM of the whole process at its largest."""
    game, batch = config[Game], batch_size(config)
    stacks_bytes = (
        (batch + game.num_envs + config[Experiment].test_states) * game.spec().history * game.spec().frame_bytes
    )
    workers = game.workers(game.num_envs) + game.workers(envs_for(config[Experiment].eval_episodes, game))
    fixed = _LIBRARY_BYTES + game.num_envs * _ENV_BYTES + workers * _WORKER_BYTES + network_bytes(config, batch)[0]
    update_bytes = max(stacks_bytes * _FLOAT_COPIES, torso_pass_bytes(config, batch))
    return int(experience_bytes(config) + fixed + update_bytes)


def check_memory(config: Config) -> None:
    """Refuses a run that would not fit in RAM, and says which setting to lower."""
    needed, available = memory_bytes(config), available_memory_bytes() + _LIBRARY_BYTES / 2  # half is loaded by now
    if needed <= available:
        return
    advice = f"Lower {type(config[Game]).__name__}.num_envs, the frame_shape, or the size of a batch or rollout."
    network, parameters = network_bytes(config, batch_size(config))
    replay = config.get(Replay)
    if network > needed / 2:
        advice = f"The network has about {parameters:,} parameters. Lower Network.hidden_units, or the size of a batch."
    elif replay:
        stored = experience_bytes(config)
        fitting = int(0.95 * (available - needed + stored) * replay.capacity / stored) // 1000 * 1000
        if fitting > 0:
            advice = f"Replay.capacity = {replay.capacity:,} is too large; Replay.capacity = {fitting:_} would fit."
    raise InputError(
        f"This run needs {show_bytes(needed)} of memory, and {show_bytes(available)} is available. {advice}"
    )
