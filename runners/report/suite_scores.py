"""Scores a method on a benchmark suite, and says which trials are missing and which rules were not kept."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import nan

import numpy as np

from runners.config.suites import SUITES
from runners.report.comparisons import normalised
from runners.report.estimates import Estimate, aggregates, atari5
from runners.report.options import Options
from runners.report.pooling import BUDGET, MINUTES, UNSET, Method, Settings, grouped
from runners.report.published_scores import MeanScores, published_scores
from runners.report.runs import Run, spelled
from runners.report.text import compact

LEARNED = 0.05  # human-normalised


@dataclass(frozen=True)
class Attempt:
    game: str
    run: Run | None
    score: float | None = None
    scaled_score: float | None = None
    missing: str = ""  # the reason, for a trial that does not count
    core_minutes: float = nan


@dataclass(frozen=True)
class SuiteScore:
    suite: str
    method: Method
    score: Estimate
    trials: list[Attempt]
    departures: list[str]
    steps: int = 0  # that a trial took, on average
    unseen: Estimate | None = None  # the score over the games that were not tuned on
    budget: str = ""  # in words

    @property
    def label(self) -> str:
        tag = self.method.protocol.budget
        return (
            self.method.label
            if tag == self.budget and tag in self.method.label
            else f"{self.method.label} at {self.budget}"
        )

    @property
    def missing(self) -> list[Attempt]:
        return [trial for trial in self.trials if trial.missing]

    @property
    def core_minutes(self) -> float | None:
        spent = [trial.core_minutes for trial in self.trials if not trial.missing]
        return float(np.mean(spent)) if spent else None

    @property
    def is_cpu_timed(self) -> bool:
        return all(trial.run.is_cpu_timed for trial in self.trials if trial.run)

    @property
    def seeds_each(self) -> int:
        """How many trials every game has, where all that is amiss is that fewer seeds were run. Otherwise 0."""
        counts = Counter(trial.game for trial in self.trials if not trial.missing)
        even = len(counts) == len(SUITES[self.suite].games) and len(set(counts.values())) == 1
        return max(counts.values()) if even and not any(trial.run for trial in self.missing) else 0

    @property
    def means(self) -> MeanScores:
        played = grouped((trial for trial in self.trials if not trial.missing), lambda trial: trial.game)
        return MeanScores({game: float(np.mean([t.score or 0.0 for t in trials])) for game, trials in played.items()})

    @property
    def not_learned(self) -> list[str]:
        """Close to random play. Where published agents are far from human too, half of their median is enough."""
        means, others = self.means, published_scores(self.suite).values()
        games = list(means.by_game)
        bars = np.full(len(games), LEARNED)
        if others and games:
            bars = np.minimum(bars, np.median([other.normalised(games) for other in others], axis=0) / 2)
        return [game for game, score, bar in zip(games, means.normalised(games), bars, strict=True) if score < bar]


def score_suite(name: str, method: Method, options: Options) -> SuiteScore:
    return _score(name, method, options, lambda run: _trial(name, run, options))


def score_suite_at_its_budget(name: str, method: Method, options: Options) -> SuiteScore | None:
    """For runs that went on past it: their evaluations there, which compare with published scores."""
    suite = SUITES[name]
    if suite.scoring == "training_mean" or int(method.protocol.settings.get(BUDGET, 0)) <= suite.steps:
        return None

    def trial(run: Run) -> Attempt:
        if (index := run.evaluation_at(suite.steps)) is None:
            return Attempt(run.game, run, missing=f"seed {run.seed} has no evaluation at step {suite.steps:,}")
        score, minutes = float(run.evaluations.y[index]), float(run.evaluation_minutes[index])
        return Attempt(run.game, run, score, float(normalised(run.game, [score])[0]), core_minutes=minutes)

    departures = _departures(name, method.protocol.settings | {BUDGET: str(suite.steps)})
    result = _score(name, method, options, trial)
    return replace(result, departures=departures, steps=suite.steps, budget=f"{compact(suite.steps)} steps")


def _score(name: str, method: Method, options: Options, trial_of: Callable[[Run], Attempt]) -> SuiteScore:
    suite = SUITES[name]
    trials = []
    for game in suite.games:
        # Spare trials are dropped by seed, never by score.
        ran = sorted(map(trial_of, method.games.get(game, [])), key=lambda trial: bool(trial.missing))
        trials += (ran + [Attempt(game, None, missing="no usable run")] * suite.trials)[: suite.trials]

    def over(games: Sequence[str]) -> Estimate:
        by_game = [[trial for trial in trials if trial.game == game] for game in games]
        if suite.scoring == "training_mean":
            return Estimate(float(np.mean([t.scaled_score or 0.0 for each in by_game for t in each])), nan, nan)
        played = [np.array(scores) for each in by_game if (scores := [t.scaled_score for t in each if not t.missing])]
        if suite.scoring == "atari5":  # the regression means nothing with a game left out
            return atari5(played) if len(played) == len(suite.games) else Estimate(nan, nan, nan)
        return aggregates(played)[suite.scoring] if played else Estimate(nan, nan, nan)

    protocol, unseen = method.protocol, options.unseen(suite.games)
    steps = round(np.mean([run.budget_steps for run in method.runs]))
    departures = _departures(name, protocol.settings)
    return SuiteScore(
        name, method, over(suite.games), trials, departures, steps, over(unseen) if unseen else None, protocol.budget
    )


def _trial(name: str, run: Run, options: Options) -> Attempt:
    suite = SUITES[name]
    by_training = suite.scoring == "training_mean"
    if by_training:
        complete = options.include_unfinished or run.step >= min(suite.steps, run.budget_steps)
        score = run.training.suite_means.get(name)
    else:
        complete, score = options.counts(run), run.score(options.score)
    if not complete:
        return Attempt(run.game, run, missing=f"seed {run.seed} is {run.status} at step {run.step:,}")
    if score is None:
        return Attempt(run.game, run, missing=f"seed {run.seed} has no score")
    if not by_training:
        return Attempt(run.game, run, score, float(normalised(run.game, [score])[0]), core_minutes=run.core_minutes)
    floor, ceiling = suite.score_ranges[run.game]
    return Attempt(
        run.game, run, score, float(np.clip((score - floor) / (ceiling - floor), 0, 1)), core_minutes=run.core_minutes
    )


def _departures(name: str, ours: Settings) -> list[str]:
    suite = SUITES[name]
    rules = {binding: spelled(value) for binding, value in suite.protocol.items()}
    # The training mean stops at the suite's budget, so a longer run keeps that rule.
    if BUDGET in ours and (suite.scoring != "training_mean" or int(ours[BUDGET]) < suite.steps):
        rules[BUDGET] = str(suite.steps)
    departures = [
        f"{binding} is {ours.get(binding, UNSET)}, not {value}"
        for binding, value in rules.items()
        if ours.get(binding) != value
    ]
    if MINUTES in ours:
        departures.append(f"the budget is {ours[MINUTES]} core-minutes, not {suite.steps} steps")
    changes_the_game = ("Filters.", "Atari.mode", "Atari.difficulty")
    return departures + [
        f"{binding} is {value}"
        for binding, value in ours.items()
        if binding.startswith(changes_the_game) and value not in ("()", "None", "0")
    ]
