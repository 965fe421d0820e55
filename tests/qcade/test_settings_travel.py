"""Settings come back equal from every place that holds them, and one that would do nothing is refused."""

import ast
import dataclasses
import json
import math
import random
from pathlib import Path

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import qcade
from agents.registry import AGENTS
from envs.literals import from_json, literal, to_json
from runners.config.gin_files import read_gin_files
from runners.config.render import config_text
from runners.config.resolve import bindings_of, resolve
from runners.export.__main__ import main as export
from runners.storage.policies import load_policy
from runners.sweep.__main__ import main as sweep
from runners.sweep.trials import History, Trial

ITEMS = [None, True, 0, -7, 2**70, 1.0, -1e-9, math.inf, -math.inf, b"\x00'\\", "", "true", "1,000", "#a %b @c"]
ITEMS += ['it\'s "so"', "line\nbreak\t", "back\\slash", "\u2018curly\u2019 \u2212 \ufffd \U0001f600", "python_literal"]
TINY = {"Experiment.steps": 16, "Experiment.eval_episodes": 1, "Network.hidden_units": (4,), "Gym.num_envs": 2}
RECEIVED = []


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("runners.training.build._RANDOM_PLAY_STEPS", 30)


class Taking(CartPoleEnv):
    def __init__(self, render_mode=None, **kwargs):
        super().__init__(render_mode=render_mode)
        RECEIVED.append(repr(kwargs))
        kwargs.get("scratch", []).append("changed by the env")


def any_value(draw, depth=3):
    kind = draw.choice(["item", "item", "list", "tuple", "dict"]) if depth else "item"
    if kind == "item":
        return draw.choice(ITEMS)
    items = [any_value(draw, depth - 1) for _ in range(draw.randrange(4))]
    if kind == "dict":
        return {draw.choice([*ITEMS, (1, 2)]): item for item in items}
    return items if kind == "list" else tuple(items)


def any_field(draw, part, field):
    """Some value that the field takes, or else its default."""
    rule, default = part.rules()[field], getattr(part, field)
    offers = [*(rule.choices or ()), True, False, 2, 3.0, 0.125, 1e-7, (36, 40), [(0, 0.5), ("50%", 0.25)]]
    for value in draw.sample(offers, len(offers)):
        try:
            return part.clean(field, value)
        except qcade.InputError:
            continue
    return default


def test_any_plain_value_comes_back_from_gin_and_from_json():
    draw = random.Random(0)
    for _ in range(500):
        value = {"value": any_value(draw)}
        Path("a.gin").write_text(f"Gym.kwargs = {literal(value)}", encoding="utf-8")
        in_json = from_json(json.loads(json.dumps(to_json(value), allow_nan=False)))
        found = [read_gin_files(["a.gin"]).bindings[0].value, ast.literal_eval(literal(value)), in_json]
        assert list(map(repr, found)) == [repr(value)] * 3


@pytest.mark.parametrize("agent", ["rainbow", "btr", "ppo", "pqn", "sac"])
def test_any_settings_come_back_from_gin_and_from_the_api(agent):
    draw, accepted = random.Random(agent), 0
    game = qcade.Gym(game="Pendulum-v1" if agent == "sac" else "CartPole-v1")
    for _ in range(60):
        kind = draw.choice([part for part in AGENTS[agent].uses if part.rules()])
        chosen = {field: any_field(draw, kind, field) for field in draw.sample(list(kind.rules()), 1)}
        try:
            config = resolve(bindings_of([qcade.Experiment(agent=agent), game, kind(**chosen)]))
        except qcade.InputError:
            continue
        accepted += 1
        Path("a.gin").write_text(config_text(config))
        assert resolve(read_gin_files(["a.gin"]).bindings).bindings() == config.bindings()
        assert resolve(bindings_of(qcade.settings("a.gin"))).bindings() == config.bindings()
    assert accepted > 20


@pytest.mark.parametrize("seed", range(2))
def test_the_env_gets_the_same_arguments_from_a_run_a_policy_and_an_export(seed):
    draw = random.Random(seed)
    kwargs = {f"value{number}": any_value(draw) for number in range(12)} | {"goal": (3, 0), "scratch": []}
    qcade.register_env("Taking-v0", Taking, max_episode_steps=5)
    RECEIVED.clear()
    given = TINY | {"Gym.game": "Taking-v0", "Gym.kwargs": kwargs | {"size": np.int64(3), "rate": np.float32(0.5)}}
    qcade.train(*qcade.settings("cartpole_ddqn", given), run_dir="run", quiet=True)
    qcade.train(*qcade.settings("run/config.gin", {"Experiment.steps": 32}), run_dir="run", quiet=True)
    assert export(["run", "--out=out", "--no_video", "--no_onnx", "--episodes=1", "--threads=1"]) == 0
    assert export(["out/policy.keras", "--out=again", "--no_video", "--no_onnx", "--episodes=1", "--threads=1"]) == 0
    for source in ("run", "run/best.keras", "out"):
        qcade.evaluate(source, episodes=1)
    qcade.settings("out/config.gin")
    qcade.open_run("run").close()
    assert set(RECEIVED) == {repr(kwargs | {"size": 3, "rate": 0.5})}
    assert load_policy("out").card == load_policy("run").card


def test_a_search_keeps_its_values():
    value = {"goal": (3, 0), "names": {1: "a"}}
    History({}, {}, [("Gym.kwargs", value, False)], trials=[Trial(0, {"Gym.kwargs": value})]).write(Path("s.json"))
    found = History.read(Path("s.json"))
    assert found.first_bindings[0][1] == found.trials[0].values["Gym.kwargs"] == value


