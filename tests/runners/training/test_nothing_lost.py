"""Launches, files and scores that could cost a run its work."""

import json
import math
import shutil
import signal
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from envs.protocol import Episode
from runners.evaluation.play import Scores
from runners.storage import atomic
from runners.storage.policies import load_policy, series
from runners.train import main

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links and pipes that break")


def record(folder="run"):
    return json.loads(Path(folder, "run.json").read_text())


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def flags(tiny_cartpole):
    return [*tiny_cartpole, "--steps=128", "--gin_param=Network.hidden_units=[4]"]


@pytest.fixture(scope="module")
def finished(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("runners.storage.policies._SERIES_LENGTH", 4)
        assert main([*flags, "--threads=1", f"--run_dir={folder}"]) == 0
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@posix_only
@pytest.mark.parametrize(
    ("inside", "spelling"), [("run", "."), ("run/policies", ".."), (".", "link/"), (".", "run/checkpoints/..")]
)
def test_fresh_loses_nothing_however_the_folder_is_spelt(inside, spelling, run, cli, flags, monkeypatch):
    Path("link").symlink_to("run")
    before = contents(run)
    monkeypatch.chdir(inside)
    cli(*flags, f"--run_dir={spelling}", "--fresh", "--seed=1", "--gin_param=Experiment.max_minutes=0")
    (aside,) = run.parent.glob("*.old-*")
    assert contents(aside) == before and (record(run)["seed"], record(run)["step"]) == (1, 0)


def test_no_budget_deletes_a_file_before_the_launch_has_trained(run, cli, flags, fingerprint, monkeypatch):
    monkeypatch.setattr("runners.storage.policies._SERIES_LENGTH", 4)
    with monkeypatch.context() as patch:
        patch.setattr("runners.training.run.TrainingRun._should_stop", lambda run: run.loop.step >= 288)
        cli(*flags, "--steps=512")
    assert (record()["status"], record()["step"], list(series(run))) == ("stopped", 288, [0, 128, 256])
    before = fingerprint(run)
    assert "already at step 288, past the 128 asked for" in cli(*flags).out
    assert fingerprint(run) == before
    # The first would space its policies more widely, and the second only has to finish.
    for budget in (["--steps=1e6", "--gin_param=Experiment.max_minutes=0"], ["--steps=288"]):
        cli(*flags, *budget)
        assert set(before) <= set(fingerprint(run))
    assert (record()["status"], record()["step"], record()["steps"]) == ("finished", 288, 288)


def test_a_score_of_nan_does_not_freeze_the_best_policy(cli, flags, monkeypatch):
    scores = iter([math.nan, 1.0, 2.0, math.nan])
    monkeypatch.setattr(
        "runners.training.evaluator.play", lambda *_, **__: Scores([Episode(0, next(scores), 1, False)], 0.0, 0.0)
    )
    assert "cannot count for best.keras" in cli(*flags, "--gin_param=Experiment.eval_period_steps=32").err
    assert load_policy("run/best.keras").card.step == 96


@pytest.mark.parametrize("text", ["", None])
def test_a_lost_record_is_rebuilt_from_the_checkpoints(text, run, cli):
    (run / "run.json").unlink() if text is None else (run / "run.json").write_text(text)
    result = cli("--run_dir=run", "--steps=144")
    assert "Continuing from step 128" in result.out and "written anew" in result.err
    assert (record()["status"], record()["step"]) == ("finished", 144)


@pytest.mark.parametrize(("refusals", "step"), [(3, 144), (math.inf, 128)])
def test_a_policy_that_is_held_open_is_waited_for_and_never_ends_the_run(refusals, step, run, cli, flags, monkeypatch):
    replace, refused = Path.replace, []

    def as_on_windows(source, target):
        if target.name == "latest.keras" and len(refused) < refusals:
            refused.append(source)
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(atomic, "_WAITS_SECONDS", (0,) * 5)
    assert ("may have it open" in cli(*flags, "--steps=144").err) == (step == 128)
    assert (record()["status"], load_policy("run/latest.keras").card.step) == ("finished", step)


def test_a_live_tensorboard_forgets_the_points_that_a_crash_took_back(run, cli, flags):
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in board.Tensors("train/mean_q")] == [0, 64, 128]
    (run / "checkpoints/128.zip").unlink()
    (run / "run.json").write_text(json.dumps(record() | {"status": "running", "step": 112}))
    cli(*flags, "--steps=192")
    assert [event.step for event in board.Reload().Tensors("train/mean_q")] == [0, 64, 128, 192]


def test_a_run_has_its_row_in_the_hparams_table(finished):
    (content,) = EventAccumulator(str(finished / "tensorboard")).Reload().PluginTagToContent("hparams").values()
    row = parse_session_start_info_plugin_data(content).hparams
    assert (row["Replay.capacity"].number_value, row["Experiment.agent"].string_value) == (200, "ddqn")


@posix_only
def test_a_reader_that_leaves_stops_the_run_with_a_save(spawn, run, flags):
    run = run.rename(run.with_name("premi\xe8re"))  # which its plan cannot print in this encoding
    longer = f"--run_dir={run}", "--steps=1e6", "--threads=1", "--gin_param=Experiment.eval_period_steps=64"
    process = spawn(*flags, *longer, env={"PYTHONIOENCODING": "ascii"})
    assert process.stderr.readline().startswith("Evaluation at step 192")
    process.stdout.close(), process.stderr.close()
    assert process.wait() == 128 + signal.SIGPIPE
    assert record(run)["status"] == "stopped" and (run / f"checkpoints/{record(run)['step']}.zip").exists()
