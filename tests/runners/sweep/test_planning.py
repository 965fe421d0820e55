import json
import os
import shutil
import subprocess

import pytest

from runners.config.suites import SUITES
from runners.sweep.arguments import parse_arguments
from runners.sweep.axes import read_axes

TINY = "--gin_file=tiny.gin"


def test_it_crosses_every_axis_seed_by_seed(plan):
    jobs = plan(TINY, "--agents=dqn,ddqn", "--games=CartPole-v1,Acrobot-v1", "--seeds=2", "--grid=Replay.n_step=1,3")
    assert set(jobs) == {
        f"tiny-{agent}-n_step={n}-{game}-seed{seed}"
        for seed in (0, 1)
        for agent in ("dqn", "ddqn")
        for game in ("CartPole-v1", "Acrobot-v1")
        for n in (1, 3)
    }
    assert [job.seed for job in jobs.values()] == [0] * 8 + [1] * 8
    lines = jobs["tiny-ddqn-n_step=3-Acrobot-v1-seed1"].config_text.splitlines()
    assert {"Experiment.agent = 'ddqn'", "Replay.n_step = 3", "Gym.game = 'Acrobot-v1'", "Experiment.seed = 1"} <= {
        *lines
    }


def test_a_binding_applies_only_where_it_fits(plan):
    jobs = plan(TINY, "--agents=dqn,ppo", "--grid=Replay.n_step = [1, 3]", "--gin_param=Rollout.length_steps = 8")
    assert list(jobs) == [f"tiny-{method}-CartPole-v1-seed0" for method in ("dqn-n_step=1", "dqn-n_step=3", "ppo")]
    assert ["Rollout.length_steps = 8" in job.config_text for job in jobs.values()] == [False, False, True]
    assert ["Replay." in job.config_text for job in jobs.values()] == [True, True, False]


def test_spellings_of_a_game_merge_but_protocols_do_not(plan):
    jobs = plan(TINY, "--games=pong,Pong,ALE/Pong-v5", "--gin_param=Gym.num_envs=2", "--games=CartPole-v1")
    assert len(jobs) == 3
    assert ["sticky_probability = 0.25" in job.config_text for job in jobs.values()] == [False, True, False]


def test_grid_values_cannot_leave_the_folder_or_collide(plan):
    jobs = plan(TINY, "--grid=Network.hidden_units = [[4, 4], [44], [4]]", "--grid=Experiment.steps = [64, 128]")
    assert len(jobs) == 6
    assert all(job.run_dir.parent.name == "sweep" and " " not in name for name, job in jobs.items())


@pytest.mark.parametrize(("text", "seeds"), [("3", [0, 1, 2]), ("5,", [5]), ("1,4-6,4", [1, 4, 5, 6])])
def test_seeds_are_counted_or_named(text, seeds):
    assert parse_arguments([TINY, f"--seeds={text}"]).seeds == seeds


@pytest.mark.parametrize(("name", "runs"), [("atari40m", 14), ("atari5", 15), ("atari100k", 130), ("atari57", 171)])
def test_a_suite_sets_games_budget_protocol_and_trials(name, runs):
    points = [
        {b.name: b.value for b in point} for point in read_axes(parse_arguments([TINY, "--suite", name])).points()
    ]
    assert len({(point["Atari.game"], point["Experiment.seed"]) for point in points}) == len(points) == runs
    rules = {"Experiment.steps": SUITES[name].steps, "Atari.sticky_probability": 0, "Atari.max_episode_frames": 108_000}
    assert all(point.items() >= rules.items() for point in points)


