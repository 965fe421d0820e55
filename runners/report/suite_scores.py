"""Scores a method on a benchmark suite, and says which trials are missing and which rules were not kept."""

from dataclasses import dataclass
from math import nan

import numpy as np

from runners.report.comparisons import normalised
from runners.report.estimates import Estimate, aggregates
from runners.report.options import Options
from runners.report.pooling import BUDGET, UNSET, Method
from runners.report.runs import Run, spelled
from runners.suites import SUITES


@dataclass(frozen=True)
class Trial:
    game: str
    run: Run | None
    score: float | None = None
    scaled_score: float | None = None
    missing: str = ""  # the reason, for a trial that does not count


@dataclass(frozen=True)
class SuiteScore:
    suite: str
    method: Method
    score: Estimate
    trials: list[Trial]
    departures: list[str]

    @property
    def missing(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.missing]


def score_suite(name: str, method: Method, options: Options) -> SuiteScore:
    suite = SUITES[name]
    trials = []
    for game in suite.games:
        # Spare trials are dropped by seed, never by score.
        ran = sorted((_trial(name, run, options) for run in method.games.get(game, [])), key=lambda t: bool(t.missing))
        trials += (ran + [Trial(game, None, missing="no usable run")] * suite.trials)[: suite.trials]
    if suite.scoring == "training_mean":
        score = Estimate(float(np.mean([trial.scaled_score or 0.0 for trial in trials])), nan, nan)
    else:
        games = [[t.scaled_score for t in trials if t.game == game and not t.missing] for game in suite.games]
        played = [np.array(scores) for scores in games if scores]
        score = aggregates(played)[suite.scoring] if played else Estimate(nan, nan, nan)
    return SuiteScore(name, method, score, trials, _departures(name, method))


def _trial(name: str, run: Run, options: Options) -> Trial:
    suite = SUITES[name]
    by_training = suite.scoring == "training_mean"
    if by_training:
        complete = options.include_unfinished or run.step >= min(suite.steps, run.budget_steps)
        score = run.training.suite_means.get(name)
    else:
        complete, score = options.counts(run), run.score(options.score)
    if not complete:
        return Trial(run.game, run, missing=f"seed {run.seed} is {run.status} at step {run.step:,}")
    if score is None:
        return Trial(run.game, run, missing=f"seed {run.seed} has no score")
    if not by_training:
        return Trial(run.game, run, score, float(normalised(run.game, [score])[0]))
    floor, ceiling = suite.score_ranges[run.game]
    return Trial(run.game, run, score, float(np.clip((score - floor) / (ceiling - floor), 0, 1)))


def _departures(name: str, method: Method) -> list[str]:
    suite, ours = SUITES[name], method.protocol.settings
    rules = {binding: spelled(value) for binding, value in suite.protocol.items()}
    # The training mean stops at the suite's budget, so a longer run keeps that rule.
    if suite.scoring != "training_mean" or int(ours[BUDGET]) < suite.steps:
        rules[BUDGET] = str(suite.steps)
    departures = [
        f"{binding} is {ours.get(binding, UNSET)}, not {value}"
        for binding, value in rules.items()
        if ours.get(binding) != value
    ]
    changes_the_game = ("Filters.", "Atari.mode", "Atari.difficulty")
    return departures + [
        f"{binding} is {value}"
        for binding, value in ours.items()
        if binding.startswith(changes_the_game) and value not in ("()", "None", "0")
    ]
