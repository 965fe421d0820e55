"""Each rule fires on its fault, and not on the healthy run that looks most like it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import qcade
from runners.diagnosis import RunLogs, findings_in
from runners.report.__main__ import main as report
from runners.storage.checkpoints import Checkpoints
from runners.training.probes import action_gaps

NOISE = np.random.default_rng(0).normal(size=200)
RISING = np.linspace(0, 100, 200) + NOISE


def logs(scores=RISING, lengths=50, bindings=None, evaluations=None, **metrics):
    """A run of 1,000 steps, with 200 episodes, 10 rows of metrics and 4 evaluations."""

    def table(rows, columns):
        values = {name: np.broadcast_to(np.asarray(value, float), rows) for name, value in columns.items()}
        return {"step": np.arange(1, rows + 1) * 1000 / rows} | values

    usual = {"episodes": 10, "capped": 0, "mean_score": np.asarray(scores)[-1], "std_score": 1}
    return RunLogs(
        {"Experiment.steps": 1000} | (bindings or {"Gym.game": "any"}),
        table(200, {"score": scores, "length_steps": lengths}),
        table(4, usual | {"predicted_q": 10, "discounted_return": 10} | (evaluations or {})),
        table(10, {"updates": np.arange(1, 11) * 100} | metrics),
    )


ATARI = {"Atari.game": "pong"}
GROWING = np.linspace(10, 500, 200)
LATE = [0.1] * 6 + [1] * 4


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (logs(), {}),
        (logs(bindings=ATARI, evaluations={"capped": [0, 0, 9, 10]}), {"stalling": 750}),
        (logs(bindings=ATARI, evaluations={"capped": [10, 10, 0, 0]}), {}),  # it has recovered
        (logs(RISING - 150, GROWING, evaluations={"capped": 10}), {"stalling": 250}),
        (logs(RISING, GROWING, evaluations={"capped": 10}), {}),  # CartPole, where the cap is the goal
        (logs(RISING - 150, 200, evaluations={"capped": 10}), {}),  # Pendulum, which has no other end
        (logs(dormant_share=0.5, dormant_hidden2=LATE), {"dormant_units": 700}),
        (logs(dormant_share=LATE), {"dormant_units": 700}),  # an older run
        (logs(dormant_share=0.7, dormant_hidden2=0.9), {}),
        (logs(evaluations={"predicted_q": [50, 90, 203, 203], "discounted_return": 95}), {"overestimation": 750}),
        (logs(evaluations={"predicted_q": 90, "discounted_return": [95, 20, 20, 20]}), {}),  # a weak spell
        (logs(evaluations={"predicted_q": np.nan}), {}),
        (logs(NOISE, top_action_share=LATE), {"one_action": 700, "no_progress": 0}),
        (logs(top_action_share=1), {}),  # Freeway
        (logs(np.where(np.arange(200) < 140, RISING, NOISE)), {"collapse": 705}),
        (logs(np.where(np.arange(200) < 140, RISING, 50 + NOISE)), {}),
        (logs(np.zeros(200)), {"no_reward": 0}),
        (logs(np.full(200, -200)).until(500), {}),  # it is too early to say
        (logs(NOISE), {"no_progress": 0}),
        (logs(NOISE, evaluations={"mean_score": 50}), {}),  # exploration hides what it has learned
        (logs(NOISE, bindings={"Transfer.policy": "trained.keras"}), {}),
        (logs(NOISE, updates=3), {}),
        (logs().until(0), {}),
    ],
)
def test_findings(run, expected):
    assert {finding.name: finding.since_step for finding in findings_in(run)} == expected


def test_the_action_gap_skips_masked_actions_and_states_with_no_choice():
    q_values = np.array([[1.0, 5, 3], [-np.inf, 2, 1.5], [-np.inf, 7, -np.inf]])
    np.testing.assert_equal(action_gaps(q_values), [2, 0.5])


def test_a_finding_reaches_the_terminal_tensorboard_the_api_and_the_report(cli, read_csv):
    small = ["Experiment.eval_episodes=1", "Experiment.eval_period_steps=1600", "Replay.warmup_steps=100"]
    small += ["Replay.batch_size=4", "Gym.max_episode_steps=20", "Experiment.log_period_steps=320"]
    flags = ["--gin_file=cartpole_ddqn", "--game=MountainCar-v0", "--steps=6400", "--run_dir=run"]
    result = cli(*flags, *(f"--gin_param={binding}" for binding in small))
    (finding,) = (finding for finding in qcade.diagnose("run") if finding.name == "no_reward")
    assert "all 320 training games have scored -20" in finding.message and "max_hold_steps" in finding.message
    assert result.err.count("Finding, no_reward") == 1 and finding.message in result.out
    assert "1 hit the cap" in result.err
    assert any(b"findings/no_reward" in path.read_bytes() for path in Path("run/tensorboard").iterdir())

    assert report(["run", "--out=report"]) == 0
    assert ("no_reward", finding.message) in [(r["finding"], r["message"]) for r in read_csv("report/findings.csv")]
    assert read_csv("report/scores.csv")[0]["capped_runs"] == "1"
    page = Path("report/index.html").read_text(encoding="utf-8")
    assert re.search(r'<section id="(\w+)"', page)[1] == "findings" and ">capped</span>" in page


def test_the_series_equal_what_the_policies_and_the_replay_hold(cli):
    small = ["Experiment.eval_episodes=1", "Replay.warmup_steps=64", "Experiment.log_period_steps=10000"]
    cli("--gin_file=cartpole_ddqn", "--steps=320", "--run_dir=run", *(f"--gin_param={binding}" for binding in small))
    row = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    loop = qcade.open_run("run")
    state = Checkpoints(Path("run/checkpoints")).newest(print)
    first, last = (
        qcade.load(f"run/{name}.keras").q_values(state["random_play"][0][0]) for name in ("policies/0", "latest")
    )
    assert row["action_gap"] == pytest.approx(np.abs(last[:, 0] - last[:, 1]).mean(), abs=1e-4)
    assert row["policy_churn"] == (first.argmax(axis=1) != last.argmax(axis=1)).mean()
    weights = np.concatenate([np.ravel(variable) for variable in loop.agent.network.trainable_variables])
    assert row["weight_norm"] == pytest.approx(np.linalg.norm(weights), rel=1e-4)
    ones = qcade.replay_arrays(loop)["actions"].mean()  # it lacks each env's newest step
    assert row["top_action_share"] == pytest.approx(max(ones, 1 - ones), abs=0.05)
    assert row["dormant_share"] == (row["dormant_hidden1"] + row["dormant_hidden2"]) / 2
    loop.close()


def test_a_policy_gradient_logs_its_explained_variance(cli):
    flags = ["--steps=400", "--gin_param=Rollout.length_steps=8", "--gin_param=Experiment.eval_episodes=1"]
    cli("--gin_file=cartpole_ppo", "--run_dir=run", *flags)
    metrics = qcade.curves("run")["metrics"]
    assert metrics["explained_variance"][-1] <= 1 and "action_gap" not in metrics


@pytest.mark.parametrize("head", [qcade.ScalarHead(), qcade.QuantileHead(quantiles=3), qcade.CategoricalHead(atoms=21)])
def test_every_head_reports_the_td_error_of_its_q_values(head):
    zeros = np.zeros((1, head.width), np.float32)  # a Q-value of 0 in each head
    loss = head.loss(zeros, np.float32([-2]), np.float32([0.5]), zeros)
    np.testing.assert_allclose(loss.metrics["td_error"], [2], rtol=1e-5)