def test_a_suite_beats_the_config_and_yields_to_flags(plan, sweep, tmp_path):
    (tmp_path / "mine.gin").write_text("include 'fast.gin'\nAtari.sticky_probability = 0.25")
    flags = ("--gin_file=mine.gin", "--suite=atari40m", "--games=pong")
    assert [(job.steps, "sticky_probability = 0.0" in job.config_text) for job in plan(*flags).values()] == [
        (10_000_000, True)
    ] * 2
    notes = sweep(*flags, "--steps=1e4", "--gin_param=Atari.sticky_probability=0.1", "--dry_run").err
    assert "Your flags set Atari.sticky_probability, the steps; the report lists departures" in notes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gin_param=Rollout.length_steps=8"], "Rollout.length_steps would have no effect"),
        (["--grid=Atari.fire=[True, False]"], "It fits no other run"),
        (["--grid=Network.torso=[nature, small]"], "would have no effect"),
        (["--agents=ppo"], "tiny.gin, line 10: Replay.capacity would have no effect"),
        (["--grid=Replay.n_step=[1, 0]"], "out of range"),
        (["--grid=Replay.nstep=[1]"], "Did you mean Replay.n_step?"),
        (["--grid=Replay.n_step"], "expected a binding and its values"),
        (["--grid=Replay.n_step=[1]", "--gin_param=Replay.n_step=2"], "both set Replay.n_step"),
        (["--seeds=2", "--gin_param=Experiment.seed=2"], "both set Experiment.seed"),
        (["--agents=dqn,dqqn"], "Did you mean"),
        (["--agents=dqn,ddpg"], "In tiny, ddpg: "),
        (["--games=CartPole-v1,pnog"], "pong"),
        (["--games=pong", "--gin_param=Network.torso=nature", "--grid=Atari.frame_shape=[(84, 84), (8, 8)]"], "(8, 8)"),
        (["--gin_param=Transfer.policy=absent.keras"], "absent.keras"),
        (["--gin_file=absent.gin"], "no such file"),
        (["--memory_gb=1e6"], "is available here"),
        (["--suite=atari6"], "Did you mean atari5?"),
        (["--suite=atari5", "--games=pong"], "pong is not in atari5"),
        (["--seeds=0"], "--seeds"),
        (["--seeds=5-3"], "--seeds"),
        (["--seeds=1e5", "--agents=dqn,ddqn"], "200,000 runs"),
        (["--games=,"], "expected names"),
        (["--sweep_dir=tiny.gin/below"], "is a file"),
        (["--slurm=a.sh"], "needs --dry_run"),
        (["--slurm=tiny.gin", "--dry_run"], "is no script of a sweep"),
        (["--gpus_per_run=1"], "needs --ray_address or --slurm"),
        (["--seed=1"], "Did you mean --seeds?"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(sweep, tmp_path, flags, message):
    result = sweep(TINY, *flags, status=2)
    assert message in result.err
    assert result.err.count("Error:") == 1
    assert os.listdir(tmp_path) == ["tiny.gin"]


def test_two_configs_of_one_name_are_refused(sweep, tiny, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/tiny.gin").write_text(tiny.read_text() + "Replay.n_step = 2")
    assert "would share the folder" in sweep(TINY, "--gin_file=other/tiny.gin", status=2).err


def test_each_config_gets_its_own_modules(plan, tiny, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "sweep_namesake.py").write_text(f"WHOSE = {name!r}")
        (tmp_path / name / f"{name}.gin").write_text(f"import sweep_namesake\n{tiny.read_text()}")
    jobs = plan("--gin_file=a/a.gin", "--gin_file=b/b.gin")
    assert [job.sources for job in jobs.values()] == [{"sweep_namesake.py": b"WHOSE = '%b'" % n} for n in (b"a", b"b")]


def test_a_dry_run_lists_memory_and_disk_and_writes_nothing(sweep, tmp_path):
    out = sweep("--agents=dqn", "--games=pong", "--grid=Replay.capacity=[1e5, 1e6]", "--dry_run").out
    small, large = (line.split() for line in out.splitlines() if line.startswith("dqn-capacity"))
    replay_gb = 900_000 * 84 * 84 / 1e9
    assert float(large[3]) - float(small[3]) == pytest.approx(replay_gb, abs=0.2)
    assert float(large[5]) - float(small[5]) == pytest.approx(replay_gb, abs=0.2)
    assert os.listdir(tmp_path) == ["tiny.gin"]


@pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="Slurm scripts need bash")
def test_a_task_of_the_slurm_script_trains_its_own_run(sweep, tmp_path):
    folder = tmp_path / "it's $(touch oops) here"
    sweep(TINY, "--seeds=3", "--jobs=2", "--threads=2", "--dry_run", "--slurm=a.sh", f"--sweep_dir={folder}")
    options = {line.removeprefix("#SBATCH ") for line in (tmp_path / "a.sh").read_text().splitlines()}
    assert {"--array=0-2%2", "--cpus-per-task=2", "--signal=B:USR1@300"} <= options
    subprocess.run(["bash", tmp_path / "a.sh"], env=os.environ | {"SLURM_ARRAY_TASK_ID": "1"}, cwd="/", check=True)
    (record,) = (json.loads(path.read_text()) for path in folder.glob("*/run.json"))
    assert (record["seed"], record["status"], record["name"]) == (1, "finished", "tiny")
    assert not (tmp_path / "oops").exists()
    sweep(TINY, "--seeds=3", "--dry_run", "--slurm=a.sh", f"--sweep_dir={folder}")
    assert "--array=0-1\n" in (tmp_path / "a.sh").read_text()


def test_a_folder_keeps_its_suite(sweep, tmp_path):
    flags = ("--gin_file=fast", "--games=qbert", "--dry_run", "--slurm=a.sh")
    sweep(*flags, "--suite=atari5")
    sweep(*flags)
    assert json.loads((tmp_path / "sweep/sweep.json").read_text())["suite"] == "atari5"
    assert "holds a sweep of atari5" in sweep(*flags, "--suite=atari57", status=2).err


def test_help_needs_no_backend(spawn):
    out, imported = spawn("--help", module="runners.sweep", env={"PYTHONPROFILEIMPORTTIME": "1"}).communicate()
    assert "--suite" in out
    assert "argparse" in imported
    assert "keras" not in imported


def test_an_apex_run_counts_its_actors(plan):
    alone, apex = plan(TINY, "--agents=dqn,apex", "--gin_param=Apex.num_actors=3").values()
    assert (alone.cores, apex.cores) == (1, 4)
    assert apex.memory_bytes > alone.memory_bytes + 1e9


def test_a_suite_can_take_the_configs_own_steps_and_still_evaluates_at_its_own(plan, tmp_path):
    (tmp_path / "mine.gin").write_text("include 'fast.gin'\nExperiment.steps = 3e5\nExperiment.eval_period_steps = 3e4")
    (job,) = plan("--gin_file=mine.gin", "--suite=atari100k", "--games=pong", "--seeds=1", "--steps=own").values()
    assert job.steps == 300_000
    assert "Experiment.eval_period_steps = 25000\n" in job.config_text


def test_gpus_count_within_those_that_are_visible(sweep, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert "CUDA_VISIBLE_DEVICES=4,6, which has no GPU 4" in sweep(TINY, "--gpus=4", status=2).err
    sweep(TINY, "--gpus=0,1", "--dry_run")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,6"


def test_an_absurd_grid_is_refused_by_its_size(sweep):
    grids = [f"--grid=Part.field{index}={list(range(100))}" for index in range(30)]
    assert "at least 1,000,000 runs" in sweep(TINY, *grids, status=2).err


def test_ppo_alone_takes_the_settings_that_suit_its_games(plan, sweep):
    assert list(plan("--agents=ppo", "--games=Pendulum-v1")) == ["mujoco_ppo-Pendulum-v1-seed0"]
    assert "has settings for Atari" in sweep("--agents=ppo", "--games=Pendulum-v1,Acrobot-v1", "--dry_run").err
