import dataclasses

import keras
import numpy as np
import pytest
from keras import ops

from agents.algorithms.iqn import IQN, quantiles_at
from agents.memory.replay import Batch, Window
from agents.networks.noisy import noise_on
from agents.parts.targets import Munchausen
from agents.registry import AGENTS
from envs.protocol import Observation

STATES = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def test_the_loss_weights_each_quantile_by_its_own_fraction():
    loss = IQN(kappa=2).loss_at(np.float32([[0.1, 0.8]]), np.float32([[0, 4]]), np.float32([[1, 3, 5]]))
    # The errors are 1, 3, 5 and -3, -1, 1, so the Huber losses are 0.5, 4, 8 and 4, 0.5, 0.5.
    expected = (0.1 * 12.5 + 0.2 * 4.5 + 0.8 * 0.5) / 3 / 2
    np.testing.assert_allclose([loss.per_sample[0], loss.errors[0]], [expected, 14 / 3], rtol=1e-6)


def test_munchausen_blends_the_quantiles_of_all_actions():
    quantiles = np.float32([[[0, 2], [-3, 3]]])
    policy = np.array([np.e, 1]) / (np.e + 1)
    batch = Batch(None, None, np.zeros(1, np.float32), None, None)
    _, following = Munchausen(temperature=1, alpha=0)(batch, IQN(), None, lambda _: quantiles)
    np.testing.assert_allclose(following[0], policy @ (quantiles[0] - np.log(policy)[:, None]), rtol=1e-5)


def test_q_is_the_mean_quantile_at_evenly_spaced_fractions(make_agent):
    agent = make_agent("btr", {"IQN.acting_fractions": 2})
    outputs = np.asarray(quantiles_at(ops.array([[0.25, 0.75]] * 4), agent.encoder, agent.network)(STATES))
    assert np.abs(outputs[..., 0] - outputs[..., 1]).min() > 1e-5
    np.testing.assert_allclose(agent.assess(Observation(STATES))[0], outputs.mean(axis=-1), atol=1e-6)


def test_a_sample_has_the_same_noise_at_every_fraction(make_agent):
    agent = make_agent("btr")
    with noise_on(agent.network):
        outputs = np.asarray(quantiles_at(ops.full((2, 5), 0.3), agent.encoder, agent.network)(STATES[[0, 0]]))
    assert np.ptp(outputs, axis=2).max() < 1e-6 < np.ptp(outputs, axis=0).min()


def test_it_learns_the_quantiles_of_a_random_reward(make_agent):
    agent, random = make_agent("iqn", {"IQN.kappa": 0.01, "IQN.acting_fractions": 4}), np.random.default_rng(0)
    states, zeros = np.ones((300, 32, 3), np.float32), np.zeros((300, 32), np.float32)
    for rate in (0.01, 0.001):
        rewards = random.uniform(0, 8, zeros.shape).astype(np.float32)
        agent.update(Batch(states, zeros.astype(np.int32), rewards, zeros, states), rate)
    assert np.asarray(agent.network(states[0, :1]))[0, 0] == pytest.approx([1, 3, 5, 7], abs=0.4)


@pytest.mark.parametrize("name", ["munchausen", "btr", "spr"])
def test_munchausens_online_policy_saves_a_pass(name, make_agent, monkeypatch):
    monkeypatch.setitem(AGENTS, name, dataclasses.replace(AGENTS[name], target=Munchausen))
    window = Window(
        np.stack([STATES] * 5, 1), np.zeros((4, 5), np.int32), None, *np.zeros((2, 4, 5), bool), np.ones((4, 5), bool)
    )
    ones = np.ones(4, np.float32)
    batch = Batch(STATES, np.zeros(4, np.int32), ones, ones, STATES + 1, extras={"window": window})
    flatten, passes = keras.layers.Flatten.call, []
    for online_policy in (False, True):
        agent, calls = make_agent(name, {"Munchausen.online_policy": online_policy}), []
        with monkeypatch.context() as patch:  # each pass through the torso ends in one
            patch.setattr(
                keras.layers.Flatten,
                "call",
                lambda layer, x, calls=calls: (calls.append(x.shape), flatten(layer, x))[1],
            )
            agent.loss(keras.tree.map_structure(ops.array, batch, none_is_leaf=False))
        passes.append(len(calls))
    assert passes[0] - passes[1] == 1


def test_any_seed_fits_the_backends_generators(make_agent):
    agent = make_agent("iqn", {"Experiment.seed": 2**40 + 5})
    assert np.asarray(agent.seeds.state).tolist() == [5, 0]
