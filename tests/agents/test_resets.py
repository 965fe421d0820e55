import numpy as np
import pytest

from agents.clock import Clock, QLearning, Resets
from agents.config import Config
from agents.memory.replay import Batch
from agents.schedules import Schedule

ON = {"Resets.enabled": True, "Resets.period_steps": 1000, "Resets.kept_share": 0.75}


def test_schedules_restart_at_each_reset_and_the_last_period_is_whole():
    discount = QLearning(discount=["geometric", "restarting", (0, 0.9), (20, 0.999)])
    clock = Clock(Config([Resets(enabled=True, period_steps=100), discount]), 350)
    assert [clock.last_reset_step(step) for step in (99, 100, 299, 300, 900)] == [0, 100, 200, 200, 200]
    assert [clock.discount(step, 0) for step in (0, 10, 99, 110, 310)] == pytest.approx([0.9, 0.99, 0.999, 0.99, 0.999])
    assert clock.at(Schedule.parse(["geometric", (0, 16), (220, 1)]), 110) == pytest.approx(4)


@pytest.mark.parametrize(
    ("name", "shrunk", "drawn"),
    [
        ("dqn", ["network.conv2"], ["network.hidden1", "network.head_q"]),
        ("ddpg", ["network.conv1", "critic.conv1"], ["network.head_actions", "critic.hidden1"]),
        ("bbf", ["network.conv3", "transition.transition2"], ["network.head_value"]),
    ],
)
def test_the_encoder_keeps_its_share_and_the_rest_starts_again(make_agent, name, shrunk, drawn):
    agent = make_agent(name, ON | {"Augmentation.enabled": True})
    layers = [getattr(agent, model).get_layer(layer) for model, layer in (path.split(".") for path in shrunk + drawn)]
    for layer in layers:
        layer.set_weights([np.full(weight.shape, 100.0) for weight in layer.weights])
    assert [agent.resetter.reset_if_due(step) for step in (999, 1008, 1016)] == [False, True, False]
    for layer, kept in zip(layers, [75] * len(shrunk) + [0] * len(drawn), strict=True):
        kernel, bias = layer.get_weights()
        assert (bias == kept).all() and 0 < np.abs(kernel - kept).max() < 1


def test_a_reset_reaches_the_target_and_the_optimizer_and_never_repeats_a_draw(make_agent):
    agent = make_agent("dqn", ON | {"QLearning.soft_target_rate": 1e-6, "Optimizer.learning_rate": 1e-6})
    states, ones = np.ones((1, 2, 3), np.float32), np.ones((1, 2), np.float32)
    kernels, counts = [], []
    for step in (0, 8, 1000, 2000):
        agent.learn(Batch(states, ones.astype(np.int32), ones, ones, states), step)
        kernels.append(agent.network.get_weights()[0])
        counts.append(int(agent.update.optimizer.iterations))
        np.testing.assert_allclose(agent.target_network.get_weights()[0], kernels[-1], atol=1e-4)
    assert counts == [1, 2, 1, 1]
    assert list(np.abs(np.diff(kernels, axis=0)).max(axis=(1, 2)) > 0.01) == [False, True, True]


def test_frozen_layers_are_left_alone(make_agent):
    agent = make_agent("dqn", ON | {"Transfer.frozen_layers": 1})
    before = agent.network.get_weights()
    assert agent.resetter.reset_if_due(1000)
    assert [np.array_equal(before[i], agent.network.get_weights()[i]) for i in (0, 2)] == [True, False]
