"""One way to a run from every door, and a researcher's own figures."""

import dataclasses
import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import qcade
from runners.config import shipped
from runners.config.gin_files import read_gin_files
from runners.config.resolve import bindings_of, resolve
from runners.report.__main__ import main as report
from runners.sweep.__main__ import main as sweep
from tests.namespaces import isolated

QUICK = {
    "Experiment.steps": 320,
    "Experiment.schedule_steps": 640,
    "Experiment.eval_episodes": 3,
    "Experiment.log_period_steps": 64,
    "Replay.warmup_steps": 64,
    "Replay.batch_size": 8,
    "Replay.steps_per_update": 16,
}
BALANCE = """import gymnasium
class Balance(gymnasium.Wrapper):
    def step(self, action):
        observation, *rest, info = self.env.step(action)
        return observation, *rest, {"fell_left": observation[2] < 0, "angle": observation[2], "word": "text"}
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def quick(gin="cartpole_ddqn", **changes):
    return qcade.settings(gin, QUICK | {name.replace("_", ".", 1): value for name, value in changes.items()})


def weights(run):
    return qcade.load(run).model.get_weights()


def test_the_settings_of_every_shipped_config_mean_what_its_file_does():
    for name in shipped.CONFIGS:
        if name != "mario":  # which needs a ROM
            expected = resolve(read_gin_files([name]).bindings).bindings()
            assert resolve(bindings_of(qcade.settings(name))).bindings() == expected, name
    with pytest.raises(qcade.InputError, match=r"Did you mean Experiment\.steps"):
        qcade.settings("cartpole_ddqn", {"Experiment.stepz": 1})


def test_a_wrapper_beside_a_gin_file_reaches_training_sweeps_and_python(cli, forget_user_code):
    Path("mine").mkdir()
    Path("mine/balance.py").write_text(BALANCE)
    lines = "".join(f"{name} = {value}\n" for name, value in QUICK.items())
    Path("mine/a.gin").write_text(f"include 'cartpole_ddqn.gin'\nGym.wrappers = ['balance.Balance']\n{lines}")
    cli("--gin_file=mine/a.gin", "--run_dir=command")
    forget_user_code()
    assert sweep(["--gin_file=mine/a.gin", "--sweep_dir=sweep"]) == 0
    forget_user_code()
    qcade.train(*quick("mine/a.gin", Experiment_max_minutes=0), run_dir="python", quiet=True)
    config = Path("python/config.gin")
    config.write_text(config.read_text().replace("max_minutes = 0.0", "max_minutes = None"))
    assert qcade.train(run_dir="python", quiet=True).step == 320  # from the folder alone
    assert "import balance" in config.read_text()
    for run in ("python", *Path("sweep").glob("a-*")):
        np.testing.assert_equal(weights(run), weights("command"))


def test_a_new_run_goes_on_from_a_checkpoint(cli):
    qcade.train(*quick(), run_dir="parent", quiet=True)
    qcade.train(*quick(Experiment_steps=640), run_dir="unbroken", quiet=True)
    on = {"Experiment_steps": 640, "Transfer_run": "parent"}
    qcade.train(*quick(**on | {"Experiment_steps": 480}), run_dir="same", quiet=True)
    qcade.train(*quick(**on, Optimizer_learning_rate=0), run_dir="still", quiet=True)
    for changes, message in (
        ({"Replay_capacity": 999}, "Replay.capacity was"),
        ({"Experiment_steps": 320}, "at step 320 already"),
        ({"Transfer_run": "nowhere"}, "no trained run"),
    ):
        with pytest.raises(qcade.InputError, match=message):
            qcade.train(*quick(**on | changes), run_dir="refused")
    parent = Path("parent").rename("moved")
    cli("--run_dir=same", "--steps=640")  # it has its own replay by now
    np.testing.assert_equal(weights("same"), weights("unbroken"))
    first, last = (qcade.open_run(run).agent.network.get_weights() for run in (parent, "still"))
    np.testing.assert_equal(first, last)
    assert qcade.curves("still")["episodes"]["step"].min() > 320 and not Path("refused").exists()


def test_info_reaches_the_tables_the_board_and_the_report(cli, capsys):
    exec(BALANCE, scope := {"__name__": "a_notebook"})
    given = {"Gym_wrappers": [scope["Balance"], (gymnasium.wrappers.TimeLimit, {"max_episode_steps": 99})]}
    qcade.train(*quick(**given, Gym_logged_info=["fell_left", "angle", "never"]), run_dir="run", quiet=True)
    assert (
        "['never']" in capsys.readouterr().err and "gymnasium.wrappers.TimeLimit" in Path("run/config.gin").read_text()
    )
    tables = qcade.curves("run")
    games = tables["episodes"]
    np.testing.assert_equal(games["fell_left"], games["angle"] < 0)
    assert abs(games["angle"]).min() > 0.2 and np.isnan(games["never"]).all()  # the angle at which a pole has fallen
    assert 0 <= tables["evaluations"]["fell_left"][-1] <= 1 and np.isnan(tables["metrics"]["loss"][0])
    events = next(Path("run/tensorboard").iterdir()).read_bytes()
    assert b"episode/angle" in events and b"evaluation/fell_left" in events

    scores, other = (qcade.evaluate("run", 4, seed=seed) for seed in (1, 2))
    assert scores.info["angle"] == np.mean([game.info["angle"] for game in scores.games]) != other.info["angle"]
    assert qcade.evaluate("run", 4, seed=1).info == scores.info

    assert report(["run", "--series=angle,gradient_norm"]) == 0
    assert {path.name for path in Path("report").glob("*-*.png")} == {
        *("episode-angle.png", "evaluation-angle.png", "train-gradient_norm.png")
    }
    assert "train-gradient_norm" in Path("report/curves.csv").read_text() and Path("report/loss.png").exists()
    assert report(["run", "--series=angel"]) == 2 and "Did you mean angle?" in capsys.readouterr().err

    for keys, run, message in (
        (["word"], "other", "takes numbers and flags"),
        (["score", "info_score"], "refused", "is logged as 'info_score'"),
        (["=1+1"], "refused", "no plain name"),
        (["angle"], "run", "have their columns"),
    ):
        with pytest.raises(qcade.InputError, match=message):
            qcade.train(*quick(**given, Gym_logged_info=keys), run_dir=run, quiet=True)


def test_an_agent_that_forgets_to_augment_is_refused():
    class Forgetful(qcade.QAgent):
        def _loss_with_noise(self, batch):
            return self.loss(batch)

    from agents.registry import AGENTS

    qcade.register_agent("forgetful", dataclasses.replace(AGENTS["drq"], agent=Forgetful))
    with pytest.raises(qcade.InputError, match=r"qcade\.augmented"):
        qcade.check_learns("forgetful", {"Augmentation.enabled": True})


_WANDB = """
import sys, qcade, wandb
def train(steps, run):
    settings = qcade.settings("cartpole_ddqn", {QUICK} | {{"Experiment.steps": steps, "Experiment.wandb": "trial"}})
    assert qcade.train(*settings, run_dir=run, quiet=True).step == steps