@pytest.mark.parametrize("value", [np.zeros(2), math.nan, {1, 2}, len])
def test_what_no_file_can_hold_is_refused_by_name(value):
    qcade.register_env("Taking-v0", Taking)
    settings = qcade.settings("cartpole_ddqn", {"Gym.game": "Taking-v0", "Gym.kwargs": {"value": [value]}})
    with pytest.raises(qcade.InputError, match=r"Gym\.kwargs = .* cannot be saved"):
        qcade.train(*settings, run_dir="run")
    with pytest.raises(qcade.InputError, match="cannot be saved"):
        qcade.save_policy(qcade.build(*settings), "mine.keras")
    assert not list(Path().iterdir())


def test_a_default_that_is_given_beats_the_games_usual_protocol():
    def frame_skip(game):
        return {binding.name: binding.value for binding in bindings_of([game])}.get("Gym.frame_skip")

    assert frame_skip(qcade.Gym(game="retro/Airstriker-Genesis-v0", frame_skip=1)) == 1
    assert frame_skip(qcade.Gym(game="retro/Airstriker-Genesis-v0")) is None


def own_torso(x, builder):
    return keras.layers.Flatten()(keras.layers.Conv2D(4, 8, 8)(x))


@pytest.mark.parametrize(
    ("torso", "field", "value"),
    [
        *(("own", *change) for change in [("width", 2), ("pooling", "max"), ("max_pool", True), ("padding", "same")]),
        ("impala", "padding", "same"),
        ("data_efficient", "max_pool", True),
        ("mlp", "frame_differences", True),
    ],
)
def test_a_setting_that_the_torso_never_reads_is_refused(torso, field, value):
    qcade.register_network("own", qcade.Torso("Reads nothing", own_torso, needs_images=True))
    with pytest.raises(qcade.InputError, match=rf"Network\.{field} = .* no effect.*'{torso}'"):
        qcade.settings("dqn", {"Network.torso": torso, f"Network.{field}": value})
    assert qcade.settings("dqn", {"Network.torso": "small", f"Network.{field}": value})


def test_a_sweep_over_unread_widths_is_refused_and_a_shipped_width_is_dropped(capsys):
    flags = ["--gin_file=cartpole_ddqn", "--grid=Network.width=[1, 2]", "--sweep_dir=sweep", "--dry_run"]
    assert sweep(flags) == 2 and "Network.width = 2 would have no effect" in capsys.readouterr().err
    parts = qcade.settings("btr_narrow", {"Gym.game": "CartPole-v1"})
    assert next(part for part in parts if isinstance(part, qcade.Network)).width == 1


def test_a_run_whose_config_holds_an_unread_setting_still_continues():
    qcade.train(*qcade.settings("cartpole_ddqn", TINY), run_dir="run", quiet=True)
    config, record = Path("run/config.gin"), Path("run/run.json")
    config.write_text(config.read_text().replace("width = 1.0", "width = 2.0").replace("t.steps = 16", "t.steps = 32"))
    assert qcade.train(run_dir="run", quiet=True).step == 32 and json.loads(record.read_text())["bit_exact"]


def test_munchausen_refuses_a_head_whose_outputs_it_cannot_blend():
    with pytest.raises(qcade.InputError, match="must also define `soft_outputs`"):
        qcade.register_agent("soft", dataclasses.replace(AGENTS["munchausen"], head=AGENTS["r2d2"].head))


class Console(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, in_dict):
        spaces = gymnasium.spaces
        self.observation_space = spaces.Box(0, 200, (3,), np.uint8)
        self.seen = np.uint8([0, 100, 200])
        if in_dict:
            self.observation_space = spaces.Dict(a=spaces.Box(0, 300, (1,)), b=self.observation_space)
            self.seen = {"a": np.float32([300]), "b": self.seen}

    def reset(self, *, seed=None, options=None):
        return self.seen, {}

    def step(self, action):
        return self.seen, 0, True, False, {}


@pytest.mark.parametrize(("in_dict", "expected"), [(False, [0, 0.5, 1]), (True, [300, 0, 0.5, 1])])
def test_bytes_are_scaled_by_their_bound_but_for_runs_that_began_without(in_dict, expected):
    def features(loop):
        loop.close()
        return np.asarray(loop.agent.builder.encoder(loop.agent.network)(loop.env.observation.array))[0]

    qcade.register_env("Console-v0", Console)
    given = TINY | {"Gym.game": "Console-v0", "Gym.kwargs": {"in_dict": in_dict}, "Network.center_inputs": False}
    np.testing.assert_allclose(features(qcade.build(*qcade.settings("cartpole_ddqn", given))), expected)

    qcade.train(*qcade.settings("cartpole_ddqn", given | {"Gym.scale_bytes": False}), run_dir="run", quiet=True)
    config = Path("run/config.gin")
    config.write_text(config.read_text().replace("Gym.scale_bytes = False\n", ""))
    qcade.train(*qcade.settings("cartpole_ddqn", given | {"Experiment.steps": 32}), run_dir="run", quiet=True)
    assert features(qcade.open_run("run"))[-1] == 200
    with pytest.raises(qcade.InputError, match=r"Gym\.scale_bytes = False"):
        qcade.build(*qcade.settings("cartpole_ddqn", given | {"Transfer.policy": "run"}))
