"""Scores a method on a benchmark suite, and says which trials are missing and which rules were not kept."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import nan

import numpy as np

from runners.config.suites import SUITES
from runners.report.comparisons import normalised
from runners.report.estimates import Estimate, aggregates, atari5
from runners.report.options import ReportOptions
from runners.report.pooling import BUDGET_MINUTES, BUDGET_STEPS, UNSET, Method, Settings, grouped
from runners.report.published_scores import MeanScores, published_scores
from runners.report.runs import LoggedRun, spelled
from runners.report.text import compact

LEARNED = 0.05  # the human-normalised score from which a game counts as learned


@dataclass(frozen=True)
class SuiteTrial:
    """One of the runs that a suite asks for."""

    game: str
    run: LoggedRun | None
    score: float = nan
    scaled_score: float = nan  # on the suite's own scale
    missing: str = ""  # why the trial does not count, if it does not
    core_minutes: float = nan


@dataclass(frozen=True)
class SuiteScore:
    """One method's result on one suite, at one budget."""

    suite: str
    method: Method
    score: Estimate
    trials: list[SuiteTrial]
    departures: list[str]  # from the suite's protocol
    steps: int  # that a trial took, on average
    unseen: Estimate | None  # the score over the games that were not tuned on
    budget: str  # in words

    @property
    def label(self) -> str:
        """The method's label, followed by the budget unless the label already shows it."""
        if self.budget == self.method.protocol.budget and self.budget in self.method.label:
            return self.method.label
        return f"{self.method.label} at {self.budget}"

    @property
    def scored(self) -> list[SuiteTrial]:
        return [trial for trial in self.trials if not trial.missing]

    @property
    def missing(self) -> list[SuiteTrial]:
        return [trial for trial in self.trials if trial.missing]

    @property
    def core_minutes(self) -> float | None:
        """The mean over the scored trials, or None if there are none."""
        if not self.scored:
            return None
        return float(np.mean([trial.core_minutes for trial in self.scored]))

    @property
    def is_cpu_timed(self) -> bool:
        return all(trial.run.evaluations.is_cpu_timed for trial in self.trials if trial.run)

    @property
    def seeds_each(self) -> int:
        """The number of trials on each game, if all games have equally many and every run is scored. Otherwise 0."""
        if any(trial.run for trial in self.missing):
            return 0
        trials_by_game = Counter(trial.game for trial in self.scored)
        counts = {trials_by_game[game] for game in SUITES[self.suite].games}
        return counts.pop() if len(counts) == 1 else 0

    @property
    def means(self) -> MeanScores:
        by_game = grouped(self.scored, lambda trial: trial.game)
        return MeanScores({game: float(np.mean([trial.score for trial in by_game[game]])) for game in by_game})

    @property
    def not_learned(self) -> list[str]:
        """The games whose mean is close to random play.

        Where published agents are close to it too, half of their median is enough for a game to count as learned.
        """
        means = self.means
        published = published_scores(self.suite).values()
        games = []
        for game in means.by_game:
            threshold = LEARNED
            if published:
                published_median = float(np.median([scores.normalised([game]) for scores in published]))
                threshold = min(LEARNED, published_median / 2)
            if means.normalised([game])[0] < threshold:
                games.append(game)
        return games


def score_suite(name: str, method: Method, options: ReportOptions) -> list[SuiteScore]:
    """Returns the method's score at the end of its runs.

    If the runs went past the suite's steps, their score at those steps comes first. It compares with published scores.
    """
    suite = SUITES[name]
    at_end = _score(name, method, options, partial(_trial_at_end, name, options))
    steps = int(method.protocol.settings.get(BUDGET_STEPS, 0))
    if suite.scoring == "training_mean" or steps <= suite.steps:
        return [at_end]
    at_suite_steps = replace(
        _score(name, method, options, partial(_trial_at_step, suite.steps)),
        departures=_departures(name, method.protocol.settings | {BUDGET_STEPS: str(suite.steps)}),
        steps=suite.steps,
        budget=f"{compact(suite.steps)} steps",
    )
    return [at_suite_steps, at_end]


