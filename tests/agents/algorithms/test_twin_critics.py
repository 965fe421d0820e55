import contextlib

import keras
import numpy as np
import pytest
from scipy import stats

from runners.launching import checks


def loop_of(agent, **changes):
    bindings = {"Experiment.steps": 96} | {name.replace("_", ".", 1): value for name, value in changes.items()}
    return contextlib.closing(checks.trained(checks.probe_config(agent, "qcade/Delay-v0", bindings)))


def test_sacs_densities_are_those_of_a_squashed_gaussian():
    with loop_of("sac") as loop:
        observations = np.tile(loop.env.observation.array, (8, 1))
        mean, log_spread = loop.agent.forward(observations)
        actions, found = map(np.asarray, loop.agent.draw(observations))
    expected = stats.norm.logpdf(np.arctanh(actions), mean, np.exp(log_spread)) - np.log(1 - actions**2)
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
