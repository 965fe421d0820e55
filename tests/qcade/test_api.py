import contextlib
import dataclasses
import re

import av
import numpy as np
import pytest

import qcade
from runners.config.resolve import known_parts

PROMISED = """
Agent Apex Atari Augmentation Batch Block Blueprint Builder CategoricalHead Decision DoubleTarget Experiment
Exploration Filters Gym Head IQN IQNAgent InputError Lesson Loss MaxTarget Munchausen Network Observation Optimizer
OrnsteinUhlenbeck PPO PQN Policy PolicyGradient PolicyGradientAgent QAgent QLearning QuantileHead Recipe Replay
ReplayMemory Resets Result Rollout RolloutMemory SPR SPRAgent ScalarHead Schedule Scores Settings Target Tensor Torso
Transfer Window Windows build check_bootstraps check_learns check_resumes evaluate huber load masked open_run
register_agent register_env register_network replay_arrays save_policy select setting train
"""


@pytest.fixture(autouse=True)
def without_gin(monkeypatch, tmp_path):
    """Starting a run parses no gin. Continuing one reads back its own config.gin, so that test undoes this."""
    monkeypatch.chdir(tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("runners.config.gin_text._Parser", lambda *_: pytest.fail("gin was used"))
        yield patch


def small(steps=160, seed=0):
    return (
        qcade.Experiment(agent="ddqn", steps=steps, schedule_steps=160, seed=seed, eval_episodes=2),
        qcade.Gym(game="CartPole-v1", num_envs=16),
        qcade.Network(hidden_units=(16,)),
        qcade.Replay(capacity=160, warmup_steps=64, steps_per_update=16),
    )


def weights(loop):
    return np.concatenate([array.ravel() for array in loop.agent.policy().get_weights()])


def driven(settings):
    with contextlib.closing(qcade.build(*settings)) as loop:
        while loop.step < 160:
            loop.iterate()
        return loop


def test_the_promised_names_are_exported_and_documented(root):
    assert set(PROMISED.split()) <= set(qcade.__all__)
    assert all(hasattr(qcade, name) for name in qcade.__all__)
    documented = set(re.findall(r"`(\w+)[`(]", (root / "docs/api.md").read_text()))
    assert set(qcade.__all__) <= documented


def test_every_binding_can_be_set_from_python():
    configurable = {name: part for name, part in known_parts().items() if part.rules()}
    assert {name: getattr(qcade, name, None) for name in configurable} == configurable


def test_builds_trains_and_evaluates_twice_with_the_same_result(tmp_path, without_gin):
    first, second, other = (weights(driven(small(seed=seed))) for seed in (0, 0, 1))
    assert np.array_equal(first, second) and not np.array_equal(first, other)
    assert not list(tmp_path.iterdir())

    results = [qcade.train(*small(), run_dir=name, quiet=True) for name in "ab"]
    assert (results[0].status, results[0].step) == ("finished", 160)
    assert dataclasses.replace(results[1], run_dir=results[0].run_dir) == results[0]
    without_gin.undo()  # a run's config.gin may import its envs
    scores = qcade.evaluate("a", 3), qcade.evaluate("b/latest.keras", 3, video="games/first.mp4")
    assert scores[0] == scores[1] and scores[0].episodes == 3
    with av.open("games/first.mp4") as video:
        assert video.streams.video[0].frames == scores[1].games[0].length_steps


def test_a_run_continues_from_python_or_the_command_and_refuses_other_settings(without_gin, cli, capsys):
    without_gin.undo()
    assert qcade.train(*small(16), run_dir="run", quiet=True).step == 16
    assert capsys.readouterr().out == ""
    with pytest.raises(qcade.InputError, match=r"Experiment\.seed was 0, now 1"):
        qcade.train(*small(32, seed=1), run_dir="run")
    assert qcade.train(*small(32), run_dir="run").step == 32
    assert "Continuing from step 16" in capsys.readouterr().out
    assert "Continuing from step 32" in cli("--run_dir=run", "--steps=48").out


def test_the_listings_in_the_docs_run(listings, without_gin):
    without_gin.undo()
    namespace = {}
    for listing in listings("api.md", "python"):
        exec(listing, namespace)
    assert namespace["result"].step == 4000
    assert namespace["scores"].mean_score > 30  # random play scores about 22
    np.testing.assert_allclose(
        namespace["model"](namespace["loop"].env.observation.array), namespace["q_values"], atol=1e-5
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([qcade.Replay], "Expected settings"),
        ([[qcade.Gym()]], "Expected settings"),
        ([qcade.Gym(), qcade.Atari()], "one game, and got Gym and Atari"),
        ([qcade.Replay(n_step=2), qcade.Replay()], "one Replay"),
        ([qcade.Gym(), qcade.Rollout(epochs=2)], "Rollout.epochs would have no effect"),
        ([qcade.Gym(game="CartPool-v1")], "Did you mean CartPole-v1"),
        ([qcade.Gym(game="Pendulum-v1")], "cannot take the continuous actions"),
    ],
)
def test_bad_settings_are_refused_before_any_file_is_written(settings, message, tmp_path):
    with pytest.raises(qcade.InputError, match=message):
        qcade.train(*settings, run_dir="run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"episodes": value}, "whole number") for value in (0, 1.5, "3", float("inf"), float("nan"))),
        ({"video": True}, ".mp4"),
        ({"video": "game.gif"}, ".mp4"),
        ({"video_minutes": 0}, "above 0"),
        ({}, "no policy file"),
    ],
)
def test_a_bad_evaluation_is_refused(options, message):
    with pytest.raises(qcade.InputError, match=message):
        qcade.evaluate("nothing.keras", **options)
