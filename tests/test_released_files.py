"""Files as each release wrote them. Every later release must resume, evaluate and report on them.

Each archive in released/ is named after a release's commit. Its commands.json has the flags that made each folder, and
its outputs.json what that release's policies answered to the inputs of `outputs_of`. Never write one again.
"""

import json
import shutil
import tarfile
from pathlib import Path

import keras
import numpy as np
import pytest

import qcade
from runners import migrations
from runners.report.__main__ import main as report
from runners.storage.checkpoints import Checkpoints
from runners.storage.policies import load_policy
from runners.sweep.__main__ import main as sweep

RELEASED = Path(__file__).with_name("released")
RELEASES = ("9a2df35", "4629645", "8370383")
RUNS = [(release, name) for release in RELEASES for name in ("replay", "rollout", "atari", "continuous")]
RUNS += [("4629645", "normalised"), ("8370383", "normalised"), ("8370383", "recurrent")]


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Puts a release's files into the working directory, and returns the commands that made them."""
    monkeypatch.chdir(tmp_path)

    def unpacked(release):
        with tarfile.open(RELEASED / f"{release}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        return json.loads(Path("commands.json").read_text())

    return unpacked


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and "report" not in path.parts}


def record(folder):
    return json.loads(Path(folder, "run.json").read_text())


def outputs_of(model):
    random = np.random.default_rng(0)
    inputs = [
        random.integers(0, 256 if given.dtype == "uint8" else 3, (2, *given.shape[1:])).astype(given.dtype)
        for given in model.inputs
    ]
    outputs = model(inputs if len(inputs) > 1 else inputs[0])
    return np.concatenate([np.ravel(output) for output in keras.tree.flatten(outputs)])


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_the_command_that_began_a_run_continues_it_with_all_that_it_held(release, name, unpack, cli):
    flags = [*unpack(release)[name], f"--run_dir={name}"]
    checkpoints, step = Checkpoints(Path(name, "checkpoints")), record(name)["step"]
    before, episodes = checkpoints.newest(print), Path(name, "episodes.csv").read_text()
    assert "already finished" in cli(*flags).out

    longer = f"--steps={step + 32}"
    cli(*flags, longer, "--gin_param=Experiment.max_minutes=0")  # loads everything, and saves it again
    again = checkpoints.newest(print)
    assert record(name)["format"] == migrations.FORMAT
    np.testing.assert_equal(again["agent"], before["agent"])
    answered = json.loads(Path("outputs.json").read_text())[f"{name}/latest.keras"]
    if name != "normalised":  # today's policies give their values in the env's rewards
        np.testing.assert_allclose(outputs_of(load_policy(name).model), answered, rtol=1e-3, atol=1e-5)

    result = cli(*flags, longer)
    assert f"Run:      {name}:" in result.out and f"Continuing from step {step}" in result.out
    assert "replay" not in result.err
    assert (record(name)["status"], record(name)["step"]) == ("finished", step + 32)
    assert Path(name, "episodes.csv").read_text().startswith(episodes)
    assert checkpoints.newest(print)["totals"]["updates"] > before["totals"]["updates"]


@pytest.mark.parametrize("release", RELEASES)
def test_policies_answer_as_they_did_and_reading_changes_no_file(release, unpack, cli):
    commands, before = unpack(release), files()
    for path, answered in json.loads(Path("outputs.json").read_text()).items():
        np.testing.assert_allclose(outputs_of(load_policy(path).model), answered, rtol=1e-3, atol=1e-5)
        if "atari" not in path:
            assert qcade.evaluate(path, episodes=1).episodes == 1
    cli("--run_dir=replay", "--steps=200", "--dry_run")
    assert sweep([*commands["sweep"], "--sweep_dir=sweep", "--dry_run"]) == 0
    assert report([*(name for name in ("replay", "sweep", "search") if name in commands), "--out=report"]) == 0
    assert files() == before


@pytest.mark.parametrize("old_file", ["run.json", "config.gin", "checkpoints"])
def test_a_run_that_was_killed_between_the_formats_continues(old_file, unpack, cli):
    unpack("9a2df35")
    shutil.copytree("replay", "old")
    cli("--run_dir=replay", "--steps=128", "--gin_param=Experiment.max_minutes=0")
    if old_file == "checkpoints":
        shutil.rmtree("replay/checkpoints")
    Path("old", old_file).replace(Path("replay", old_file))
    result = cli("--run_dir=replay", "--steps=128", "--gin_param=Experiment.max_minutes=None")
    assert "Continuing from step 96" in result.out and record("replay")["step"] == 128


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_recording_fills_a_new_runs_replay(release, unpack, cli):
    flags = unpack(release)["replay"]
    assert "Recorded: 1 " in cli(*flags, "--run_dir=new", "--gin_param=Replay.demonstrations='recording'").out


