import contextlib

import gymnasium
import keras
import numpy as np
import pytest
from scipy import stats

from runners.training import checks


def loop_of(agent, **changes):
    bindings = {"Experiment.steps": 96} | {name.replace("_", ".", 1): value for name, value in changes.items()}
    return contextlib.closing(checks.trained(checks.probe_config(agent, "qcade/Delay-v0", bindings)))


def test_sacs_densities_are_those_of_a_squashed_gaussian():
    with loop_of("sac") as loop:
        observations = np.tile(loop.env.observation.array, (8, 1))
        mean, log_std = loop.agent.forward(observations)
        actions, found = map(np.asarray, loop.agent.draw(observations))
    expected = stats.norm.logpdf(np.arctanh(actions), mean, np.exp(log_std)) - np.log(1 - actions**2)
    np.testing.assert_allclose(found, expected[:, 0], atol=2e-3)


@pytest.mark.parametrize(("target", "rises"), [(0.69, True), (-3, False)])
def test_the_temperature_moves_toward_the_target_entropy(target, rises):
    with loop_of("sac", SAC_target_entropy=target, Experiment_steps=600) as loop:
        assert (np.exp(loop.agent.log_temperature.numpy()) > 0.1) == rises


def test_td3_bootstraps_from_the_lower_target_critic():
    with loop_of("td3") as loop:
        agent, batch = loop.agent, loop.memory.sample((16,))
    for model, value in ((agent.target_critic, 5), (agent.target_twin, 3), (agent.critic, 1), (agent.twin, 2)):
        model.set_weights([*map(np.zeros_like, model.get_weights()[:-1]), np.float32([value])])
    batch = keras.tree.map_structure(keras.ops.array, batch, none_is_leaf=False)
    targets = batch.rewards + 3 * batch.discounts
    np.testing.assert_allclose(agent.loss(batch).per_sample, ((targets - 1) ** 2 + (targets - 2) ** 2) / 2, rtol=1e-5)


def test_actor_and_critics_have_their_own_rates_and_turns():
    with loop_of("td3", TwinCritics_critic_learning_rate=0, TwinCritics_actor_period_updates=3) as loop:
        agent = loop.agent
        actor, critic = agent.network.get_weights(), agent.critic.get_weights()
        while loop.step < 200:
            loop.iterate()
    np.testing.assert_equal(agent.critic.get_weights(), critic)
    assert not np.array_equal(agent.network.get_weights()[0], actor[0])
    counts = [int(keras.ops.convert_to_numpy(one.optimizer.iterations)) for one in (agent.update, agent.actor_update)]
    assert counts == [11, 4]


def test_ppo_alone_takes_settings_that_suit_continuous_actions(cli):
    assert "runs/mujoco_ppo" in cli("--agent=ppo", "--game=MountainCarContinuous-v0", "--dry_run").out
    assert "--gin_file=control" in cli("--agent=ppo", "--game=Acrobot-v1", "--dry_run").err


STATES = keras.ops.zeros((2, 3))


def set_constant(model, **biases):
    """Makes the output layers of these names give these numbers, whatever the model is shown."""
    model.set_weights([np.zeros_like(array) for array in model.get_weights()])
    for name, bias in biases.items():
        layer = model.get_layer(f"head_{name}")
        layer.bias.assign(np.full(layer.bias.shape, bias, np.float32))


def test_sacs_entropy_term(make_agent, monkeypatch):
    agent = make_agent("sac", {"Network.hidden_units": (), "SAC.first_temperature": 0.5})
    set_constant(agent.network, actions=0.25, log_std=np.log(0.5))
    for critic, value in ((agent.target_critic, 5), (agent.target_twin, 3), (agent.critic, 1), (agent.twin, 2)):
        set_constant(critic, q=value)
    monkeypatch.setattr(keras.random, "normal", lambda shape, seed: keras.ops.array([[0.5], [-0.5]]))
    # The draws are 0.5 and 0. Each density is N(0.5) / 0.5, over the slope of tanh.
    log_densities = -0.125 - 0.5 * np.log(2 * np.pi) + np.log(2) - np.log([1 - np.tanh(0.5) ** 2, 1])
    np.testing.assert_allclose(agent.next_values(STATES), 3 - 0.5 * log_densities, rtol=1e-5)
    temperature_loss = np.log(0.5) * (-log_densities + 1)
    expected = 0.5 * log_densities - 1 + temperature_loss
    np.testing.assert_allclose(agent.actor_loss(STATES).per_sample, expected, rtol=1e-5)


def test_td3s_target_noise_is_scaled_then_clipped_twice(make_agent, monkeypatch):
    agent = make_agent("td3", {"Network.hidden_units": (), "TD3.target_noise": 0.2, "TD3.target_noise_limit": 0.5})
    set_constant(agent.network, actions=0)
    set_constant(agent.target_network, actions=np.arctanh(0.6))
    for critic in (agent.target_critic, agent.target_twin):
        critic.set_weights([np.float32([[0], [0], [0], [10]]), np.zeros(1)])  # ten times the action
    draws = keras.ops.array([[1.0], [-4.0], [2.25]])
    monkeypatch.setattr(keras.random, "normal", lambda shape, stddev, seed: stddev * draws)
    np.testing.assert_allclose(agent.next_values(keras.ops.zeros((3, 3))), [8, 1, 10], rtol=1e-5)


class Arm(gymnasium.Env):
    """Its last two joints are locked."""

    observation_space = gymnasium.spaces.Box(-1, 1, (3,), np.float32)
    action_space = gymnasium.spaces.Box(np.float32([0, 2, 2]), np.float32([1, 2, 2]))

    def __init__(self, continuous):
        pass

    def reset(self, *, seed=None, options=None):
        return np.zeros(3, np.float32), {}


gymnasium.register("LockedArm-v0", Arm)


@pytest.mark.filterwarnings("ignore:.*Box")
def test_a_pinned_component_reaches_no_critic_and_no_entropy(make_agent, monkeypatch):
    agent = make_agent("sac", {"Gym.game": "LockedArm-v0"})
    moved = [
        agent.critic([STATES, keras.ops.array([action] * 2, "float32")])[0]
        for action in ([0, 0, 0], [0, 1, -1], [1, 0, 0])
    ]
    assert moved[0] == moved[1] != moved[2]

    agent = make_agent("sac", {"Gym.game": "LockedArm-v0", "Network.hidden_units": ()})
    set_constant(agent.network, actions=0, log_std=0)
    monkeypatch.setattr(keras.random, "normal", lambda shape, seed: keras.ops.zeros((2, 3)))
    np.testing.assert_allclose(agent.draw(STATES)[1], -0.5 * np.log(2 * np.pi), rtol=1e-5)

    gaussian = make_agent("ppo", {"Gym.game": "LockedArm-v0"}).distribution
    _, entropy = gaussian.log_probability_and_entropy(keras.ops.zeros((1, 3, 2)), None, keras.ops.zeros((1, 3)))
    np.testing.assert_allclose(entropy, stats.norm.entropy(), rtol=1e-5)
