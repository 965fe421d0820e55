import math

import pytest

from envs.scores import reference_scores
from runners.config.suites import SUITES

TEN_MILLION = 10_000_000


def test_every_suite_has_its_games_and_each_has_a_human_score():
    sizes = {name: len(set(suite.games) & reference_scores().keys()) for name, suite in SUITES.items()}
    assert sizes == {"atari40m": 7, "atari5": 5, "atari100k": 26, "atari57": 57}


def test_the_atari40m_rule(write_run, write_sweep_file, analysed, root):
    write_run("half", game="enduro", episodes=[0, 5000], steps=TEN_MILLION)
    write_run("above_the_ceiling", game="enduro", episodes=[9000], steps=TEN_MILLION, seed=1)
    write_run("spare", game="enduro", episodes=[5000], steps=TEN_MILLION, seed=2)
    write_run("below_the_floor", episodes=[-21], steps=TEN_MILLION)
    write_run("stopped", episodes=[21], steps=TEN_MILLION, step=5000, status="stopped", seed=1)
    write_sweep_file(root, "atari40m")
    (result,) = analysed().suite_scores
    assert result.score.value == pytest.approx((0.5 + 1 + 0) / 14)
    assert len(result.missing) == 11
    assert ("pong", "seed 1 is stopped at step 5,000") in [(trial.game, trial.missing) for trial in result.missing]
    assert result.departures == []


def test_atari40m_ignores_episodes_after_its_budget(write_run, analysed):
    write_run("long", game="enduro", episodes=[1000, 3000, 5000, 5000], steps=2 * TEN_MILLION)
    (result,) = analysed(suite="atari40m").suite_scores
    assert result.score.value == pytest.approx(0.4 / 14)
    assert result.departures == []


def test_departures_from_the_suites_protocol_are_listed(write_run, analysed):
    write_run("a", protocol={"sticky_probability": 0.25, "mode": None}, bindings={"Filters.both": ["blur"]})
    assert analysed(suite="atari100k").suite_scores[0].departures == [
        "Atari.sticky_probability is 0.25, not 0",
        "Experiment.steps is 400, not 100000",
        "Filters.both is ('blur')",
    ]


def test_atari5_is_the_papers_regression_and_needs_every_game(write_run, analysed):
    levels = {"pong": 9, "battle_zone": 0.99, "double_dunk": 9.99, "name_this_game": 0.09, "phoenix": -1, "qbert": 0.99}
    for game, level in levels.items():
        assert game == "pong" or all(math.isnan(one.score.value) for one in analysed(suite="atari5").suite_scores)
        random, human = reference_scores()[game]
        write_run(game, game=game, evaluations=[random + level * (human - random)])
    (result,) = analysed(suite="atari5").suite_scores
    assert result.score.value == pytest.approx(10 ** (2 * 0.3820 + 3 * 0.0679 + 0.3108 + 2 * 0.0805) - 1)


def test_a_sweeps_suite_does_not_score_runs_outside_it(write_run, write_sweep_file, analysed, root):
    write_run("sweep/a")
    write_run("other", agent="dqn")
    write_sweep_file(root / "sweep", "atari57")
    assert [result.method.label for result in analysed().suite_scores] == ["ddqn"]