@pytest.mark.parametrize("release", RELEASES)
def test_a_sweep_finds_its_finished_runs(release, unpack):
    flags, (run,) = unpack(release)["sweep"], Path("sweep").glob("*/run.json")
    before = run.read_bytes()
    assert sweep([*flags, "--sweep_dir=sweep"]) == 0
    assert [path.read_bytes() for path in Path("sweep").glob("*/run.json")] == [before]


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_search_keeps_its_trials(release, unpack):
    pytest.importorskip("optuna")
    flags = unpack(release)["search"]
    before = json.loads(Path("search/search.json").read_text())
    assert sweep([*flags, "--sweep_dir=search", "--trials=1"]) == 0
    after = json.loads(Path("search/search.json").read_text())
    assert after["format"] == migrations.FORMAT and after["finalists"] == before["finalists"]
    for key in ("values", "outcome", "score", "runs", "fresh_scores"):
        assert [trial[key] for trial in after["trials"]] == [trial[key] for trial in before["trials"]]


OWN_SAC = """
import qcade
qcade.register_agent("{name}", qcade.Recipe("", qcade.QAgent, qcade.ReplayMemory, qcade.ScalarHead, qcade.MaxTarget))
"""


def test_a_run_that_registered_a_name_before_qcade_took_it_still_opens(cli, spawn):
    def finish(*flags):
        process = spawn(*flags)
        return "".join(process.communicate()), process.returncode

    Path("own.py").write_text(OWN_SAC.format(name="mine"))
    Path("own.gin").write_text("import own\nExperiment.agent = 'mine'\nGym.game = 'CartPole-v1'")
    assert finish("--gin_file=own.gin", "--run_dir=run", "--steps=16", "--gin_param=Experiment.eval_episodes=1")[1] == 0
    for path in map(Path, ("own.py", "own.gin", "run/modules/own.py", "run/config.gin")):
        path.write_text(path.read_text().replace("mine", "sac"))
    assert "Qcade has the agent 'sac' already" in cli("--gin_file=own.gin", status=2).err
    output, status = finish("--run_dir=run", "--steps=32", "--allow_imports", "--allow_changed_code")
    assert status == 0 and "Continuing from step 16" in output


@pytest.fixture
def run(tmp_path):
    """An Atari run of the first release, stopped in the middle of its episodes."""
    return shutil.copytree(RELEASED / "format-1", tmp_path / "run")


def test_it_resumes_with_its_weights_replay_and_games(run, cli, read_csv):
    weights, games = load_policy(run / "latest.keras").model.get_weights(), read_csv(run / "episodes.csv")
    cli("--run_dir=run", "--gin_param=Experiment.max_minutes=0")  # loads everything, and saves it again
    np.testing.assert_equal(load_policy(run / "latest.keras").model.get_weights(), weights)

    result = cli("--run_dir=run", "--steps=200", "--gin_param=Experiment.max_minutes=None")
    assert "Continuing from step 130" in result.out
    later = read_csv(run / "episodes.csv")
    assert later[:2] == games and [(row["step"], row["length_steps"]) for row in later[2:]] == [("200", "50")] * 2
    assert json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["updates"] == (198 - 40) // 16


def test_it_evaluates(run, cli):
    assert "over 2 games" in cli("--run_dir=run", "--eval", "--checkpoint=best", "--episodes=2").out
    assert list(run.glob("videos/*.mp4"))


def test_a_new_run_starts_from_its_policy(run, cli):
    cli("--gin_file=run/config.gin", "--run_dir=new", "--steps=2", "--gin_param=Transfer.policy=run/latest.keras")
    stacks = np.random.default_rng(0).integers(256, size=(2, 4, 36, 36), dtype=np.uint8)
    old, new = (load_policy(f"{folder}/latest.keras").model(stacks) for folder in ("run", "new"))
    np.testing.assert_allclose(new, old, atol=1e-6)


def test_it_is_reported(run, tmp_path):
    assert report([str(run), f"--out={tmp_path / 'report'}"]) == 0
    assert "pong_ddqn" in (tmp_path / "report/index.html").read_text(encoding="utf-8")
