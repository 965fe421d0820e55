import math

import pytest
from scipy.stats import trim_mean

from envs.scores import reference_scores
from runners.config.suites import SUITES
from runners.report.published_scores import published_scores
from runners.report.suite_tables import beside_published

GAMES = SUITES["atari100k"].games


def raw(game, level):
    random, human = reference_scores()[game]
    return random + level * (human - random)


def rows(analysis):
    (table,) = beside_published(analysis.suite_scores, analysis.options)
    return {row["method"]: row for row in table.aggregates.to_dict("records")}


def test_the_shipped_scores_give_the_papers_own_medians():
    medians = {
        source.label: means.statistic("median", GAMES) for source, means in published_scores("atari100k").items()
    }
    assert medians["Data-efficient Rainbow, 2019"] == pytest.approx(0.161, abs=0.001)
    assert medians["EfficientZero"] == pytest.approx(1.09, abs=0.03)


def test_a_longer_suite_is_scored_at_its_budget_and_at_its_end(write_run, write_sweep_file, analysed, root):
    levels = {game: (index + 1) / 10 for index, game in enumerate(GAMES)} | {"freeway": 0.0, "seaquest": 0.01}
    for game, level in levels.items():
        write_run(game, game=game, steps=200_000, seconds=2000, evaluations=[raw(game, level / 2), raw(game, level)])
    write_sweep_file(root, "atari100k")
    analysis = analysed(tuned_on=["pong", "alien", "qbert"])
    alike, end = analysis.suite_scores
    iqm = trim_mean(list(levels.values()), 0.25)
    unseen = trim_mean([level for game, level in levels.items() if game not in ("pong", "alien", "qbert")], 0.25)
    assert (alike.score.value, end.score.value, end.unseen.value) == pytest.approx((iqm / 2, iqm, unseen))
    assert (alike.core_minutes, end.core_minutes) == pytest.approx((1000 / 60, 2000 / 60))
    assert (alike.departures, end.departures) == ([], ["Experiment.steps is 200000, not 100000"])
    assert end.not_learned == ["freeway"]  # 0.01 on Seaquest is as much as published agents reach
    assert end.seeds_each == 1
    table = rows(analysis)
    assert [table[name]["steps"] for name in ("fast at 100k steps", "fast at 200k steps", "SPR")] == [1e5, 2e5, 1e5]
    assert table["fast at 200k steps"]["unseen_iqm_of_game_means"] == pytest.approx(unseen)
    assert table["SPR"]["iqm_over_runs"] == 0.337
    assert "Agarwal" in table["SPR"]["source"]


def test_published_scores_cover_only_our_games_and_protocols_are_flagged(write_run, analysed):
    for seed, score in enumerate([0, 29.6]):
        rules = {"protocol": {"sticky_probability": 0.25}, "bindings": {"Experiment.eval_episodes": 10}}
        write_run(f"s{seed}", game="freeway", steps=100_000, seed=seed, evaluations=[score], **rules)
    table = rows(analysed(suite="atari100k"))
    ours = table["fast at 100k steps"]
    assert (ours["iqm_of_game_means"], table["SPR"]["iqm_of_game_means"]) == pytest.approx((0.5, 19.3 / 29.6))
    assert math.isnan(table["SPR"]["iqm_over_runs"])  # that figure is of all 26 games
    assert ours["differs"] == "Atari.sticky_probability is 0.25, not 0; Experiment.eval_episodes is 10, not 100"
    assert [name for name, row in table.items() if row["source"] and row["differs"]] == [
        "BBF, 2 updates a step, sticky"
    ]


def test_no_nearby_evaluation_stands_in_for_the_one_at_the_budget(write_run, analysed):
    write_run("a", steps=240_000, evaluations=[1, 2])
    write_run("going", game="qbert", steps=240_000, step=100_008, status="running", evaluations=[500])
    alike, end = analysed(suite="atari100k").suite_scores
    assert (alike.means.by_game, end.means.by_game) == ({"qbert": 500}, {"pong": 2})
    assert "seed 0 has no evaluation at step 100,000" in [trial.missing for trial in alike.missing]
