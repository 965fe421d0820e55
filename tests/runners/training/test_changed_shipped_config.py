"""A run outlives a change to the shipped config that it began with."""

import json
import math
import re
import shutil
from pathlib import Path

import pytest

from runners.cli.train_flags import parse_arguments
from runners.config import shipped
from runners.config.command_line import overrides
from runners.config.render import config_text
from runners.sweep.__main__ import main as sweep
from runners.training.finding import find_request, read_source

OLD = """
Experiment.agent = 'ddqn'
Experiment.steps = 32
Experiment.eval_episodes = 1
Gym.game = 'CartPole-v1'
Gym.num_envs = 16
Network.hidden_units = [4]
Replay.capacity = 1000
Replay.warmup_steps = 16
Replay.n_step = 5
Replay.prioritized = True
"""
NEW = OLD.replace("n_step = 5", "n_step = 3").replace("Replay.prioritized = True", "QLearning.discount = 0.9")


@pytest.fixture
def ship(tmp_path, monkeypatch):
    """Stands in for an upgrade."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shipped, "ROOT", tmp_path / "installed")
    monkeypatch.setattr(shipped, "CONFIG_FOLDER", tmp_path / "installed/gin")
    shipped.CONFIG_FOLDER.mkdir(parents=True)
    return lambda text, name="fast": (shipped.CONFIG_FOLDER / f"{name}.gin").write_text(text)


def meant(*flags):
    given = parse_arguments(flags)
    run_dir = given.run_dir and Path(given.run_dir).expanduser()
    return find_request(read_source(given.gin_file, run_dir, overrides(given)), overrides(given), run_dir, given.fresh)


def begin(*flags):
    """What a launch writes before it trains."""
    request = meant(*flags)
    request.run_dir.mkdir(parents=True)
    (request.run_dir / "config.gin").write_text(config_text(request.config, ()))
    record = {"format": 2, "status": "running", "step": 0, "steps": 1, "seed": 0, "agent": "", "game": ""}
    record |= {"protocol": {}, "shipped_configs": request.shipped_configs, "own_bindings": list(request.own_bindings)}
    (request.run_dir / "run.json").write_text(json.dumps(record))
    return request


def test_the_same_command_continues_the_run_with_a_note(ship, cli):
    ship(OLD)
    cli("--gin_file=fast", "--gin_param=Experiment.max_minutes=0")
    before = Path("runs/fast/config.gin").read_text()
    ship(NEW)
    refusal = cli("--gin_file=fast", "--run_dir=runs/fast", "--seed=1", status=2).err
    assert "Experiment.seed was 0, now 1" in refusal and "n_step" not in refusal
    result = cli("--gin_file=fast")
    assert "Continuing from step 0" in result.out
    assert "has changed since the run began" in result.err and "Replay.n_step was 5, now 3" in result.err
    assert Path("runs/fast/config.gin").read_text() == before.replace("max_minutes = 0.0", "max_minutes = None")
    assert json.loads(Path("runs/fast/run.json").read_text())["bit_exact"]
    assert "already finished" in cli("--gin_file=fast").out
    assert meant("--gin_file=fast", "--fresh").config.bindings()["Replay.n_step"] == 3


@pytest.mark.parametrize(
    "flags",
    [
        ["--gin_file=fast", "--seed=3"],
        ["--gin_file=fast", "--run_dir=elsewhere"],
        ["--gin_file=mine.gin"],
        ["--gin_file=fast", "--gin_param=Replay.n_step=3"],  # part of the folder's name then, and no change now
        ["--gin_file=fast", "--gin_param=Replay.n_step=5"],  # and the reverse
        ["--gin_file=fast", "--gin_param=Replay.priority_alpha=0.1"],  # which the new recipe would refuse
    ],
)
def test_a_command_finds_its_run_and_its_settings_again(flags, ship):
    ship(OLD)
    Path("mine.gin").write_text("include 'gin/fast.gin'\nReplay.batch_size = 7")
    first = begin(*flags)
    assert not meant(*flags).notices
    ship(NEW)
    again = meant(*flags)
    assert (again.run_dir, again.config.bindings()) == (first.run_dir, first.config.bindings())
    assert "has changed" in again.notices[-1]


def test_another_experiment_gets_the_new_recipe(ship):
    ship(OLD)
    begin("--gin_file=fast")
    ship(NEW)
    other = meant("--gin_file=fast", "--seed=1")
    assert (other.config.bindings()["Replay.n_step"], other.notices) == (3, ())


def test_a_run_of_the_first_release_continues_by_its_own_command(root, ship, cli):
    ship(NEW, "pong_ddqn")
    shutil.copytree(root / "tests/released/format-1", "run")
    small = """Atari.num_envs=2 Atari.frame_shape=(36,36) Atari.sticky_probability=0.25 Atari.max_episode_frames=200
        Network.hidden_units=[8] Replay.capacity=100 Replay.warmup_steps=40 Replay.batch_size=4
        Experiment.test_states=4 Network.output_gain=1 Replay.priority_alpha=0.6 Replay.priority_floor=1e-6
        Replay.priority_beta=[(0,0.4),('100%',1)]"""
    result = cli("--gin_file=pong_ddqn", "--run_dir=run", "--dry_run", *(f"--gin_param={b}" for b in small.split()))
    assert "has changed since the run began" in result.err
    assert set(Path("run/config.gin").read_text().splitlines()[18:]) <= set(result.out.splitlines())


@pytest.mark.parametrize("kept_its_recipe", [True, False])
def test_a_sweep_keeps_the_recipe_that_it_began_with(kept_its_recipe, ship, cli, capsys):
    ship(OLD)
    flags = ["--gin_file=fast", "--sweep_dir=sweep", "--dry_run", "--slurm=sweep.sh"]  # which writes the jobs
    assert sweep([*flags, "--seeds=2"]) == 0
    job = "fast-ddqn-CartPole-v1-seed0"
    cli(f"--gin_file=sweep/jobs/{job}/fast.gin", f"--run_dir=sweep/{job}", "--gin_param=Experiment.max_minutes=0")
    if not kept_its_recipe:
        Path("sweep/sweep.json").write_text('{"format": 1, "suite": null}')
    ship(NEW)
    assert sweep([*flags, f"--seeds={2 + kept_its_recipe}"]) == 0
    assert "fast.gin has changed since this sweep began" in capsys.readouterr().err
    jobs = [path.read_text() for path in Path("sweep/jobs").glob("*/fast.gin")]
    assert len(jobs) == 2 + kept_its_recipe and all("Replay.n_step = 5" in text for text in jobs)


def test_an_older_run_keeps_the_behaviour_that_its_weights_came_from(ship):
    ship("Experiment.agent = 'ppo'\nGym.game = 'CartPole-v1'")
    config = begin("--gin_file=fast").run_dir / "config.gin"
    config.write_text(re.sub(r".*revision.*\n", "", config.read_text()))
    for flags, old in (
        (["--gin_file=fast"], True),
        (["--run_dir=runs/fast"], True),
        (["--gin_file=fast", "--fresh"], False),
    ):
        assert meant(*flags).config.bindings()["Gym.revision"] == (1 if old else 2)


def test_btr_explores_as_its_authors_do():
    epsilon = meant("--gin_file=btr", "--fresh").config.parts["Exploration"].epsilon
    for step in range(0, 25_000_000, 500_000):
        assert epsilon.at(step, 50_000_000) == pytest.approx(0.01 + 0.99 * math.exp(-step / 2e6), rel=0.04)
