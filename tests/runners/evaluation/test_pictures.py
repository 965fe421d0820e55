"""Videos: what they show, and that they never cost the score."""

import dataclasses
from pathlib import Path

import av
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from envs.gym import Gym
from envs.protocol import Observation, Spec
from runners.evaluation.bars import BarChart
from runners.evaluation.pictures import Camera
from runners.evaluation.play import Player, play
from runners.evaluation.saliency import Saliency
from runners.storage.policies import Card, save_policy
from runners.training.build import build_agent
from runners.training.checks import probe_config

SCREEN = Spec((84, 84), "uint8", 4, True, ("a", "b"))
CARD = Card("dqn", "Shown-v0", 0, "q_values", ["a", "b"], 0.9, {})
KINDS = {
    "vector": (spaces.Box(0, 1, (3,)), spaces.Discrete(2)),
    "board": (spaces.Box(0, 1, (10, 10, 7), bool), spaces.Discrete(30)),
    "channels first": (spaces.Box(0, 255, (4, 36, 40), np.uint8), spaces.Discrete(2)),
    "dict": (
        spaces.Dict(image=spaces.Box(0, 255, (7, 7, 3), np.uint8), direction=spaces.Discrete(4)),
        spaces.MultiDiscrete([3, 2]),
    ),
}


class Shown(gymnasium.Env):
    """Pays 1 for each of 5 steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    fails_in = None

    def __init__(self, kind=0, render_mode=None):
        self.observation_space, self.action_space = list(KINDS.values())[kind]
        self.render_mode, self.steps = render_mode, 0
        self.fail("__init__", render_mode)

    def fail(self, place, now):
        if now and place == self.fails_in:
            raise OSError(f"trouble in {place}")

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        self.fail("step", self.steps == 4)
        return self.observation_space.sample(), 1, self.steps == 5, False, {}

    def render(self):
        self.fail("render", self.steps == 3)
        return np.zeros((30, 31, 3), np.uint8)


gymnasium.register("Shown-v0", Shown)


def saved(folder, kind=0, agent="dqn"):
    config = probe_config(agent, "Shown-v0", {"Gym.kwargs": {"kind": kind}})
    save_policy(build_agent(config, None), 0, folder / "policy.keras")
    return ["--eval", "--episodes=1", f"--checkpoint={folder / 'policy.keras'}"]


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("policy"))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_env_is_scored_filmed_and_recorded(kind, cli, tmp_path):
    flags = saved(tmp_path, list(KINDS).index(kind), "ppo" if kind == "dict" else "dqn")
    result = cli(*flags, "--saliency", "--record=games")
    assert "Scores: 5" in result.out and "1 game, 5 steps" in result.out and "no video" not in result.err
    with av.open("videos/policy-step0.mp4") as video:
        pictures = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(pictures) == 5 and pictures[-1][:, 440:800].std() > 10  # the large view, beside a black game


@pytest.mark.parametrize("place", ["__init__", "render", "disk"])
def test_a_video_that_fails_costs_no_score(place, evaluation, cli, monkeypatch):
    monkeypatch.setattr(Shown, "fails_in", place)
    if place == "disk":
        Path("videos").touch()
    result = cli(*evaluation)
    assert "Scores: 5" in result.out and "Video" not in result.out
    assert "There is no video" in result.err and ("videos" if place == "disk" else place) in result.err
    assert not list(Path().rglob("*.mp4"))


def test_an_os_error_in_the_env_keeps_its_traceback(evaluation, cli, monkeypatch):
    monkeypatch.setattr(Shown, "fails_in", "step")
    with pytest.raises(Exception, match="trouble in step"):
        cli(*evaluation)


def test_a_recording_that_fails_costs_no_score(evaluation, cli, monkeypatch):
    def full(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez_compressed", full)
    result = cli(*evaluation, "--no_video", "--record=games", status=1)
    assert "Scores: 5" in result.out and not list(Path("games").iterdir())
    assert f"writing to {Path('games').resolve()} failed" in result.err


@pytest.mark.parametrize("flag", ["--no_video", "--checkpoint=all"])
def test_saliency_needs_one_video(flag, cli):
    assert "does not go with" in cli("--eval", "--run_dir=run", "--saliency", flag, status=2).err


def test_close_q_values_get_bars_of_close_lengths():
    pictures, env = [], Gym(game="Shown-v0").build(1, film=True)
    player = Player(lambda seen, state: (np.array([[0.24, 0.28]]), np.zeros(1), None), CARD)
    play(env, player, 1, [0], observer=Camera(env, CARD, pictures.append))
    bars = pictures[0][:, :-55]  # without the numbers
    dim, bright = ((bars == colour).all(-1).sum(1).max() for colour in ((86, 104, 138), (255, 184, 64)))
    assert dim > 40 and dim / bright == pytest.approx(0.24 / 0.28, abs=0.03)


def test_the_axis_holds_zero_and_only_widens():
    bars = BarChart(SCREEN, "q_values")
    for values, ticks in [((0.24, 0.28), [0, 0.25, 0.5]), ((-0.7, 0.1), [-1, 0, 0.5]), ((0, 0.01), [-1, 0, 0.5])]:
        bars.update(np.array(values), None)
        assert bars.ticks() == pytest.approx(ticks)


@pytest.mark.parametrize(
    ("spec", "read", "decoy", "lit"),
    [
        (SCREEN, (0, 20, 63), (3, 70, 10), np.s_[18:24, 60:66]),
        (dataclasses.replace(SCREEN, frame_shape=(5,), dtype="float32", history=1, is_image=False), (3,), (1,), 3),
    ],
)
def test_saliency_lights_only_what_decides_between_actions(spec, read, decoy, lit):
    def assess(seen, state=None):
        return seen.array[:, *read, None] * np.array([1.0, -1]) + 5.0 * seen.array[:, *decoy, None], None, None

    saliency = Saliency(Player(assess, CARD), spec)
    for array in np.random.default_rng(0).integers(256, size=(2, *spec.observation_shape)).astype(spec.dtype):
        heat = saliency(array, assess(Observation(array[None]))[0][0])
    assert np.min(heat[lit]) > 0 and heat.sum() == pytest.approx(np.sum(heat[lit]))


def test_saliency_lights_a_ball_and_not_the_wall_that_never_moves():
    def assess(seen, state=None):
        variance = seen.array.max(axis=1).reshape(len(seen.array), -1).var(axis=1)
        return variance[:, None] * np.array([1.0, -1]), None, None

    saliency = Saliency(Player(assess, CARD), SCREEN)
    for column in range(40, 45):
        array = np.zeros(SCREEN.observation_shape, np.uint8)
        array[:, :9] = array[:, 50, column] = 255
        heat = saliency(array, assess(Observation(array[None]))[0][0])
    assert heat[50, column] > 0 and not heat[:48].any()
