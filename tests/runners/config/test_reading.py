"""Macros, typography, other projects' names, and files built to take long."""

import sys
from pathlib import Path

import pytest

from envs.gym import Gym
from envs.settings import InputError
from runners.config.command_line import game_binding, parse_parameter
from runners.config.gin_files import read_gin_files
from runners.config.other_names import BINDINGS, FLAGS, flag_hint
from runners.config.resolve import known_parts, resolve
from runners.training.request import make_request


@pytest.fixture
def read(tmp_path):
    def files(text):
        (tmp_path / "my.gin").write_text(text, encoding="utf-8")
        return read_gin_files([tmp_path / "my.gin"])

    return files


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("V = 5\nA.b = -%V", -5),
        ("V = 5\nW = -%V\nA.b = [-%W, %W, (- %V, %V)]", [5, -5, (-5, 5)]),
        ("K = 'mode'\nA.b = {%K: 1}", {"mode": 1}),
        ("A.b = \u2018pong\u2019  # it\u2019s", "pong"),
        ("A.b = [\u201cNOOP\u201d, \u201eUP\u201c]", ["NOOP", "UP"]),
        ("\u00a0A.b\u00a0=\u202f\u22125\u200b", -5),
        ("A.b = 'Bob\u2019s\u00a0 1,000 # 2'", "Bob\u2019s\u00a0 1,000 # 2"),
        ('A.b = "it\'s"', "it's"),
        ("NONE = 3\nA.none = [TRUE, false, none, 'true', %NONE]", [True, False, None, "true", 3]),
        ("A.b = [64,128]", [64, 128]),
        ("A.b = [(0,0.5),(10,0)]", [(0, 0.5), (10, 0)]),
        ("A:\n\u00a0\u00a0b = 1\n", 1),
        # Each of these would outlast the suite if reading were quadratic.
        ("\n" * 200_000 + "A.b = 1", 1),
        ("A.b = 1  # " + "word" * 200_000, 1),
        ("A.b =" + " " * 900_000 + "1", 1),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_values(text, value, read):
    assert read(text).bindings[-1].value == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("V = 'x'\nExperiment.seed = -%V", "line 2: -%V needs a number"),
        ("Experiment.steps = 60,000", "line 1: .* Write 60,000 as 60_000"),
        ("\nExperiment.steps = 1,500,000", "line 2: .* Write 1,500,000 as 1_500_000"),
        ("Experiment.steps = 60\u00a0000", "as 60_000"),
        ("Exploration.epsilon = [(0, 1), (50,000, 0.1)]", "Write 50,000 as 50_000"),
        ("QLearning.discount = 0,99", r"Write 0,99 as 0\.99"),
        ("DQNAgent.gamma = 0.99", r"Did you mean QLearning\.discount or"),
        ("gamma = 0.99", r"Did you mean QLearning\.discount or"),
        ("DQNAgent.optimizer = @tf.train.AdamOptimizer()", r"Did you mean Optimizer\.name"),
        ("n_timesteps: 1e6", r"Did you mean Experiment\.steps"),
        ("import dopamine.agents.dqn.dqn_agent", "a config for Dopamine"),
        ("M0 = 'x'\n" + "".join(f"M{n + 1} = [%M{n}, %M{n}]\n" for n in range(60)), "1,000,000 values at most"),
        ("M0 = 1\n" + "".join(f"M{n + 1} = [%M{n}]\n" for n in range(2000)), "nested too deeply"),
        ("Atari.game = " + "'a' " * 200_000, "strings follow each other"),
        ("Atari.game = " + "x" * 900_000, "1,000 characters at most"),
        ("Atari.game =" + " " * 900_000 + "$", "line 1"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_messages_name_the_cause(text, message, read):
    with pytest.raises(InputError, match=message):
        resolve(read(text).bindings)


def test_a_large_file_cannot_be_included_again_and_again(read, tmp_path):
    (tmp_path / "large.gin").write_text("#" * 900_000)
    with pytest.raises(InputError, match="2,000,000 bytes in all"):
        read("include 'large.gin'\n" * 100)


def test_flags_as_they_are_pasted():
    assert parse_parameter("Atari.game\u00a0=\u00a0\u2018pong\u2019")[:2] == ("Atari.game", "pong")
    assert parse_parameter("Experiment.target_score = \u221220").value == -20
    with pytest.raises(InputError, match="Write 60,000 as 60_000"):
        resolve([], [parse_parameter("Experiment.steps=60,000")])
    assert "--agent" in flag_hint("--algo") and "--steps" in flag_hint("--n_timesteps")
    assert "Replay.capacity" in flag_hint("--buffer-size") and not flag_hint("--stpes")


@pytest.mark.parametrize("game", ["ale_py:PongNoFrameskip-v4", "ale_py:ALE/Pong-v5", "shimmy:Pong-v4"])
def test_an_atari_id_with_its_module_is_still_atari(game):
    with_module, without = (resolve([], [game_binding(name)]).bindings() for name in (game, game.partition(":")[2]))
    assert with_module == without and with_module["Atari.frame_skip"] == 4


def test_a_wrapper_beside_the_gin_file_needs_no_import(read, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "beside_it.py").write_text("from gymnasium.wrappers import ClipReward as Shaping")
    request = make_request(
        read("Gym.game = 'CartPole-v1'\nGym.wrappers = [('beside_it.Shaping', {'max_reward': 0.5})]"), []
    )
    env = request.config[Gym].build(1)
    env.reset(0)
    assert env.step([0]).rewards.tolist() == [0.5] and "beside_it.py" in request.code.sources


def test_the_table_of_other_names_is_true_and_in_the_docs(root):
    docs, parts = Path(root, "docs/configs.md").read_text(encoding="utf-8"), known_parts()
    for name in BINDINGS:
        for part, field in (word.split(".") for word in name.ours.split() if "." in word):
            assert field in parts[part].rules()
    for name in (*BINDINGS, *FLAGS):
        row = next(line for line in docs.splitlines() if line.startswith(f"| `{name.ours.split()[0]}`"))
        assert all(f"`{word}`" in row for word in f"{name.dopamine} {name.zoo}".split())
