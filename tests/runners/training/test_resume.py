"""Stopping and continuing, with real processes, real signals and a real write failure."""

import json
import os
import shutil
import signal
import sys
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import qcade
from runners.storage.checkpoints import Checkpoints

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

# The trainer sends the signal itself: a test that watched it from outside could miss the moment.
SIGNALLED = """
import pkgutil, signal
from runners.train import run
owner, name = "{method}".rsplit(".", 1)
original = getattr(pkgutil.resolve_name(owner), name)
def signalling(self, *arguments, **options):
    original(self, *arguments, **options)
    if {when}:
        signal.raise_signal(signal.{signal})
setattr(pkgutil.resolve_name(owner), name, signalling)
run()
"""


def record(folder="run"):
    return json.loads(Path(folder, "run.json").read_text())


def rows_logged():
    return Path("run/metrics.jsonl").read_text().count("\n") if Path("run/metrics.jsonl").exists() else 0


@pytest.fixture
def ending(read_csv):
    """All that a run ends with, but for its times."""

    def timeless(rows):
        return [{key: value for key, value in row.items() if "second" not in key} for row in rows]

    def of(folder):
        state = Checkpoints(Path(folder, "checkpoints"), 2).newest(pytest.fail)
        board = EventAccumulator(f"{folder}/tensorboard", purge_orphaned_data=False).Reload()
        return {
            "state": {name: state[name] for name in ("agent", "memory", "loop", "random_play", "totals", "best_score")},
            "episodes": timeless(read_csv(f"{folder}/episodes.csv")),
            "evaluations": timeless(read_csv(f"{folder}/evaluations.csv")),
            "metrics": timeless(map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())),
            "board": {tag: [event.step for event in board.Scalars(tag)] for tag in board.Tags()["scalars"]},
            "policies": sorted(os.listdir(f"{folder}/policies")),
        }

    return of


@posix_only
@pytest.mark.whole_series
def test_a_killed_and_signalled_run_ends_as_an_unbroken_one(spawn, cli, tiny_pong, wait_for, ending):
    flags = [*tiny_pong, "--steps=600", "--threads=1", "--gin_param=Replay.prioritized=true"]
    cli(*flags, "--run_dir=unbroken")

    def signalled(name, after, when):
        Path(f"{name}.py").write_text(SIGNALLED.format(signal=name, method=after, when=when))
        return spawn(*flags, module=name)

    flush, rows = "runners.storage.logs.Logs.flush", "len(open('run/metrics.jsonl').readlines())"
    process = signalled("SIGTERM", after=flush, when=f"{rows} == 1")
    assert process.wait() == 128 + signal.SIGTERM and record()["status"] == "stopped"
    assert record()["step"] < 40  # during the warm-up

    # The replay has wrapped, and the logs are ahead of the checkpoint.
    process = signalled("SIGSTOP", after=flush, when=f"{rows} == 6")
    wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, process)
    assert (record()["step"], rows_logged()) == (210, 6)
    assert "Another process is training" in cli(*flags, status=2).err
    assert "Mean score" in cli("--run_dir=run", "--eval", "--no_video", "--episodes=1").out
    process.kill()
    process.wait()

    process = signalled("SIGKILL", after="zipfile.ZipFile.writestr", when="str(self.filename).endswith('-420.zip')")
    assert process.wait() == -signal.SIGKILL and list(Path("run/checkpoints").glob(".partial*"))

    assert "Continuing from step 350." in cli(*flags).out
    np.testing.assert_equal(ending("run"), ending("unbroken"))
    assert record()["bit_exact"] and not list(Path("run").rglob(".partial*"))


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGUSR1"])
def test_a_signal_cuts_an_evaluation_short_and_the_next_launch_does_it(
    name, spawn, cli, tiny_cartpole, wait_for, read_csv
):
    process = spawn(*tiny_cartpole, "--steps=128", "--threads=1", "--gin_param=Experiment.eval_episodes=1e5")
    wait_for(lambda: rows_logged() == 3, process)
    process.send_signal(getattr(signal, name))
    assert "Run the same command to continue" in process.communicate()[0]
    assert process.returncode == 128 + getattr(signal, name)
    assert (record()["step"], read_csv("run/evaluations.csv")) == (128, [])
    cli(*tiny_cartpole, "--steps=128")
    assert [row["step"] for row in read_csv("run/evaluations.csv")] == ["128"]


