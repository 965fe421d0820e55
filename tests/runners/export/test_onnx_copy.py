"""onnxruntime gives the outputs of every agent and torso, those added later too."""

import keras
import numpy as np
import pytest

from agents.networks.scaling import measure_scaling
from agents.networks.torsos import TORSOS
from agents.registry import AGENTS
from envs.game import Game
from envs.protocol import Observation, random_actions
from runners.config.gin_files import Binding, read_gin_files
from runners.config.resolve import resolve
from runners.evaluation.play import Player
from runners.export.onnx_copy import write_onnx
from runners.storage.policies import load_policy, save_policy
from runners.training.build import build_agent
from runners.training.checks import probe_config

pytestmark = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="the export runs on TensorFlow")
onnxruntime = pytest.importorskip("onnxruntime")

PONG = {"Atari.game": "pong", "Atari.frame_shape": (44, 44)}
OPTIONS = {  # spread over the torsos, since each conversion takes a second
    "nature": {"Network.activation": "gelu", "Network.normalization": "layer"},
    "small": {"Network.activation": "silu", "Network.normalization": "batch", "Network.max_pool": True},
    "impala": {"Network.spectral_norm": True, "Network.pooling": "max", "Network.pooled_side": 4},
    "board": {"Network.pooling": "average", "Network.unit_features": True},
    "mlp": {"Network.activation": "elu", "Network.shared_bias": True, "Network.dropout": 0.1},
}
WITH_OWN_LAYERS = ("spr", "bbf", "btr")
# Agents that differ only in their targets or their actors export the same network.
NETWORKS = {
    (recipe.agent, recipe.head, recipe.switches): name
    for name, recipe in AGENTS.items()
    if not (recipe.distributed or name in (*WITH_OWN_LAYERS, "r2d2"))  # test_recurrent.py plays r2d2's copy
}


def check(config, folder):
    game, random = config[Game], np.random.default_rng(0)
    env, seen = game.build(1), []
    env.reset(0)
    for _ in range(20):
        seen.append(env.step(random_actions(env.spec, env.observation, random)).successor.array)
    env.close()
    observations = np.concatenate(seen)
    frames = observations.reshape(len(seen), env.spec.history, *env.spec.frame_shape)[:, -1]
    agent = build_agent(config, measure_scaling(env.spec, frames))
    for variable in agent.network.trainable_variables:  # or zero biases would hide a wrong one
        variable.assign_add(0.02 * random.standard_normal(variable.shape, np.float32))
    save_policy(agent, 0, folder / "policy.keras")
    policy = load_policy(folder / "policy.keras")
    player = Player.of(policy)
    write_onnx(policy, observations[:9], folder / "policy.onnx")
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    assert [(end.name, end.shape[0]) for end in session.get_inputs()] == [("observations", "batch")]
    (outputs,) = session.run([agent.output_kind], {"observations": observations[9:]})
    np.testing.assert_allclose(outputs, player.assess(Observation(observations[9:]))[0], atol=1e-4, rtol=1e-4)
    assert np.ptp(outputs, axis=0).max() > 1e-5


@pytest.mark.parametrize("agent", NETWORKS.values())
def test_every_agent(agent, tmp_path):
    game = "CartPole-v1" if "discrete" in AGENTS[agent].agent.action_spaces else "Pendulum-v1"
    check(probe_config(agent, game, {"Gym.kwargs": None}), tmp_path)


@pytest.mark.parametrize("agent", WITH_OWN_LAYERS)
def test_the_papers_that_bring_layers_of_their_own(agent, tmp_path):
    smaller = [Binding("Atari.game", "pong"), Binding("Network.hidden_units", [32])]
    check(resolve(read_gin_files([agent]).bindings, smaller), tmp_path)


@pytest.mark.parametrize("torso", list(TORSOS))
def test_every_torso(torso, tmp_path):
    check(probe_config("dqn", "pong", PONG | {"Network.torso": torso} | OPTIONS.get(torso, {})), tmp_path)
