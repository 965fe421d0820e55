import numpy as np
import pytest

from runners.report.curves import PLOTS
from runners.report.tables import score_table


def curve_of(analysis, name):
    plot = next(plot for plot in PLOTS if plot.name == name)
    (curve,) = analysis.games[0].curves[plot].values()
    return curve


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("score_by_steps", [100, 200, 300, 400]),
        ("score_by_frames", [400, 800, 1200, 1600]),
        ("score_by_episodes", [1, 2, 3, 4]),
        ("score_by_time", [1, 2, 3, 4]),
    ],
)
def test_a_curve_is_the_mean_of_the_seeds_windows_with_their_range(write_run, analysed, name, x):
    write_run("a", episodes=[0, 2, 4, 10])
    write_run("b", episodes=[2, 6, 0, 2], seed=1)
    curve = curve_of(analysed(window=2), name)
    assert [list(values) for values in (curve.x, curve.mean, curve.low, curve.high)] == [
        x,
        [1, 2.5, 3, 4],
        [0, 1, 3, 1],
        [2, 4, 3, 7],
    ]


@pytest.mark.parametrize(
    ("window", "low", "high"), [(2, [5, 5, 1, 1, 2], [5, 9, 9, 2, 3]), (3, [5, 5, 1, 1, 1], [5, 9, 9, 9, 3])]
)
def test_high_and_low_look_only_backwards(write_run, analysed, window, low, high):
    write_run("a", episodes=[5, 9, 1, 2, 3])
    analysis = analysed(window=window)
    recent, overall = curve_of(analysis, "window_scores"), curve_of(analysis, "overall_scores")
    assert (list(recent.low), list(recent.high)) == (low, high)
    assert (list(overall.low), list(overall.high)) == ([5, 5, 1, 1, 1], [5, 9, 9, 9, 9])
    assert list(overall.mean) == [5, 7, 5, 4.25, 4]


def test_a_short_seed_is_not_extrapolated(write_run, analysed):
    write_run("a", episodes=[0, 0, 0, 0])
    write_run("b", episodes=[8, 8], step=200, status="running", seed=1)
    curve = curve_of(analysed(), "score_by_steps")
    assert (list(curve.mean), list(curve.seeds)) == ([4, 4, 0, 0], [2, 2, 1, 1])
    assert np.isnan(curve.low[2:]).all()


def test_the_band_can_be_an_interval(write_run, analysed):
    for seed in range(3):
        write_run(f"s{seed}", episodes=[seed], seed=seed)
    assert curve_of(analysed(band="ci"), "score_by_steps").high == pytest.approx([1 + 4.302653 / 3**0.5])


def test_metrics_skip_rows_that_lack_them(write_run, analysed):
    rows = [{"step": 1, "mean_q": 0.5}, {"step": 2, "mean_q": None, "loss": 3}, {"step": 3, "loss": float("nan")}]
    write_run("a", metrics=rows)
    analysis = analysed()
    assert [list(curve_of(analysis, name).mean) for name in ("loss", "mean_q", "episode_length")] == [
        [3],
        [0.5],
        [100] * 4,
    ]


def test_a_logged_list_that_is_not_drawn_does_no_harm(write_run, analysed):
    write_run("a", metrics=[{"step": 1, "loss": 3, "counts": [1, 2]}])
    assert list(curve_of(analysed(), "loss").mean) == [3]


def test_a_long_run_keeps_exact_totals(write_run, analysed):
    write_run("a", episodes=[*range(777), 5000, *range(778, 2000)], steps=20000)
    (row,) = score_table(analysed()).to_dict("records")
    assert (row["overall_high"], row["window_low"], row["window_average"]) == (5000, 1980, 1989.5)


@pytest.mark.parametrize(
    ("options", "score", "seeds"),
    [({}, 14.6, 1), ({"score": "best"}, 20, 1), ({"score": "training"}, 2.5, 1), ({"include_unfinished": True}, 7, 2)],
)
def test_the_default_is_the_final_score_of_finished_runs(write_run, analysed, options, score, seeds):
    write_run("a", evaluations=[0, 20, 14.6])
    write_run("b", evaluations=[-0.6], status="stopped", step=100, seed=1)
    analysis = analysed(**options)
    (row,) = score_table(analysis).to_dict("records")
    assert (row["score"], row["scored_runs"]) == (pytest.approx(score), seeds)
    assert ("biased" in row["score_kind"]) == (options.get("score") == "best")
    (estimates,) = analysis.comparisons[0].aggregates.values()
    assert estimates["mean"].value == pytest.approx((score + 20.7) / 35.3)
    assert "Too few seeds for an interval" in analysis.comparisons[0].notes[0]
    assert "runs/b" in analysis.notices[-1]


def test_a_row_describes_the_scored_runs_or_all_while_none_is_scored(write_run, analysed):
    unfinished = {"status": "running", "step": 100, "episodes": [50]}
    write_run("only_one_on_qbert", game="qbert", **unfinished)
    write_run("not_scored", seed=3, **unfinished)
    for seed in range(3):
        write_run(f"scored{seed}", seed=seed, episodes=[seed], evaluations=[seed + 1])
    table = score_table(analysed())
    assert table[["game", "runs", "scored_runs", "overall_high"]].values.tolist() == [
        ["pong", 4, 3, 2],
        ["qbert", 1, 0, 50],
    ]
    assert table["ci_high"].tolist() == pytest.approx([2 + 4.302653 / 3**0.5, np.nan], nan_ok=True)


def test_a_long_series_is_averaged_in_bins(write_run, analysed):
    write_run("a", metrics=[{"step": step, "loss": step} for step in range(1, 601)])
    loss = curve_of(analysed(), "loss")
    assert (loss.x[0], loss.mean[0], loss.x[-1], loss.mean[-1]) == (2, 1.5, 600, 599.5)


def test_methods_are_compared_only_on_games_they_share(write_run, analysed):
    write_run("a", evaluations=[14.6])
    write_run("b", evaluations=[163.9], game="qbert")
    write_run("c", evaluations=[-20.7], agent="dqn")
    means = [
        (comparison.games, {method.label: row["mean"].value for method, row in comparison.aggregates.items()})
        for comparison in analysed().comparisons
    ]
    assert means == [(["pong"], {"ddqn": 1, "dqn": 0}), (["pong", "qbert"], {"ddqn": 0.5})]


def test_a_game_with_no_human_score_still_has_a_winner(write_run, analysed):
    for agent, score in [("ddqn", 100), ("ppo", 500)]:
        write_run(agent, agent=agent, evaluations=[score], game="CartPole-v1", protocol={"env": "Gym"})
    (comparison,) = analysed().comparisons
    assert comparison.aggregates == {}
    assert {(a.label, b.label): p.value for (a, b), p in comparison.improvements.items()} == {("ppo", "ddqn"): 1}


def test_a_large_grid_is_compared_with_its_leader_only(write_run, analysed):
    for n in range(1, 9):
        write_run(f"n{n}", bindings={"Replay.n_step": n}, evaluations=[-abs(n - 5)])
    assert [first.label for first, _ in analysed().comparisons[0].improvements] == ["fast (n_step=5)"] * 7
