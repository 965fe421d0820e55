import itertools
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from envs.atari import Atari
from envs.gym import Gym
from runners.play.__main__ import main
from runners.play.keys import controls_for
from runners.storage.recordings import Recorder

pytest.importorskip("pygame")

WINDOW = ("search", "--class", ".")  # the only one; a search by name needs X's locale files


@pytest.mark.parametrize(
    ("game", "keys", "name"),
    [
        ("seaquest", "", "NOOP"),
        ("seaquest", "up a space q", "UPLEFTFIRE"),
        ("breakout", "down right", "RIGHT"),
        ("ms_pacman", "space", "NOOP"),
        ("pong", "up space", "RIGHTFIRE"),
    ],
)
def test_keys_become_the_nearest_action_that_the_game_has(game, keys, name):
    atari = Atari(game=game)
    assert atari.spec().action_names[controls_for(atari).action(keys.split(), None)] == name


def test_a_gymnasium_action_repeats_until_another_is_picked():
    controls = controls_for(Gym(game="MountainCar-v0"))
    assert [controls.action(keys, None) for keys in (["right"], [], ["1"], ["7"], ["left"])] == [2, 2, 1, 1, 0]
    assert controls.action(["0"], np.array([False, False, True])) == 2


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ([], "Say what to play"),
        (["--game=Pendulum-v1"], "discrete actions"),
        (["--game=pong", "--gin_param=Replay.n_step=2"], "no effect on qcade play"),
        (["--game=CartPole-v1", f"--record={__file__}"], "cannot be written"),
    ],
)
def test_bad_input_is_refused(flags, problem, capsys, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert main(flags) == 2 and problem in capsys.readouterr().err


def test_without_pygame_the_extra_is_named(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    assert main(["--game=pong"]) == 2 and "[play]" in capsys.readouterr().err


@pytest.fixture
def xdotool(monkeypatch):
    """On a virtual display of its own."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        monkeypatch.setenv("DISPLAY", f":{int(server.stdout.readline())}")
        monkeypatch.setenv("SDL_VIDEODRIVER", "x11")
        yield lambda *words: subprocess.run(["xdotool", *words], capture_output=True, text=True).stdout.strip()
        server.terminate()


@pytest.mark.parametrize("with_policy", [False, True])
def test_real_keys_play_and_the_unfinished_game_is_kept(with_policy, xdotool, tmp_path, monkeypatch, wait_for):
    taken, add, problems = [], Recorder.add, []
    monkeypatch.setattr(Recorder, "add", lambda *args: add(*args) or taken.append(int(args[2].actions[0])))

    def wait_until_paused():
        wait_for(lambda: "press a key" in xdotool(*WINDOW, "getwindowname"), seconds=60)
        steps = len(taken)
        time.sleep(0.2)
        assert len(taken) == steps

    def person():
        try:
            wait_until_paused()
            xdotool(*WINDOW, "windowfocus", "--sync")
            for words, action in [("keydown Up", 2), ("keydown space", 4), ("keyup Up keyup space", 0)]:
                xdotool(*words.split())
                wait_for(lambda action=action: taken[-2:] == [action] * 2, seconds=60, pause=0.01)
            xdotool("key", "p")
            wait_until_paused()
            xdotool("key", "Down")  # far shorter than a step
            wait_for(lambda: 3 in taken, seconds=60)
        except BaseException as problem:
            problems.append(problem)
        if with_policy or problems:
            signal.raise_signal(signal.SIGTERM)
        else:
            xdotool("key", "Escape")

    thread = threading.Thread(target=person, daemon=True)
    thread.start()
    status = main(["--game=pong", f"--record={tmp_path}", *["--checkpoint=pong_ddqn"] * with_policy])
    assert not problems and status == (128 + signal.SIGTERM if with_policy else 0)
    (path,) = tmp_path.iterdir()
    game = np.load(path)
    assert (
        game["actions"][game["is_start"]].tolist() == taken and game["game_over"][-1] and not game["terminated"].any()
    )
    moves = [action for action, _ in itertools.groupby(taken)]
    assert moves[:3] == [int(with_policy), 2, 4]  # that policy's protocol serves with FIRE
    assert game["frames"].shape[1:] == (84, 84)
