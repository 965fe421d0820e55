"""What a search samples, how it scores a trial, and what it prunes, without any runs."""

import math

import pytest

from runners.sweep.objective import Objective
from runners.sweep.run_files import EvalScore
from runners.sweep.space import read_space
from runners.sweep.study import SearchStudy, importances
from runners.sweep.trials import Trial, TrialOutcome


def test_the_sampler_closes_in_and_finds_what_matters(tmp_path):
    space = read_space(["Optimizer.learning_rate = log(1e-6, 1)", "QLearning.discount = uniform(0.99, 0.999)"])
    study = SearchStudy(tmp_path / "study.jsonl", space, random_trials=10, runs_at_once=1)
    for _ in range(40):
        trial = study.ask()
        miss = abs(math.log10(trial.values["Optimizer.learning_rate"]) + 4)
        if miss > 2:
            trial.outcome = TrialOutcome.DIVERGED
        else:
            trial.outcome = TrialOutcome.FINISHED
            trial.score = -miss
        study.tell(trial)
    trials = study.trials()
    assert sum(trial.score is not None and trial.score > -1 for trial in trials[20:]) >= 11  # by chance, 7
    assert sum(trial.score is None for trial in trials[20:]) <= 3  # by chance, 7
    assert len({trial.values["QLearning.discount"] for trial in trials}) > 25  # rounding keeps a narrow range open
    assert importances(space, trials)["Optimizer.learning_rate"] > 0.6
    assert importances(space, [Trial(t.number, t.values, TrialOutcome.FINISHED, score=0) for t in trials]) == {}


def test_a_trial_that_diverges_late_counts_as_worse_than_one_pruned_early(tmp_path):
    space = read_space(["QLearning.discount = uniform(0.1, 0.9)"])
    study = SearchStudy(tmp_path / "study.jsonl", space, random_trials=10, runs_at_once=1)
    for _ in range(30):
        trial = study.ask()
        if trial.values["QLearning.discount"] > 0.5:
            study.report(trial.number, [5, 9])
            trial.outcome = TrialOutcome.DIVERGED
        else:
            study.report(trial.number, [1])
            trial.outcome = TrialOutcome.PRUNED
        study.tell(trial)
    assert sum(trial.outcome is TrialOutcome.DIVERGED for trial in study.trials()[10:]) <= 5  # by chance, 10


def curves(*runs):
    return [[EvalScore(10 * (index + 1), score) for index, score in enumerate(run)] for run in runs]


def test_atari_scores_are_human_normalised_before_the_mean():
    assert Objective(["pong", "qbert"]).score(curves([0, 14.6], [9000, 163.9])) == pytest.approx(0.5)
    assert Objective(["CartPole-v1"] * 2).score(curves([0, 100], [200])) == 150


@pytest.mark.parametrize(
    ("runs", "runs_at_once", "weak"),
    [
        ([[0, 1], []], 1, True),  # one run after another
        ([[2, 0], []], 1, False),  # one bad evaluation is noise, and a tie with the median is not below it
        ([[0, 0, 9], [0]], 1, True),  # a good first run does not excuse the second
        ([[0], [1]], 2, True),  # side by side
        ([[1, 0, 0], [1]], 2, False),  # it is judged as far as both runs have come
        ([[math.nan, math.nan], []], 1, True),
    ],
)
def test_a_trial_below_the_median_of_three_finished_ones_is_pruned(tmp_path, runs, runs_at_once, weak):
    objective = Objective(["CartPole-v1"] * 2)
    space = read_space(["Replay.n_step = uniform(1, 12)"])
    study = SearchStudy(tmp_path / "study.jsonl", space, random_trials=10, runs_at_once=runs_at_once)

    def begin(runs):
        trial = study.ask()
        curve = objective.learning_curve(curves(*runs), [len(run) == 3 for run in runs], runs_at_once)
        study.report(trial.number, [point.score for point in curve])
        return trial

    judged = begin(runs)
    for middle in (1, 2, 3):
        assert not study.should_prune(judged.number)
        rival = begin([[1, middle, 9], [1, 5, 9]])
        study.tell(Trial(rival.number, rival.values, TrialOutcome.FINISHED, score=9))
    assert study.should_prune(judged.number) == weak
