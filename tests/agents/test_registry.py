"""What must hold for every agent in the registry, those added later too."""

import zipfile

import keras
import numpy as np
import pytest

from agents.registry import AGENTS
from runners.evaluation.play import Player
from runners.storage.policies import load_policy, save_policy
from runners.training import checks

SINGLE_PROCESS = [name for name, recipe in AGENTS.items() if not getattr(recipe, "distributed", False)]


@pytest.mark.parametrize("agent", SINGLE_PROCESS)
def test_learns_the_delayed_reward_probe(agent):
    assert checks.check_learns(agent) >= 0.9


@pytest.mark.parametrize("agent", ["pg", "ppo"])
def test_learns_it_with_continuous_actions(agent):
    assert checks.check_learns(agent, {"Gym.kwargs": {"continuous": True}}) >= 0.9


@pytest.mark.parametrize("agent", SINGLE_PROCESS)
def test_values_reach_one_over_one_minus_gamma_under_a_time_limit(agent):
    assert checks.check_bootstraps(agent) == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("agent", SINGLE_PROCESS)
def test_resumes_bit_for_bit(agent):
    # Dropout and batch norm add seeds and running statistics to what a checkpoint must hold.
    checks.check_resumes(agent, {"Network.dropout": 0.1, "Network.normalization": "batch"})


def test_the_checks_fail_for_a_broken_agent(monkeypatch):
    with pytest.raises(checks.CheckFailed, match="scores"):
        checks.check_learns("dqn", {"Optimizer.learning_rate": 0, "Experiment.steps": 200, "Experiment.seed": 1})
    monkeypatch.setattr(AGENTS["dqn"].agent, "restore", lambda self, state: None)
    with pytest.raises(checks.CheckFailed, match="differ after a resume"):
        checks.check_resumes("dqn")


@pytest.mark.parametrize("agent", SINGLE_PROCESS)
def test_traces_once_and_exports_a_stock_policy(agent, monkeypatch, tmp_path):
    config = checks.probe_config(agent, "qcade/Forever-v0", {"Experiment.steps": 200, "Network.center_inputs": True})
    losses, loss = [], AGENTS[agent].agent.loss
    monkeypatch.setattr(AGENTS[agent].agent, "loss", lambda *args, **kwargs: losses.append(1) or loss(*args, **kwargs))
    loop = checks.trained(config)
    loop.agent.assess(loop.env.observation)
    with monkeypatch.context() as patch:
        patch.setattr(keras.Layer, "__call__", lambda *_, **__: pytest.fail("a network was traced again"))
        assert sum(lesson.updates for _ in range(30) for lesson in loop.iterate()[1]) > 0
        outputs, _ = loop.agent.assess(loop.env.observation)
        if keras.backend.backend() == "tensorflow":
            loop.agent.assess(loop.env.observation._replace(array=loop.env.observation.array[:3]))
    assert len(losses) == 1

    save_policy(loop.agent, 0, tmp_path / "policy.keras")
    assert b'"module": "agents' not in zipfile.ZipFile(tmp_path / "policy.keras").read("config.json")
    exported = Player.of(load_policy(tmp_path / "policy.keras")).assess(loop.env.observation)[0]
    np.testing.assert_allclose(exported, outputs, atol=1e-5)
