"""Nothing inside a folder decides whether its code runs."""

import importlib.util
import json
import marshal
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest

import qcade
from runners.export.__main__ import main as export
from runners.play.__main__ import main as play
from runners.sweep.__main__ import main as sweep

MODULE = """
import gymnasium
open({marker!r}, "w").close()
class Shaping(gymnasium.Wrapper):
    pass
"""
CONFIG = """
import hello
Experiment.steps = 16
Experiment.eval_episodes = 1
Gym.game = 'CartPole-v1'
Gym.wrappers = ['hello.Shaping']
Network.hidden_units = [2]
Replay.capacity = 100
Replay.warmup_steps = 100
"""
EVAL = ("--eval", "--no_video", "--episodes=1")


@pytest.fixture
def ran(tmp_path, cli, monkeypatch):
    """Trains `run` from a module that is then removed. Calling it says whether that ran, and starts a new process."""
    marker = tmp_path / "marker"
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = list(sys.path)

    def has_run():
        sys.modules.pop("hello", None)
        sys.path[:] = before
        found = marker.exists()
        marker.unlink(missing_ok=True)
        return found

    Path("mine").mkdir()
    Path("mine/hello.py").write_text(MODULE.format(marker=str(marker)))
    Path("mine/mine.gin").write_text(CONFIG)
    cli("--gin_file=mine/mine.gin", "--run_dir=run")
    shutil.move("mine", "kept")
    assert has_run()
    yield has_run
    has_run()


def test_ones_own_run_opens_after_a_move_and_beside_ones_scripts(ran, cli):
    shutil.move("run", "moved")
    Path("moved/plots.py").write_text("print('mine')")
    cli(*EVAL, "--run_dir=moved")
    assert ran()
    cli("--run_dir=moved", "--steps=24")
    assert ran() and qcade.load("moved").step == 24


def test_a_strangers_run_needs_the_flag_once_in_every_command(ran, cli, new_user, capsys):
    new_user()
    for flags in (
        ["--run_dir=run"],
        ["--run_dir=run", "--fresh"],
        [*EVAL, "--run_dir=run"],
        [*EVAL, "--checkpoint=run"],
    ):
        assert "--allow_imports" in cli(*flags, status=2).err
    for command, flags in ((export, ["run", "--out=out", "--no_onnx"]), (play, ["--checkpoint=run"])):
        assert command(flags) == 2 and "--allow_imports" in capsys.readouterr().err
    for function in (qcade.load, qcade.evaluate, qcade.open_run):
        with pytest.raises(qcade.InputError, match="allow_imports"):
            function("run")
    assert not ran()
    cli("--run_dir=run", "--allow_imports", "--steps=24")
    assert ran()
    cli(*EVAL, "--run_dir=run")


def test_naming_the_gin_file_is_consent(ran, cli, new_user):
    new_user()
    cli(*EVAL, "--gin_file=kept/mine.gin", "--run_dir=run")
    assert ran()
    cli(*EVAL, "--run_dir=run")


def bytecode(folder):
    cached = Path(importlib.util.cache_from_source(folder / "hello.py"))
    cached.parent.mkdir()
    cached.write_bytes(importlib.util.MAGIC_NUMBER + b"\1" + bytes(11) + marshal.dumps(compile("", "", "exec")))


@pytest.mark.parametrize(
    "tamper",
    [
        lambda run: (run / "modules/hello.py").write_text((run / "modules/hello.py").read_text() + "#"),
        lambda run: (run / "modules/numpy.py").touch(),
        lambda run: (run / "hello.py").touch(),
        lambda run: bytecode(run / "modules"),
        lambda run: (run / "modules/linked").symlink_to("..", target_is_directory=True),
        lambda run: (run / "config.gin").write_text("from other import part\n" + (run / "config.gin").read_text()),
    ],
)
def test_a_trusted_name_vouches_for_no_other_code(tamper, ran, cli):
    tamper(Path("run"))
    assert "--allow_imports" in cli(*EVAL, "--run_dir=run", status=2).err
    assert not ran()


def test_ones_own_command_imports_nothing_that_the_folder_names(ran, cli, new_user, tiny_cartpole):
    new_user()
    shutil.copy("kept/hello.py", ".")
    assert "hello.Shaping" in cli(*tiny_cartpole, status=2).err
    configs = {"cartpole_ddqn": {"Gym.game": "'CartPole-v1'", "Gym.wrappers": "['hello.Shaping']"}}
    Path("sweep").mkdir()
    Path("sweep/sweep.json").write_text(json.dumps({"format": 2, "suite": None, "shipped_configs": configs}))
    assert sweep(["--gin_file=cartpole_ddqn", "--sweep_dir=sweep", "--dry_run"]) == 2
    assert not ran()


def test_a_run_that_imports_nothing_needs_no_trust(cli, tiny_cartpole, new_user):
    cli(*tiny_cartpole, "--steps=32")
    new_user()
    Path("run/gymnasium.py").write_text("raise SystemExit")
    cli("--run_dir=run", "--steps=64")
    assert str(Path("run").resolve()) not in sys.path


def test_the_qcade_script_finds_a_module_in_the_working_directory(tmp_path):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/mine.gin").write_text("import helper\nGym.game = 'my_env:Mine-v0'\nReplay.capacity = 1e5")
    (tmp_path / "helper.py").touch()
    entry_point = gymnasium.spec("CartPole-v1").entry_point
    (tmp_path / "my_env.py").write_text(f"import gymnasium\ngymnasium.register('Mine-v0', {entry_point!r})")
    # As the script starts: with its own folder first on the path, and not the working directory.
    start = f"import sys; sys.path[0] = {str(Path(qcade.__file__).parents[1])!r}; from runners.train import run; run()"
    for flag in ("--gin_file=configs/mine.gin", "--gin_file=cartpole_ppo --game=my_env:Mine-v0"):
        command = [sys.executable, "-c", start, *flag.split(), "--dry_run"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_a_strangers_run_sends_no_logs_unasked(cli, tiny_cartpole):
    cli(*tiny_cartpole, "--steps=32")
    config = Path("run/config.gin")
    config.write_text(config.read_text().replace("wandb = None", "wandb = 'theirs/inbox'"))
    assert "would send its logs" in cli("--run_dir=run", "--steps=64", status=2).err
    cli("--run_dir=run", "--eval", "--no_video", "--episodes=1")
    cli("--run_dir=run", "--steps=64", "--gin_param=Experiment.wandb=None")
