import keras
import numpy as np
import pytest

from agents.memory.replay import Batch, Window
from agents.parts.updates import Update
from runners.training import checks

RANDOM = np.random.default_rng(0)


def window_of(following, valid, terminated):
    valid, actions = np.array(valid, bool), RANDOM.integers(2, size=np.shape(valid)).astype(np.int32)
    return Window(following, actions, np.zeros(valid.shape, np.float32), np.array(terminated, bool), ~valid, valid)


def test_the_prediction_loss_matches_a_naive_one(make_agent):
    agent = make_agent("spr", {"SPR.window_steps": 3, "Network.separate_value": True})
    agent.target_network.set_weights([RANDOM.normal(size=w.shape) for w in agent.target_network.get_weights()])
    states, following = np.float32(RANDOM.normal(size=(3, 3))), np.float32(RANDOM.normal(size=(3, 3, 3)))
    # A whole window, one cut by a time limit after two steps, and one whose second step ends the episode.
    window = window_of(following, [[1, 1, 1], [1, 1, 0], [1, 1, 0]], [[0, 0, 0], [0, 0, 0], [0, 1, 0]])

    def projected(network, features):
        streams = [network.get_layer(name).get_weights() for name in ("hidden1", "value_hidden1")]
        return np.concatenate([features @ kernel + bias for kernel, bias, *_ in streams], axis=-1)

    expected = np.zeros(3)
    for sample, steps in enumerate((3, 2, 1)):
        features = states[[sample]]
        for time in range(steps):
            features = np.asarray(agent.transition([features, np.eye(2)[[window.actions[sample, time]]]]))
            guess = np.asarray(agent.predictor(projected(agent.network, features)))[0]
            truth = projected(agent.target_network, following[sample, time])
            expected[sample] += (2 - 2 * guess @ truth / np.linalg.norm(guess) / np.linalg.norm(truth)) / 3
    np.testing.assert_allclose(agent.prediction_loss(keras.ops.array(states), window), expected, rtol=1e-4)


@pytest.mark.parametrize("weight", [0, 5])
def test_the_prediction_trains_its_parts_and_leaves_priorities_alone(make_agent, weight):
    agent = make_agent("bbf", {"SPR.weight": weight, "SPR.window_steps": 1})
    states, ones = np.float32(RANDOM.normal(size=(2, 3))), np.ones(2, np.float32)
    window = window_of(states[:, None], [[1], [1]], [[0], [0]])
    batch = Batch(states, np.int32([0, 1]), ones, ones, states, extras={"window": window})
    loss, q_loss = agent.loss(batch), super(type(agent), agent).loss(batch)
    np.testing.assert_allclose(loss.per_sample, q_loss.per_sample + weight * loss.metrics["spr_loss"], rtol=1e-5)
    np.testing.assert_allclose(loss.errors, q_loss.errors, rtol=1e-5)
    before = [part.get_weights()[0] for part in (agent.transition, agent.predictor)]
    agent.learn(keras.tree.map_structure(lambda x: x[None], batch, none_is_leaf=False), 0)
    after = [part.get_weights()[0] for part in (agent.transition, agent.predictor)]
    assert [not np.array_equal(*pair) for pair in zip(before, after, strict=True)] == [bool(weight)] * 2
    assert agent.policy().count_params() == agent.network.count_params()


# BBF as its config has it, but small. The checks reset at steps 300 and 600, and stop between them.
BBF = {
    "Augmentation.enabled": True,
    "Network.unit_features": True,
    "SPR.window_steps": 2,
    "Replay.n_step": ["geometric", "restarting", (0, 4), (250, 1)],
    "QLearning.discount": ["geometric", "restarting", (0, 0.5), (250, 0.75)],
    "QLearning.soft_target_rate": 0.2,
    "QLearning.act_with_average": True,
    "Optimizer.weight_decay": 0.1,
    "Optimizer.decay_biases": False,
}


def test_bbf_learns_from_pictures():
    assert checks.check_learns("bbf", BBF | {"Experiment.steps": 2400}) >= 0.9


def test_bbf_resumes_bit_for_bit_between_resets(monkeypatch):
    resets, restart = [], Update.restart
    monkeypatch.setattr(Update, "restart", lambda self: resets.append(1) or restart(self))
    checks.check_resumes("bbf", BBF)
    assert len(resets) == 4
