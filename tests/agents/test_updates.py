import keras
import numpy as np
import pytest

from agents.algorithms.apex import published_variables
from agents.experience import Loss
from agents.memory.replay import Batch
from agents.parts.updates import Optimizer, Update
from envs.settings import InputError


def descend(settings, gradients, rate=0.1, eager=False):
    """Where [1, 1] ends up after steps with these gradients, taken in one call."""
    weights = keras.Variable(np.ones(2, np.float32))
    update = Update(lambda batch: Loss(keras.ops.sum(batch * weights, axis=1)), [weights], [], settings, eager=eager)
    assert update(np.float32(gradients)[:, None], rate).updates == len(gradients)
    return weights.numpy()


@pytest.mark.parametrize("eager", [False, True])
def test_adam_matches_the_paper(eager):
    gradients, expected, first, second = np.array([[3, -4], [1, 2], [0, 5]]), np.ones(2), 0, 0
    for count, gradient in enumerate(gradients, 1):
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        expected -= 0.1 * (first / (1 - 0.9**count)) / np.sqrt(second / (1 - 0.999**count))
    np.testing.assert_allclose(descend(Optimizer(epsilon=1e-12), gradients, eager=eager), expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_epsilon_can_come_after_the_bias_correction(name):
    """With a constant gradient, both corrected moments are that gradient's."""
    settings = Optimizer(name=name, epsilon=1, epsilon_after_correction=True)
    np.testing.assert_allclose(descend(settings, [[1, 3]] * 3), [1 - 0.3 / 2, 1 - 0.3 * 3 / 4], rtol=1e-4)


def test_centred_rmsprop_after_clipping_by_the_global_norm():
    clipped = np.array([0.6, -0.8])
    expected = 1 - 0.1 * clipped / np.sqrt(0.05 * clipped**2 - (0.05 * clipped) ** 2 + 0.01)
    found = descend(Optimizer(name="rmsprop", epsilon=0.01, max_gradient_norm=1), [[3, -4]])
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_weight_decay_is_decoupled():
    np.testing.assert_allclose(descend(Optimizer(weight_decay=0.5), [[0, 0]]), [0.95, 0.95])


def learn(agent, step):
    observations, ones = np.ones((1, 2, 3), np.float32), np.ones((1, 2), np.float32)
    agent.learn(Batch(observations, ones.astype(np.int32), 5 * ones, ones, observations), step)
    return agent.network.get_weights()[0], agent.target_network.get_weights()[0]


def test_hard_targets_are_copied_once_a_period(make_agent):
    agent = make_agent("dqn", {"QLearning.target_period_steps": 100})
    initial = agent.network.get_weights()[0]
    online, target = learn(agent, 99)
    assert (target == initial).all() and (online != initial).any()
    assert (learn(agent, 104)[1] == online).all() and (learn(agent, 199)[1] == online).all()


def test_soft_targets_move_every_update(make_agent):
    agent = make_agent("dqn", {"QLearning.soft_target_rate": 0.25})
    initial = agent.network.get_weights()[0]
    online, target = learn(agent, 10**6)
    np.testing.assert_allclose(target, 0.75 * initial + 0.25 * online, atol=1e-6)


def test_an_online_log_policy_shares_the_pass_that_learns_and_takes_no_gradient(linear_agent, monkeypatch):
    bindings = {"Munchausen.online_policy": True, "Munchausen.temperature": 1, "Optimizer.name": "sgd"}
    agent = linear_agent("munchausen", {}, bindings | {"Optimizer.learning_rate": 0.1})
    passes, call = [], agent.network.call
    monkeypatch.setattr(agent.network, "call", lambda *args, **kwargs: passes.append(1) or call(*args, **kwargs))
    zeros = np.zeros((1, 1), np.float32)
    agent.learn(Batch(np.zeros((1, 1, 3), "f"), zeros.astype(np.int32), zeros, zeros, np.ones((1, 1, 3), "f")), 0)
    assert len(passes) == 1
    np.testing.assert_allclose(agent.network.get_weights()[-1], [-0.1 * 0.9 * np.log(2), 0], atol=1e-6)


def test_scalars_reach_the_loss_under_their_own_names():
    weights = keras.Variable(np.ones(1, np.float32))
    update = Update(lambda batch, a=0, b=0: Loss(batch[:, 0] * weights + 10 * a + b), [weights], [], Optimizer())
    given = [{"b": 2, "a": 1}, {"a": 3}, {"b": 3}]
    losses = [update(np.zeros((1, 1, 1), np.float32), 0, **scalars).metrics["loss"][0] for scalars in given]
    assert losses == [12, 30, 3]


def test_adam_takes_its_betas():
    # With no running averages, each step is the learning rate against the gradient's sign.
    found = descend(Optimizer(adam_betas=(0, 0), epsilon=1e-12), [[3, -4], [-1, -9]])
    np.testing.assert_allclose(found, [1, 1.2], rtol=1e-5)


def test_weight_decay_can_spare_biases():
    kernel, bias = keras.Variable(np.ones((1, 1), np.float32)), keras.Variable(np.ones(1, np.float32))
    settings = Optimizer(weight_decay=0.5, decay_biases=False)
    Update(lambda batch: Loss(batch @ kernel + 0 * bias), [kernel, bias], [], settings)(np.zeros((1, 1, 1), "f"), 0.1)
    assert [kernel.numpy().item(), bias.numpy().item()] == pytest.approx([0.95, 1])


def test_ddpg_can_act_with_its_average_and_actors_are_sent_it(make_agent):
    agent = make_agent("ddpg", {"QLearning.soft_target_rate": 0.25, "QLearning.act_with_average": True})
    bias = agent.target_network.get_layer("head_actions").bias
    bias.assign([9])
    states = np.ones((1, 3), np.float32)
    np.testing.assert_allclose([agent.unit_actions(states), agent.policy()(states)], 1, atol=1e-4)
    assert any(variable is bias for variable in published_variables(agent))


def test_any_keras_optimizer_by_name():
    found = descend(Optimizer(name="sgd", kwargs={"momentum": 0.5}), [[1, 2], [0, 0]])
    np.testing.assert_allclose(found, [0.85, 0.7], rtol=1e-6)
    with pytest.raises(InputError, match="momentun"):
        Optimizer(name="sgd", kwargs={"momentun": 0.5}).build()


def test_the_gradient_norm_is_reported_before_clipping():
    weights = keras.Variable(np.ones(2, np.float32))
    update = Update(
        lambda batch: Loss(keras.ops.sum(batch * weights, 1)), [weights], [], Optimizer(max_gradient_norm=1)
    )
    assert float(update(np.float32([[[3, -4]]]), 0.1).metrics["gradient_norm"][0]) == pytest.approx(5)


@pytest.mark.parametrize("averaged", [False, True])
def test_the_average_can_act_and_be_exported(make_agent, averaged):
    agent = make_agent("dqn", {"QLearning.soft_target_rate": 0.25, "QLearning.act_with_average": averaged})
    learn(agent, 0)
    states = np.ones((1, 3), np.float32)
    online, average = (np.asarray(network(states))[..., 0] for network in (agent.network, agent.target_network))
    assert np.abs(online - average).max() > 0.01
    found = [agent.acting_step(states, None)[0], agent.policy()(states)]
    np.testing.assert_allclose(found, [average if averaged else online] * 2, atol=1e-6)