def _score(
    name: str, method: Method, options: ReportOptions, trial_of: Callable[[LoggedRun], SuiteTrial]
) -> SuiteScore:
    suite = SUITES[name]
    trials = {}
    for game in suite.games:
        # The runs come in order of seed, so spare ones are dropped by seed and never by score.
        scored_first = sorted(map(trial_of, method.games.get(game, [])), key=lambda trial: bool(trial.missing))
        absent = [SuiteTrial(game, None, missing="no usable run")] * suite.trials
        trials[game] = (scored_first + absent)[: suite.trials]
    unseen = [trials[game] for game in options.unseen(suite.games)]
    return SuiteScore(
        suite=name,
        method=method,
        score=_estimate(suite.scoring, list(trials.values())),
        trials=[trial for game_trials in trials.values() for trial in game_trials],
        departures=_departures(name, method.protocol.settings),
        steps=round(np.mean([run.budget_steps for run in method.runs])),
        unseen=_estimate(suite.scoring, unseen) if unseen else None,
        budget=method.protocol.budget,
    )


def _estimate(scoring: str, trials_by_game: Sequence[list[SuiteTrial]]) -> Estimate:
    """Combines the trials of some games by a suite's rule."""
    if scoring == "training_mean":
        scores = [0.0 if trial.missing else trial.scaled_score for trials in trials_by_game for trial in trials]
        return Estimate(float(np.mean(scores)), nan, nan)
    games = [np.array([trial.scaled_score for trial in trials if not trial.missing]) for trials in trials_by_game]
    played = [seeds for seeds in games if len(seeds)]
    if scoring == "atari5":
        # The regression means nothing with a game left out.
        return atari5(played) if len(played) == len(SUITES["atari5"].games) else Estimate(nan, nan, nan)
    return aggregates(played)[scoring] if played else Estimate(nan, nan, nan)


def _trial_at_step(step: int, run: LoggedRun) -> SuiteTrial:
    evaluation = run.evaluation_at(step)
    if evaluation is None:
        return SuiteTrial(run.game, run, missing=f"seed {run.seed} has no evaluation at step {step:,}")
    score = float(evaluation["score"])
    scaled_score = float(normalised(run.game, [score])[0])
    return SuiteTrial(run.game, run, score, scaled_score, core_minutes=float(evaluation["core_minutes"]))


def _trial_at_end(name: str, options: ReportOptions, run: LoggedRun) -> SuiteTrial:
    suite = SUITES[name]
    if suite.scoring == "training_mean":
        is_complete = options.include_unfinished or run.step >= min(suite.steps, run.budget_steps)
        score = run.training.suite_means.get(name)
    else:
        is_complete = options.counts(run)
        score = run.score(options.score)
    if not is_complete:
        return SuiteTrial(run.game, run, missing=f"seed {run.seed} is {run.status} at step {run.step:,}")
    if score is None:
        return SuiteTrial(run.game, run, missing=f"seed {run.seed} has no score")
    if suite.scoring == "training_mean":
        floor, ceiling = suite.score_ranges[run.game]
        scaled_score = np.clip((score - floor) / (ceiling - floor), 0, 1)
    else:
        scaled_score = normalised(run.game, [score])[0]
    return SuiteTrial(run.game, run, score, float(scaled_score), core_minutes=run.core_minutes)


def _departures(name: str, ours: Settings) -> list[str]:
    """Returns, in words, each way in which a protocol differs from the suite's."""
    suite = SUITES[name]
    rules = {binding: spelled(value) for binding, value in suite.protocol.items()}
    # The training mean stops at the suite's budget, so a longer run keeps that rule.
    if BUDGET_STEPS in ours and (suite.scoring != "training_mean" or int(ours[BUDGET_STEPS]) < suite.steps):
        rules[BUDGET_STEPS] = str(suite.steps)
    departures = []
    for binding, value in rules.items():
        if ours.get(binding) != value:
            departures.append(f"{binding} is {ours.get(binding, UNSET)}, not {value}")
    if BUDGET_MINUTES in ours:
        departures.append(f"the budget is {ours[BUDGET_MINUTES]} core-minutes, not {suite.steps} steps")
    for binding, value in ours.items():
        changes_the_game = binding.startswith(("Filters.", "Atari.mode", "Atari.difficulty"))
        if changes_the_game and value not in ("()", "None", "0"):
            departures.append(f"{binding} is {value}")
    return departures
