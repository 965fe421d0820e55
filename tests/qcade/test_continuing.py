"""What may happen to a run between two launches, and what a second run may take from it."""

import codecs
import csv
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import qcade

TINY = {"Experiment.eval_episodes": 1, "Network.hidden_units": (8,), "Gym.num_envs": 4}
REPLAY = {"Replay.warmup_steps": 64, "Replay.batch_size": 8, "Replay.capacity": 1000, "Replay.steps_per_update": 64}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("runners.training.build._RANDOM_PLAY_STEPS", 30)


def train(steps, run="run", config="cartpole_ddqn", **bindings):
    given = TINY | (REPLAY if config == "cartpole_ddqn" else {}) | {"Experiment.steps": steps} | bindings
    return qcade.train(*qcade.settings(config, given), run_dir=run, quiet=True)


def as_a_spreadsheet_saves(path, **options):
    rows = list(csv.reader(path.read_text().splitlines()))
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, **options).writerows([[cell.removesuffix(".0") for cell in row] for row in rows])


def test_logs_that_were_saved_again_lose_no_row_and_repeat_none():
    periods = {"Experiment.eval_period_steps": 100, "Experiment.log_period_steps": 50, "Experiment.schedule_steps": 400}
    train(400, "whole", **periods)
    train(200, **periods)
    for name, late in (("episodes.csv", "204,204,9,9,9,0\n"), ("metrics.jsonl", '{"step": 250, "a": 1}\n{"step": 2')):
        with Path("run", name).open("a") as file:  # as a launch that was killed leaves it
            file.write(late)
    as_a_spreadsheet_saves(Path("run/episodes.csv"))
    as_a_spreadsheet_saves(Path("run/evaluations.csv"), quoting=csv.QUOTE_ALL)
    metrics = Path("run/metrics.jsonl")
    metrics.write_bytes(codecs.BOM_UTF8 + metrics.read_bytes().replace(b"\n", b"\r\n"))
    train(400, **periods)
    whole, resumed = qcade.curves("whole"), qcade.curves("run")
    for table, column in (("episodes", "score"), ("evaluations", "mean_score"), ("metrics", "mean_q")):
        for name in ("step", column):
            np.testing.assert_array_equal(resumed[table][name], whole[table][name])


def test_a_log_in_another_format_is_refused_and_left_alone():
    train(200)
    as_a_spreadsheet_saves(log := Path("run/episodes.csv"), delimiter=";")
    before = {path: path.read_bytes() for path in Path("run").glob("*.*")}
    with pytest.raises(qcade.InputError, match=f"{log.name} no longer begins"):
        train(400)
    assert {path: path.read_bytes() for path in Path("run").glob("*.*")} == before


def test_a_run_that_another_qcade_continues_is_no_longer_bit_exact(monkeypatch, capsys):
    train(16)
    train(32)
    assert json.loads(Path("run/run.json").read_text())["bit_exact"]
    monkeypatch.setattr("runners.training.provenance.qcade_digest", lambda: "another")
    train(48)
    assert not json.loads(Path("run/run.json").read_text())["bit_exact"]
    assert "learning code has changed" in capsys.readouterr().err


@pytest.mark.parametrize("bad", [np.nan, 1e39, np.zeros((2, 1))])
def test_a_bad_reward_from_the_hook_reaches_no_checkpoint(bad):
    class Bonus(qcade.QAgent):
        def rewards(self, observation, transition, step):
            return np.float64(transition.rewards) + (bad if step == 120 else 0)

    qcade.register_agent("bonus", qcade.Recipe("", Bonus, qcade.ReplayMemory, qcade.ScalarHead, qcade.MaxTarget))
    bindings = {"Experiment.agent": "bonus", "Experiment.checkpoint_period_steps": 60}
    with pytest.raises(qcade.InputError, match=r"step 120, Bonus\.rewards gave"), np.errstate(over="ignore"):
        train(300, **bindings)
    bad = 0
    assert train(300, **bindings).status == "finished"


def test_a_branch_that_could_learn_nothing_is_refused_and_the_advice_works():
    train(256, "first", "cartpole_ppo")
    with pytest.raises(qcade.InputError, match=r"learn nothing.*Experiment\.schedule_steps = 1_024"):
        train(1024, "second", "cartpole_ppo", **{"Transfer.run": "first"})
    assert not Path("second").exists()
    train(1024, "second", "cartpole_ppo", **{"Transfer.run": "first", "Experiment.schedule_steps": 1024})
    before, after = (qcade.load(run).model.get_weights()[0] for run in ("first", "second"))
    assert np.abs(after - before).max() > 0


def test_a_branch_keeps_its_kind_of_game():
    small = {"Experiment.eval_episodes": 1, "Network.torso": "mlp", "Replay.capacity": 500, "Replay.warmup_steps": 9}
    pong = {"Atari.observation": "ram", "Atari.max_episode_frames": 40, "Atari.num_envs": 1, "Experiment.steps": 4}
    qcade.train(*qcade.settings("small", small | pong), run_dir="pong", quiet=True)
    with pytest.raises(qcade.InputError, match=r"Atari\.game was 'pong'"):
        qcade.train(*qcade.settings("small", small | {"Gym.game": "CartPole-v1", "Transfer.run": "pong"}), run_dir="b")


def test_a_strangers_run_cannot_switch_weights_and_biases_on(cli):
    flags = ["--gin_file=cartpole_ddqn", "--run_dir=run", "--steps=16", "--gin_param=Experiment.eval_episodes=1"]
    cli(*flags)
    config = Path("run/config.gin")
    config.write_text(config.read_text() + "Experiment.wandb = 'stranger/project'\n")
    assert "Experiment.wandb = None" in cli(*flags, "--dry_run").out


def test_an_info_key_that_a_column_has_gets_a_prefix():
    class Counting(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"score": -7, "step": -8}

    train(200, **{"Gym.wrappers": [Counting], "Gym.logged_info": ["score", "step"]})
    for table, score in (("episodes", "score"), ("evaluations", "mean_score")):
        columns = qcade.curves("run")[table]
        assert (set(columns["info_score"]), set(columns["info_step"])) == ({-7}, {-8})
        assert columns[score].min() > 0 < columns["step"].min()
