import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import av
import gymnasium
import keras
import numpy as np
import pytest

from envs.gym import Gym
from envs.protocol import Observation
from runners.config.gin_files import Binding
from runners.evaluation.play import Player, play
from runners.evaluation.policy_evaluator import PolicyEvaluator
from runners.storage.policies import Card, load_policy

TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi-"))  # its version follows Gymnasium's


class Countdown(gymnasium.Env):
    """Pays 1 a step. Its games last as long as the next of `lengths`."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    lengths = iter(())

    def __init__(self):
        self.length = next(Countdown.lengths, 1)

    def reset(self, *, seed=None, options=None):
        self.left = self.length
        return np.zeros(1), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(1), 1, self.left == 0, False, {}


gymnasium.register("Countdown-v0", Countdown)


def countdown_scores(lengths, episodes, cap=1000, steps=None):
    game = Gym(game="Countdown-v0", max_episode_steps=cap)
    game.spec()
    Countdown.lengths = iter(lengths)
    card = Card("dqn", game.game, 0, "q_values", ["0", "1"], 0.5, {})
    player = Player(lambda seen, state: (np.zeros((len(seen.array), 2)), np.full(len(seen.array), 8.0), None), card)
    return play(game.build(len(lengths)), player, episodes, [0], steps)


def test_each_env_has_a_fixed_quota_so_short_games_are_not_favoured():
    assert countdown_scores([1, 30], episodes=5).scores == [1, 1, 1, 30, 30]


def test_a_limit_in_steps_lets_started_games_finish():
    assert countdown_scores([2, 30], episodes=99, steps=12).scores == [2, 2, 2, 30]


def test_predicted_q_stands_beside_the_return_that_followed():
    scores = countdown_scores([3, 1], episodes=2)
    assert (scores.predicted_q, scores.discounted_return) == (8, (1.75 + 1.5 + 1 + 1) / 4)
    capped = countdown_scores([3], episodes=1, cap=2)
    assert (capped.capped, capped.discounted_return) == (1, ((1 + 0.5 * 5) + (1 + 0.5 * 8)) / 2)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="the native kernel is TensorFlow's")
def test_a_saved_policy_plays_in_the_native_kernel_unless_told_not_to(monkeypatch):
    from agents.backend.native import ops

    traced, convolutions = [], ops.convolutions
    monkeypatch.setattr(ops, "convolutions", lambda *arguments: traced.append(1) or convolutions(*arguments))
    policy, seen = (
        load_policy("pong_ddqn"),
        Observation(np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)),
    )
    stock = PolicyEvaluator(policy, [Binding("Network.kernels", "stock")]).player.assess(seen)[0]
    assert not traced
    np.testing.assert_allclose(PolicyEvaluator(policy).player.assess(seen)[0], stock, atol=1e-3)
    assert traced


@pytest.fixture
def run(cli, tiny_cartpole):
    cli(*tiny_cartpole, "--steps=48")
    return Path("run")


@pytest.mark.whole_series
def test_the_series_is_scored_into_one_table(cli, run, read_csv):
    cli("--run_dir=run", "--eval", "--checkpoint=all", "--episodes=2")
    rows = read_csv(run / "policy_scores.csv")
    assert [(row["step"], row["episodes"]) for row in rows] == [(str(step), "2") for step in (0, 16, 32, 48)]


def test_a_policy_file_needs_nothing_else_and_the_video_has_a_limit(cli, run):
    shutil.move(run / "best.keras", "a: b.keras" if os.name == "posix" else "a b.keras")
    shutil.rmtree(run)
    cli("--eval", f"--checkpoint={os.listdir()[0]}", "--video_minutes=0.002")
    with next(Path("videos").iterdir()).open("rb") as file, av.open(file) as video:
        assert len(list(video.decode(video=0))) == 6  # 0.12 s at CartPole's 50 pictures a second


def with_card(path, **changes):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile("changed.keras", "w") as new:
        for name in old.namelist():
            new.writestr(
                name, json.dumps(json.loads(old.read(name)) | changes) if name == "qcade.json" else old.read(name)
            )
    return "--checkpoint=changed.keras"


def test_bad_policy_files_are_refused(cli, run):
    policy = run / "latest.keras"
    assert "format 3" in cli("--eval", with_card(policy, format=3), status=2).err
    assert "imports 'this'" in cli("--eval", with_card(policy, bindings={"Gym.game": "this:Zen-v0"}), status=2).err
    assert "does not fit pong" in cli("--eval", f"--checkpoint={policy}", "--game=pong", status=2).err
    assert "no effect on --eval" in cli("--eval", "--run_dir=run", "--gin_param=Replay.n_step=3", status=2).err
    assert "Did you mean best?" in cli("--eval", "--run_dir=run", "--checkpoint=bset", status=2).err
    os.truncate(policy, policy.stat().st_size // 2)
    assert "cut short" in cli("--eval", "--run_dir=run", status=2).err
    assert not (run / "videos").exists()


@pytest.mark.parametrize(("agent", "game"), [("ppo", TAXI), ("ddpg", "Pendulum-v1"), ("pg", "Pong-ram-v4")])
def test_every_kind_of_output_is_filmed(agent, game, cli):
    cap = "Atari.max_episode_frames=20" if "Pong" in game else "Gym.max_episode_steps=20"
    cli(f"--agent={agent}", f"--game={game}", "--run_dir=run", "--steps=1", f"--gin_param={cap}")
    assert "1 hit the cap" in cli("--run_dir=run", "--eval", "--episodes=1").out
    with av.open(str(next(Path("run/videos").iterdir()))) as video:
        assert len(list(video.decode(video=0))) == 20


@pytest.mark.whole_series
def test_watch_follows_the_newest_policy(cli, run, monkeypatch):
    from runners.evaluation.window import LiveWindow

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shutil.copy(run / "policies/0.keras", run / "latest.keras")
    show = LiveWindow.show

    def show_while_training(self, picture, pictures_per_second):
        assert pictures_per_second == 50 * 40
        shutil.copy(run / "policies/48.keras", run / "latest.keras")
        return show(self, picture, pictures_per_second)

    monkeypatch.setattr(LiveWindow, "show", show_while_training)
    first, second = cli("--run_dir=run", "--watch", "--speed=40", "--episodes=2").out.splitlines()
    assert "step 0" in first and "step 48" in second


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_watch_says_when_there_is_no_display_and_nothing_else(spawn, monkeypatch):
    for variable in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(variable, raising=False)
    process = spawn("--watch", "--checkpoint=pong_ddqn")
    (message,) = process.communicate()[1].splitlines()
    assert "needs a display" in message and process.returncode == 2


PLAIN_KERAS = """
import gc, os, sys
os.environ.update(OMP_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1")  # more would spin while other tests hold the cores
gc.disable()  # halves the time that the imports take
import ale_py, gymnasium, keras, numpy as np, tensorflow as tf

# Row i holds each screen pixel's share of the area of pixel i.
down, across = (np.eye(size, dtype="f").repeat(84, axis=0).reshape(84, size, size).mean(axis=1) for size in (210, 160))
model = tf.function(keras.saving.load_model(sys.argv[1], safe_mode=True))
env, random = gymnasium.make("PongNoFrameskip-v4", obs_type="grayscale"), np.random.default_rng(0)
for game in range(2):
    env.reset(seed=game)
    screens = [env.step(0)[0] for _ in range(random.integers(1, 31))][-1:]
    stack, score, over = np.zeros((4, 84, 84), np.uint8), 0, False
    while not over:
        frame = np.rint(down @ np.max(screens[-2:], axis=0) @ across.T).astype(np.uint8)
        stack = np.concatenate([stack[1:], frame[None]])
        action, screens = int(model(stack[None]).numpy().argmax()), []
        for _ in range(4):
            screen, reward, terminated, truncated, _ = env.step(action)
            screens, score, over = [*screens, screen], score + reward, over or terminated or truncated
    print(score)
"""


def test_the_shipped_policy_wins_in_plain_keras_on_gymnasiums_pong(root, tmp_path):
    policy = root / "examples/pong_ddqn.keras"
    script = "import sys; sys.modules.update(agents=None, envs=None, runners=None)" + PLAIN_KERAS
    result = subprocess.run([sys.executable, "-c", script, policy], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert np.mean([float(score) for score in result.stdout.split()]) >= 17 and policy.stat().st_size < 5e6


def test_a_binding_that_evaluation_would_ignore_is_refused(cli, tiny_cartpole):
    flags, scaled = [*tiny_cartpole, "--steps=32"], "--gin_param=Gym.normalize_rewards=True"
    cli(*flags)
    cli(*flags, "--eval", "--no_video")
    for named in (["--run_dir=run"], flags):
        for binding in (scaled, "--gin_param=Gym.num_envs=3", "--gin_param=Replay.n_step=2"):
            assert "would have no effect on --eval" in cli(*named, "--eval", binding, status=2).err
