"""Gym.processes, with real processes."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import psutil
import pytest

import qcade
from envs.gym import Gym
from envs.workers import WorkerSimulator
from runners.play.keys import controls_for

TRICKY = """import os, pathlib, time
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Tricky(CartPoleEnv):
    def step(self, action):
        print("noise on stdout", end="\\r")
        order = pathlib.Path("order").read_text() if os.path.exists("order") else ""
        if order == "raise":
            raise KeyError("from the env")
        if order == "die":
            os._exit(7)
        if order == "hang":
            pathlib.Path("hanging").touch()
            time.sleep(600)
        return super().step(action)

gymnasium.register("Tricky-v0", Tricky)
"""


def test_workers_give_the_same_run_with_a_programs_own_classes(tmp_path):
    class Tilt(gymnasium.Wrapper):
        def step(self, action):
            observation, *rest, _ = self.env.step(action)
            return observation, *rest, {"tilt": observation[2]}

    qcade.register_env("Mine-v0", lambda **options: gymnasium.make("CartPole-v1", disable_env_checker=True, **options))
    given = {"Gym.game": "Mine-v0", "Gym.wrappers": [Tilt], "Gym.logged_info": ["tilt"], "Gym.num_envs": 5}
    given |= {"Replay.warmup_steps": 50, "Experiment.schedule_steps": 400, "Experiment.eval_episodes": 2}
    for run, processes, steps in (("here", 0, 400), ("there", 2, 205), ("there", 3, 400)):
        changes = {"Gym.processes": processes, "Experiment.steps": steps}
        qcade.train(*qcade.settings("cartpole_ddqn", given | changes), run_dir=tmp_path / run, quiet=True)
    np.testing.assert_equal(*(qcade.load(tmp_path / run).model.get_weights() for run in ("here", "there")))
    np.testing.assert_equal(*(qcade.curves(tmp_path / run)["episodes"]["tilt"] for run in ("here", "there")))
    assert json.loads((tmp_path / "there/run.json").read_text())["bit_exact"]
    assert not [child for child in psutil.Process().children() if "envs.workers" in " ".join(child.cmdline())]


def test_a_workers_matrix_products_take_one_thread(monkeypatch):
    def make(share):
        np.ones((512, 512)) @ np.ones((512, 512))
        return SimpleNamespace(pictures_per_second=psutil.Process().num_threads(), close=lambda: None)

    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(variable, "4")
    with contextlib.closing(WorkerSimulator("Products", make, 2, 2)) as workers:
        assert workers.pictures_per_second == 2  # the env's thread, and the one that listens for orders


@pytest.mark.parametrize("order", ["raise", "die", "hang", "interrupt"])
def test_trouble_in_a_worker_leaves_the_checkpoint_and_no_process(order, spawn, wait_for, tmp_path):
    (tmp_path / "tricky.py").write_text(TRICKY)
    (tmp_path / "a.gin").write_text(
        "import tricky\ninclude 'cartpole_ddqn.gin'\nGym.game = 'Tricky-v0'\nGym.processes = 2\n"
        "Experiment.steps = 1e9\nExperiment.eval_period_steps = 1e9"
    )
    with (tmp_path / "log").open("w") as log:
        run = spawn("--gin_file=a.gin", "--run_dir=run", "--threads=1", start_new_session=True, stderr=log)
    wait_for((tmp_path / "run/latest.keras").exists, run)
    wait_for(lambda: list(tmp_path.glob("run/checkpoints/*0.zip")), run)
    workers = psutil.Process(run.pid).children()
    (tmp_path / "order").write_text(order)
    if order == "hang":
        wait_for((tmp_path / "hanging").exists, run)
        run.kill()
    elif order == "interrupt":
        os.killpg(run.pid, signal.SIGTERM)  # as Slurm does
    status, printed = run.wait(60), (tmp_path / "log").read_text()
    wait_for(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers), seconds=20)
    expected = {"raise": (1, 'raise KeyError("from the env")'), "die": (1, "died, with status 7"), "hang": (-9, "")}
    wanted, message = expected.get(order, (143, ""))
    assert (
        len(workers) == 2 and status == wanted and message in printed and list(tmp_path.glob("run/checkpoints/*.zip"))
    )


def test_a_retro_game_trains_resumes_and_is_filmed_with_no_set_up(cli, read_csv, monkeypatch):
    monkeypatch.setattr("runners.training.assembly._SURVEY_STEPS", 30)
    pytest.importorskip("stable_retro")
    small = ["Gym.num_envs=2", "Gym.max_episode_steps=20", "Rollout.length_steps=8", "Experiment.eval_episodes=1"]
    small += ["Experiment.eval_levels=[{'kwargs': {'levels': ['Level1'], 'noop_max': 5}}]"]
    flags = ["--game=retro/Airstriker-Genesis-v0", *(f"--gin_param={binding}" for binding in small)]
    assert "in 2 worker processes" in cli(*flags, "--steps=30").out
    assert "bit-exact" not in cli(*flags, "--steps=50").err
    (run,) = Path("runs").iterdir()
    assert "Video:" in cli(f"--run_dir={run}", "--eval", "--episodes=1").out and len(read_csv(run / "levels.csv")) == 2
    game = Gym(game="retro/Airstriker-Genesis-v0")
    assert game.spec().action_names[controls_for(game).action({"left", "space"}, None)] == "LEFT+B"
    assert "Did you mean Level1?" in cli(flags[0], "--gin_param=Gym.kwargs={'levels': ['Level7']}", status=2).err


def test_mario_without_its_rom_says_how_to_import_one(cli):
    stable_retro = pytest.importorskip("stable_retro")
    with contextlib.suppress(FileNotFoundError):
        stable_retro.data.get_romfile_path("SuperMarioBros-Nes-v0")
        pytest.skip("the ROM is here")
    assert "python -m stable_retro.import FOLDER" in cli("--gin_file=mario", status=2).err
    named = set(re.findall(r"Level\d-\d", (Path(qcade.__file__).parents[1] / "gin/mario.gin").read_text()))
    assert len(named) == 6 and named <= set(stable_retro.data.list_states("SuperMarioBros-Nes-v0"))
