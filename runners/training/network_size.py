"""The memory that a network will take, known before its dense layers are built."""

import itertools
import math
import random

import keras

from agents.algorithms.r2d2 import R2D2
from agents.config import Config
from agents.memory.replay import Replay
from agents.memory.rollout import Rollout
from agents.networks.builder import Builder, Network
from agents.networks.recurrent import GATES
from agents.networks.torsos import TORSOS
from agents.parts.heads import Head
from envs.game import Game

# Float32 copies of each weight: online, target, two moments, gradients and the policy, and a checkpoint of four.
_WEIGHT_BYTES = 4 * 10
_UNIT_BYTES = 4 * 6  # for each sample of a batch: before and after its activation, twice forward and once back
_torsos: dict[str, tuple[int, int]] = {}


def batch_size(config: Config) -> int:
    if replay := config.get(Replay):
        sequences = config.get(R2D2)
        return replay.batch_size * (sequences.window_steps + 1 if sequences else 1)
    rollout = config.get(Rollout)
    return rollout.length_steps * config[Game].num_envs // rollout.minibatches if rollout else 0


def network_bytes(config: Config, samples: int) -> tuple[int, int]:
    """An estimate, and the number of parameters behind it."""
    network, spec, head = config[Network], config[Game].spec(), config.get(Head)
    torso = TORSOS[network.torso_for(spec)]
    if (key := repr((network, spec, torso))) not in _torsos:  # a sweep asks for each of its runs
        _torsos[key] = _measure_torso(Builder(network, spec, export=True))
    parameters, features = _torsos[key]
    hidden = torso.hidden_units if network.hidden_units is None else network.hidden_units
    if network.state_size:
        parameters += (features + network.recurrent_units) * GATES[str(network.recurrent)] * network.recurrent_units
        features += network.recurrent_units
    widths = [features, *hidden, spec.num_actions * (head.width if head else 1)]
    dense = sum(math.prod(pair) for pair in itertools.pairwise(widths))
    parameters += dense * (1 + network.separate_value) * (1 + bool(network.noisy))
    return parameters * _WEIGHT_BYTES + samples * sum(widths[1:]) * _UNIT_BYTES, parameters


def _measure_torso(builder: Builder) -> tuple[int, int]:
    """Its parameters and its features. Keras seeds initializers from Python's generator, which is put back."""
    before = random.getstate()
    try:
        inputs, features = builder.features()
    finally:
        random.setstate(before)
    return keras.Model(inputs, features).count_params(), features.shape[-1]
