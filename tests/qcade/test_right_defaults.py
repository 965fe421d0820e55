"""What a user's env and callbacks do must not give a wrong result in silence."""

import contextlib
import json
import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import qcade
from agents import backend
from agents.values import assess_in_env_units
from runners.training.checks import probe_config, trained

TINY = (qcade.Network(hidden_units=(4,)), qcade.Replay(capacity=200, warmup_steps=32, batch_size=4))
CARTPOLE = qcade.Gym(game="CartPole-v1", num_envs=4)


class OneStep(gymnasium.Env):
    """Pays `base`, and 1 more for the action `best`."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, space=None, best=1, base=0.0, mask=None):
        self.action_space, self.best, self.base = space or spaces.Discrete(2), best, base
        self.info = {} if mask is None else {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        return np.ones(2, np.float32), self.info

    def step(self, action):
        assert action in self.action_space
        return np.ones(2, np.float32), self.base + np.array_equal(action, self.best), True, False, self.info


def one_step(agent, bindings=None, steps=400, **options):
    qcade.register_env("OneStep-v0", lambda: OneStep(**options))
    own = {"Gym.kwargs": None, "Experiment.steps": steps}
    return contextlib.closing(trained(probe_config(agent, "OneStep-v0", own | (bindings or {}))))


def record(folder):
    return json.loads(Path(folder, "run.json").read_text())


@pytest.mark.parametrize(
    ("agent", "space", "best", "mask"),
    [
        ("dqn", spaces.Discrete(3, start=-1), -1, None),
        ("dqn", spaces.MultiDiscrete([2, 2], start=[1, 5]), [2, 5], np.int8([0, 1, 1, 1])),
        ("ppo", spaces.MultiBinary(2), [1, 0], None),
        ("ppo", spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), (1, 2), (np.int8([1, 1]), np.int8([0, 1, 1]))),
        ("ppo", spaces.Box(0.1, 0.8, (1, 2), np.float64), None, None),
    ],
)
def test_a_policy_acts_in_the_envs_own_space(agent, space, best, mask, tmp_path):
    with one_step(agent, space=space, best=best, mask=mask) as loop:
        policy = qcade.load(qcade.save_policy(loop, tmp_path / "policy.keras"))
    for env in (OneStep(space, best, mask=mask), policy.make_env()):
        observation, info = env.reset()
        action = policy.act(observation, info.get("action_mask"))
        assert env.action_space == space and action in space
        assert env.step(action)[1] == (best is not None)
    np.testing.assert_array_equal(policy.act([observation] * 2, mask if mask is None else [mask] * 2)[1], action)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.finfo("f4").min, np.finfo("f4").max, (2,)),
        spaces.Box(-1e300, 1e300, (2,), np.float64),
        spaces.Box(0, np.iinfo("i8").max, (1,), np.int64),
        spaces.Box(1e8, 1e8 + 1, (1,), np.float64),
    ],
)
def test_bounds_that_no_agent_can_fill_are_refused(space):
    with pytest.raises(qcade.InputError, match=r"The action space Box.* has bounds"):
        one_step("ppo", space=space)


def test_normalised_rewards_stay_apart_and_values_come_in_the_envs_unit(tmp_path):
    with one_step("dqn", {"Gym.normalize_rewards": True}, steps=1600, base=100.0) as loop:
        batch = loop._normalizer.scaled(loop.memory.sample((64,)))
        np.testing.assert_allclose(np.unique(batch.rewards), [1000 / 101, 10], rtol=1e-6)
        path = qcade.save_policy(loop, tmp_path / "policy.keras")
        assert assess_in_env_units(loop.agent, loop.env.observation)[1] == pytest.approx(101, rel=0.01)
    scores = qcade.evaluate(path, 2)
    assert (scores.predicted_q, scores.discounted_return) == pytest.approx((101, 101), rel=0.01)
    np.testing.assert_allclose(qcade.load(path).q_values(np.ones(2)), [100, 101], rtol=0.01)


@pytest.mark.parametrize("source", [False, True])
def test_weights_do_not_transfer_to_inputs_that_are_scaled_otherwise(source, tmp_path):
    with one_step("dqn", {"Gym.normalize_observations": source}, steps=8) as loop:
        path = qcade.save_policy(loop, tmp_path / "policy.keras")
    with pytest.raises(qcade.InputError, match=f"Gym.normalize_observations = {source}"):
        one_step("dqn", {"Gym.normalize_observations": not source, "Transfer.policy": path})


@pytest.mark.parametrize("options", [{"Network.dropout": 0.3}, {"Network.normalization": "batch"}])
def test_ppo_learns_the_policy_that_acted(options):
    config = probe_config("ppo", "CartPole-v1", options | {"Gym.kwargs": None, "Experiment.steps": 32})
    with contextlib.closing(trained(config)) as loop:
        (lesson,) = loop.iterate()[1]
    assert abs(float(lesson.metrics["approximate_kl"][0])) < 1e-7
    assert qcade.check_learns("ppo", options) >= 0.9


class Wanderer(OneStep):
    def __init__(self, to):
        super().__init__()
        os.chdir(to)


def test_a_path_means_what_it_did_when_it_was_given(tmp_path, cli, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    qcade.register_env("Wanderer-v0", lambda: Wanderer(elsewhere))
    settings = (qcade.Experiment(steps=64, eval_episodes=1), qcade.Gym(game="Wanderer-v0"), *TINY)
    assert qcade.train(*settings, run_dir="run", quiet=True).run_dir == tmp_path / "run"
    monkeypatch.chdir(tmp_path)
    cli("--eval", "--checkpoint=run/latest.keras", "--record=games", "--no_video")
    monkeypatch.chdir(tmp_path)
    paths = ("--gin_param=Replay.demonstrations=games", "--gin_param=Transfer.policy=run/latest.keras")
    cli("--gin_file=run/config.gin", *paths)
    assert not os.listdir(elsewhere) and len(list(tmp_path.glob("runs/*/latest.keras"))) == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_leaving_from_a_callback_saves_first(error, tmp_path):
    def leave(step, scores):
        raise error

    experiment = qcade.Experiment(steps=96, eval_period_steps=32, eval_episodes=1)
    with pytest.raises(error):
        qcade.train(experiment, CARTPOLE, *TINY, run_dir=tmp_path, quiet=True, on_evaluation=leave)
    assert (record(tmp_path)["status"], record(tmp_path)["step"]) == ("stopped", 32)


def test_a_run_is_bit_exact_only_under_the_same_code(tmp_path):
    class Before(qcade.QAgent):
        def loss(self, batch):
            return qcade.Loss(super().loss(batch).per_sample)

    class Edited(qcade.QAgent):
        def loss(self, batch):
            return qcade.Loss(2 * super().loss(batch).per_sample)

    def train(steps, agent):
        qcade.register_agent("mine", qcade.Recipe("", agent, qcade.ReplayMemory, qcade.ScalarHead, qcade.MaxTarget))
        experiment = qcade.Experiment(agent="mine", steps=steps, eval_episodes=1)
        qcade.train(experiment, CARTPOLE, *TINY, run_dir=tmp_path, quiet=True)
        return record(tmp_path)["bit_exact"]

    assert [train(8, Before), train(16, Before), train(24, Edited)] == [True, True, False]


def test_a_gpu_is_not_said_to_repeat(tmp_path, monkeypatch):
    monkeypatch.setattr(backend.current(), "gpus", lambda: ["a GPU"])
    qcade.train(qcade.Experiment(steps=8, eval_episodes=1), CARTPOLE, *TINY, run_dir=tmp_path, quiet=True)
    assert not record(tmp_path)["bit_exact"]
    with pytest.raises(qcade.InputError, match="needs the CPU"):
        qcade.check_resumes("dqn")