@posix_only
def test_a_second_ctrl_c_does_not_wait_for_the_save(spawn, cli, tiny_cartpole, wait_for):
    Path("slow_disk.py").write_text(
        "import pathlib, time\nfrom runners.storage import checkpoints\nfrom runners.train import run\n"
        "def hang(*_):\n    pathlib.Path('saving').touch()\n    time.sleep(600)\n"
        "checkpoints.write_state = hang\nrun()\n"
    )
    cli(*tiny_cartpole, "--steps=128")
    process = spawn(*tiny_cartpole, "--gin_param=Experiment.checkpoint_period_steps=1e9", module="slow_disk")
    wait_for(lambda: rows_logged() > 3, process)
    process.send_signal(signal.SIGINT)
    wait_for(Path("saving").exists, process)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert Checkpoints(Path("run/checkpoints"), 2).newest(pytest.fail)["loop"]["step"] == 128


@posix_only
@pytest.mark.whole_series
def test_a_failed_write_leaves_the_last_checkpoint_usable(spawn, cli, tiny_cartpole, ending):
    import resource

    flags = [*tiny_cartpole, "--steps=400", "--threads=1"]
    cli(*flags, "--run_dir=unbroken")
    cli(*flags, "--gin_param=Experiment.max_minutes=0")
    assert (record()["status"], record()["step"]) == ("stopped", 0)
    limit = Path("run/checkpoints/0.zip").stat().st_size - 1000  # policies and logs fit, and no checkpoint does
    process = spawn(*flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    err = process.communicate()[1]
    assert process.returncode == 1 and "File too large" in err and "Traceback" not in err
    cli(*flags)
    np.testing.assert_equal(ending("run"), ending("unbroken"))


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_damage_is_named_and_the_checkpoint_before_is_used(cli, tiny_cartpole, ending, monkeypatch):
    monkeypatch.setattr("runners.storage.policies._SERIES_LENGTH", 5)  # one policy lies between the last checkpoints
    flags = [
        *tiny_cartpole,
        "--gin_param=Experiment.schedule_steps=400",
        "--gin_param=Experiment.eval_period_steps=400",
    ]
    cli(*flags, "--steps=400", "--run_dir=whole")
    assert sorted(os.listdir("whole/checkpoints")) == ["304.zip", "400.zip", "replay"]
    assert len(os.listdir("whole/checkpoints/replay")) == 4
    for name, damage in [
        ("400.zip", flip_a_byte),
        ("400.zip", lambda path: os.truncate(path, 99)),
        ("*/4*", flip_a_byte),
    ]:
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("whole", "run")
        damage(next(Path("run/checkpoints").glob(name)))
        Path("run/run.json").write_text(json.dumps(record() | {"status": "running"}))
        assert "400.zip is damaged" in cli(*flags, "--steps=400").err
        np.testing.assert_equal(ending("run"), ending("whole"))
    for path in Path("run/checkpoints").glob("*.zip"):
        flip_a_byte(path)
    assert "304.zip is damaged" in cli(*flags, "--steps=500", status=2).err


@pytest.mark.parametrize("lost", ["1*", "2*", "*"])
def test_a_damaged_chunk_that_all_checkpoints_share_costs_only_its_rows(lost, cli, tiny_cartpole):
    flags = [*tiny_cartpole, "--gin_param=Replay.capacity=1000", "--gin_param=Replay.prioritized=True"]
    cli(*flags, "--steps=400")
    whole = qcade.open_run("run")
    for path in Path("run/checkpoints/replay").glob(lost):
        flip_a_byte(path)
    with pytest.warns(UserWarning, match="the rest of its replay"):
        left = qcade.open_run("run")
    np.testing.assert_equal(left.agent.state(), whole.agent.state())
    if lost != "*":
        batch = left.memory.sample((2000,))
        intact = whole.memory.gather(*np.divmod(batch.indices, whole.memory.streams.slots))
        np.testing.assert_array_equal(batch.observations, intact.observations)
        assert batch.next_observations[batch.discounts > 0].any(axis=1).all() and 100 < len(set(batch.indices)) < 300
    assert "no longer bit-exact: part of the saved replay is lost" in cli(*flags, "--steps=608").err
    assert "damaged" not in cli(*flags, "--steps=640").err and not record()["bit_exact"]


def test_pauses_do_not_change_what_is_learned_but_the_seed_does(cli, tiny_cartpole, ending):
    cli(*tiny_cartpole, "--steps=192")
    periods = [f"--gin_param=Experiment.{duty}_period_steps=37" for duty in ("log", "eval", "checkpoint")]
    cli(*tiny_cartpole, "--steps=192", "--run_dir=often", *periods)
    cli(*tiny_cartpole, "--steps=192", "--run_dir=other", "--seed=1")
    np.testing.assert_equal(ending("run")["state"]["agent"], ending("often")["state"]["agent"])
    assert ending("run")["episodes"] == ending("often")["episodes"] != ending("other")["episodes"]


@pytest.mark.whole_series
def test_a_finished_run_changes_only_by_extension_or_fresh(cli, tiny_cartpole, fingerprint):
    cli(*tiny_cartpole, "--steps=128")
    before = fingerprint("run")
    assert "already finished" in cli(*tiny_cartpole, "--steps=128").out
    assert "already finished" in cli("--run_dir=run").out
    refusal = cli(*tiny_cartpole, "--steps=999", "--gin_param=Replay.n_step=2", status=2).err
    assert "Replay.n_step was 5, now 2" in refusal and "--fresh" in refusal
    assert fingerprint("run") == before

    config = Path("run/config.gin")
    config.write_text(config.read_text().replace("Network.dropout = 0.0", ""))  # as if it predated that binding
    Path("run/run.json").write_text(json.dumps(record() | {"hardware": record()["hardware"] | {"threads": 64}}))
    assert "no longer bit-exact: threads was 64" in cli(*tiny_cartpole, "--steps=1024").err
    assert (record()["step"], record()["bit_exact"]) == (1024, False)
    assert "Experiment.schedule_steps = 128" in config.read_text() and len(os.listdir("run/policies")) <= 17

    cli(*tiny_cartpole, "--steps=16", "--fresh")
    assert [record(folder)["step"] for folder in sorted(Path().glob("run*"))] == [16, 1024]


def test_a_run_whose_learning_rate_reached_zero_is_not_extended(cli, tiny_cartpole):
    flags = [*tiny_cartpole, "--gin_param=Optimizer.learning_rate=[(0, 0.001), ('100%', 0)]"]
    cli(*flags, "--steps=16")
    assert "has reached 0" in cli(*flags, "--steps=32", status=2).err


def test_a_dropped_replay_fills_again(cli, tiny_cartpole):
    cli(*tiny_cartpole, "--steps=128", "--gin_param=Experiment.drop_replay_when_finished=true")
    assert sorted(os.listdir("run/checkpoints")) == ["112.zip", "128.zip"]
    assert "replay was dropped" in cli(*tiny_cartpole, "--steps=256").err
    assert json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["updates"] == 3 + 3


def test_newer_formats_and_foreign_folders_are_left_alone(cli, tiny_cartpole, fingerprint):
    cli(*tiny_cartpole, "--steps=16")
    with zipfile.ZipFile("run/checkpoints/16.zip", "w") as archive:
        archive.writestr("state.json", '{"format": 3}')
    assert "16.zip has format 3" in cli(*tiny_cartpole, status=2).err
    Path("run/run.json").write_text('{"format": 3}')
    Path("thesis").mkdir()
    Path("thesis/config.gin").write_text("mine")
    before = fingerprint(".")
    assert "run.json has format 3" in cli(*tiny_cartpole, status=2).err
    assert "left alone" in cli(*tiny_cartpole, "--run_dir=thesis", "--fresh", status=2).err
    assert "is a file" in cli(*tiny_cartpole, "--run_dir=thesis/config.gin/x", status=2).err
    assert fingerprint(".") == before