train(160, "run")
train(320, "run")
import os, gymnasium
class Mapped(gymnasium.Wrapper):
    def __init__(self, env, path):
        super().__init__(env)
def fail(*_):
    raise KeyError
qcade.QAgent.learn, learn = fail, qcade.QAgent.learn
given = {{"Experiment.steps": 160, "Experiment.wandb": "trial"}}
given |= {{"Gym.wrappers": [(Mapped, {{"path": os.getcwd() + "/a"}})]}}
try:
    qcade.train(*qcade.settings("cartpole_ddqn", {QUICK} | given), run_dir="broken", quiet=True)
except KeyError:
    qcade.QAgent.learn = learn
wandb.Run.log = lambda *_: 1 / 0
train(160, "failing")
"""


def test_weights_and_biases_gets_the_series_under_one_id_and_never_stops_training(tmp_path):
    pytest.importorskip("wandb")
    with isolated() as box:
        offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
        _, err = box.run("-c", _WANDB.format(QUICK=QUICK), env=offline, cwd=tmp_path)
    logs = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert {log.stem for log in logs} == {f"run-{json.loads(Path('run/run.json').read_text())['wandb_id']}"}
    assert all(name in logs[-1].read_bytes() for name in (b"train/loss", b"evaluation/mean_score", b"Replay.n_step"))
    assert err.count("Weights & Biases failed") == 1
    (broken,) = Path("broken/wandb").glob("offline-run-*/*.wandb")
    records = {log: list(wandb_records(log)) for log in (logs[-1], broken)}
    assert [[r.exit.exit_code for r in each if r.HasField("exit")] for each in records.values()] == [[0], [1]]
    sent = "".join(str(record) for record in records[broken])
    assert "Mapped" in sent and str(tmp_path) not in sent and sys.executable not in sent
    assert {record.run.host for record in records[broken] if record.HasField("run")} == {"unnamed"}


def wandb_records(path):
    """The file is a LevelDB log: blocks of 32 KB, with a header of 7 bytes before the file and before each piece."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        length, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        pieces, at = pieces + content[at + 7 : at + 7 + length], at + 7 + length
        if -at % 32_768 < 7:
            at += -at % 32_768
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(pieces)
            pieces = b""
