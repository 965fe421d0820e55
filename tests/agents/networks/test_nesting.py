"""Torsos that users write: models inside models, and layers that a policy file cannot hold."""

import keras
import numpy as np
import pytest
from keras import layers

from agents.networks.nesting import weighted_layers
from agents.networks.torsos import TORSOS, Torso
from agents.networks.transfer import Transfer, load_matching
from agents.policy_check import check_policy
from envs.protocol import Observation
from envs.settings import InputError

STATES = Observation(np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32))


def nested(x, builder):
    inner = keras.Input(x.shape[1:])
    block = keras.Model(inner, builder.hidden(builder.hidden(inner), "deeper"))
    return keras.Sequential([block, layers.Dense(32, name="last")])(x)


class Doubled(layers.Layer):
    def call(self, x):
        return 2 * x


@pytest.fixture
def with_torso(make_agent, monkeypatch):
    def make(build, bindings=None):
        monkeypatch.setitem(TORSOS, "theirs", Torso("a user's", build))
        return make_agent("dqn", {"Network.torso": "theirs"} | (bindings or {}))

    return make


def test_nested_layers_are_noisy_and_exported_and_transferred(with_torso):
    agent = with_torso(nested, {"Network.noisy": True})
    *inner, _, hidden, head = weighted_layers(agent.network)
    for std in (*hidden.weights[2:], *head.weights[2:]):
        std.assign(0 * std)
    assert [layer.name for layer in inner] == ["hidden1", "deeper1"]
    assert np.ptp(agent.acting_step(np.ones((8, 3), np.float32), None)[0], axis=0).min() > 1e-3
    check_policy(agent, STATES)
    np.testing.assert_allclose(agent.policy()(STATES.array), agent.assess(STATES)[0], atol=1e-6)
    other = with_torso(nested, {"Experiment.seed": 1})
    load_matching(agent.policy(), other.network, Transfer(), 2)
    np.testing.assert_allclose(other.assess(STATES)[0], agent.assess(STATES)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, builder: Doubled(name="mine")(x), "refuses the layer 'mine', a Doubled"),
        (lambda x, builder: layers.Lambda(lambda y: 2 * y)(x), "a Lambda"),
        (lambda x, builder: x * np.random.default_rng().normal(size=3).astype("float32"), "outputs differ"),
    ],
)
def test_a_policy_that_would_be_useless_is_refused(with_torso, build, message):
    with pytest.raises(InputError, match=message):
        check_policy(with_torso(build), STATES)


def test_the_refusal_comes_before_any_file(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(TORSOS, "theirs", Torso("a user's", lambda x, builder: Doubled()(x)))
    assert "a Doubled" in cli("--gin_file=cartpole_ddqn", "--gin_param=Network.torso='theirs'", status=2).err
    assert not list(tmp_path.iterdir())
