import json
from pathlib import Path

import pytest

from runners.launching.checks import probe_config
from runners.training import plan
from runners.training.assembly import build_agent, take_survey


@pytest.mark.parametrize(
    ("agent", "updates_cost"),
    [("dqn", 2900 / 8 * 4 * 41), ("ddqn", 2900 / 8 * 5 * 41), ("ppo", 3000 / 32 * 3 * 41)],
)
def test_the_time_is_that_of_acting_and_of_every_pass_of_every_update(agent, updates_cost, monkeypatch):
    config = probe_config(agent, "qcade/Delay-v0", {"Rollout.epochs": 1, "Rollout.minibatches": 1})
    agent = build_agent(config, None)
    monkeypatch.setattr(agent, "assess", lambda states: 9 + len(states.array))  # seconds: 9 a call, and 1 a state
    monkeypatch.setattr(plan.timeit, "repeat", lambda function, **_: [function()])
    assert plan.network_seconds(agent, take_survey(config, 1).held_out) == pytest.approx(3000 / 8 * 17 + updates_cost)


def test_times_are_shown_to_two_figures():
    shown = [plan.show_seconds(seconds) for seconds in (0.1, 100, 5000, 9000, 1234 * 86_400)]
    assert shown == ["2 seconds", "100 seconds", "83 minutes", "2 hours", "1,200 days"]


def test_a_run_states_its_time_and_logs_its_gradient_norm_and_dormant_units(cli):
    assert "Time:     roughly" in cli("--gin_file=cartpole_ddqn", "--steps=1100", "--run_dir=run").out
    row = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert row["gradient_norm"] > 0 and 0 <= row["dormant_share"] < 1
    events = next(Path("run/tensorboard").rglob("events*")).read_bytes()
    assert b"gradient_norm" in events and b"dormant_share" in events
