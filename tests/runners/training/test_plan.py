import copy
import json
from pathlib import Path

import numpy as np
import pytest

import qcade
from agents import backend
from envs.probes import Forever
from runners.evaluation.play import Player
from runners.training import duration
from runners.training.build import build_trainer
from runners.training.checks import probe_config
from runners.training.evaluator import Evaluator


class Slow(Forever):
    def step(self, action):
        Slow.clock += 1
        return super().step(action)


def test_the_plan_gives_the_time_that_a_run_then_takes(tmp_path, monkeypatch):
    """On a clock that only the env's steps and the network's passes move."""
    qcade.register_env("Slow-v0", Slow, max_episode_steps=200)
    Slow.clock, steps = 0, {"Experiment.steps": 2000}
    monkeypatch.setattr(duration.time, "perf_counter", lambda: Slow.clock)
    monkeypatch.setattr(duration.timeit, "repeat", lambda f, **_: [-Slow.clock + (f(), Slow.clock)[1]])
    loop, random_play = build_trainer(probe_config("dqn", "Slow-v0", steps))

    def charge(name, cost):
        def method(*arguments, honest=getattr(loop.agent, name)):  # noqa: B008
            Slow.clock += cost(*arguments)
            return honest(*arguments)

        monkeypatch.setattr(loop.agent, name, method)

    for name in ("assess", "act"):
        charge(name, lambda states, *_: 0.05 * len(states.array))
    charge("learn", lambda batch, step: 0.05 * 4 * batch.actions.size)  # two passes forward, and two's worth back
    estimates = [duration.run_seconds(loop.agent, random_play, threads=2)]
    before = copy.deepcopy(loop.agent.state())
    with monkeypatch.context() as patch:
        patch.setattr(backend.current(), "gpus", lambda: ["a GPU, on which updates are rehearsed"])
        estimates.append(duration.run_seconds(loop.agent, random_play, threads=2))
    np.testing.assert_equal(loop.agent.state(), before)

    Slow.clock = 0
    loop.start()
    while loop.step < 2000:
        loop.iterate()
    Evaluator(loop.agent.config, 1)(Player.of_agent(loop.agent, 0), 0)
    assert estimates == pytest.approx([Slow.clock] * 2, rel=0.02)


def test_a_slow_resume_says_how_long_it_takes_and_a_quick_one_says_nothing(cli, tiny_cartpole, monkeypatch):
    qcade.register_env("SlowAndLong-v0", Slow, max_episode_steps=700)
    Slow.clock = 0  # a second a step
    monkeypatch.setattr(duration.time, "perf_counter", lambda: Slow.clock)
    rare = [f"--gin_param=Experiment.{duty}_period_steps=10000" for duty in ("log", "checkpoint")]
    flags = [*(flag for flag in tiny_cartpole if "_period_" not in flag), *rare, "--game=SlowAndLong-v0"]
    flags += ["--gin_param=Gym.num_envs=4"]
    cli(*flags, "--steps=2400")
    assert "to bring them back, takes about 40 minutes" in cli(*flags, "--steps=2804").err
    assert "bring them back" not in cli(*flags, "--steps=2808").err  # new games have just begun


def test_times_are_shown_to_two_figures():
    shown = [duration.show_seconds(seconds) for seconds in (0.1, 100, 5000, 9000, 1234 * 86_400)]
    assert shown == ["2 seconds", "100 seconds", "83 minutes", "2 hours", "1,200 days"]


def test_a_run_states_its_time_and_logs_its_gradient_norm_and_dormant_units(cli):
    assert "Time:     roughly" in cli("--gin_file=cartpole_ddqn", "--steps=1100", "--run_dir=run").out
    row = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert row["gradient_norm"] > 0 and 0 <= row["dormant_share"] < 1
    events = next(Path("run/tensorboard").rglob("events*")).read_bytes()
    assert b"gradient_norm" in events and b"dormant_share" in events
