"""Gym.processes, with real processes."""

import contextlib
import json
import multiprocessing
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import psutil
import pytest

import qcade
from envs import retro
from envs.errors import EnvError
from envs.gym import Gym
from envs.workers import WorkerSimulator
from runners.config.gin_files import read_gin_files
from runners.config.resolve import build_part, layered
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
        for process in (run, *workers):  # as Slurm does
            process.send_signal(signal.SIGTERM)
    status, printed = run.wait(60), (tmp_path / "log").read_text()
    wait_for(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers), seconds=20)
    expected = {"raise": (1, 'raise KeyError("from the env")'), "die": (1, "died, with status 7"), "hang": (-9, "")}
    wanted, message = expected.get(order, (143, ""))
    assert (
        len(workers) == 2 and status == wanted and message in printed and list(tmp_path.glob("run/checkpoints/*.zip"))
    )


def test_a_retro_game_trains_resumes_and_is_filmed_with_no_set_up(cli, read_csv, monkeypatch):
    monkeypatch.setattr("runners.training.build._RANDOM_PLAY_STEPS", 30)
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


class Idle(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}


def in_worker(start=None, close=None):
    """Opens one worker. `start` and `close` run in it."""

    def make(share):
        return SimpleNamespace(pictures_per_second=start() if start else 0, close=close or (lambda: None))

    return WorkerSimulator("Outside", make, 1, 1)


def test_an_envs_own_processes_heed_signals_and_end_with_the_worker(wait_for):
    def start():
        program = subprocess.Popen(["sleep", "600"])
        fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        fork.start()
        program.terminate()
        fork.terminate()
        fork.join(20)
        assert program.wait(20) == fork.exitcode == -signal.SIGTERM
        multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True).start()
        subprocess.Popen(["sleep", "600"])
        return os.getpid()

    with contextlib.closing(in_worker(start)) as workers:
        left_behind = psutil.Process(int(workers.pictures_per_second)).children()
    assert len(left_behind) == 2
    wait_for(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in left_behind), seconds=20)


def test_a_workers_death_is_seen_although_its_fork_lives():
    def start():
        multiprocessing.get_context("fork").Process(target=time.sleep, args=[600]).start()
        os._exit(7)

    with pytest.raises(EnvError, match="died, with status 7"):
        in_worker(start)


def test_a_slow_close_is_waited_for_and_a_bad_one_is_heard(tmp_path, monkeypatch, capfd):
    in_worker(close=lambda: (time.sleep(6), (tmp_path / "trace").touch())).close()
    assert (tmp_path / "trace").exists()
    with pytest.raises(EnvError, match="Outside failed to close"):
        in_worker(close=lambda: {}["no disk"]).close()
    assert "KeyError: 'no disk'" in capfd.readouterr().err
    monkeypatch.setattr("envs.workers._CLOSING_SECONDS", 0.2)
    with pytest.raises(EnvError, match="did not close"):
        in_worker(close=lambda: time.sleep(600)).close()


@pytest.mark.parametrize(
    ("processes", "num_envs", "expected"), [(2, 2, [1, 2, 16]), (2, 8, [1, 2, 4]), (3, 32, [1, 3, 3]), (0, 8, [0] * 3)]
)
def test_no_worker_holds_more_envs_than_in_training(processes, num_envs, expected):
    game = Gym(processes=processes, num_envs=num_envs)
    assert [game.workers(count) for count in (1, num_envs, 16)] == expected


@pytest.mark.parametrize("arguments", [{"buttons": [["B"]]}, {"levels": 1}, {"noop_max": None}, {"noop_max": 1.5}])
def test_retros_arguments_are_checked(arguments):
    pytest.importorskip("stable_retro")
    with pytest.raises(qcade.InputError, match=f"{next(iter(arguments))} = .*expected"):
        qcade.settings("retro", {"Gym.kwargs": arguments})


@pytest.mark.parametrize(
    ("change", "ends"), [({"lives": 1}, True), ({"lives": 3}, False), ({"levelLo": 1}, True), ({"levelHi": 1}, True)]
)
def test_a_game_of_mario_is_one_life_in_one_level(change, ends):
    first = {"lives": 2, "levelHi": 0, "levelLo": 0}
    infos, console = iter([first, first | change, first]), Idle()
    console.step = lambda action: (0, 3.0, False, False, next(infos))
    game = retro.OneAttempt(console)
    game.reset()
    assert [game.step(0)[2] for _ in range(2)] == [False, ends]
    game.reset()
    assert not game.step(0)[2]


def test_marios_rewards_are_scaled_and_not_clipped():
    bindings = layered(read_gin_files(["mario"]).bindings, ())
    game = build_part(Gym, bindings)
    assert (game.clip_rewards, game.normalize_rewards, game.frame_skip) == (False, True, 4)
