"""Works out everything that a report says, before any file is written."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from envs.scores import reference_scores
from envs.settings import InputError
from runners.config.suites import SUITES
from runners.report.budgets import cut_runs
from runners.report.comparisons import Comparison, compare
from runners.report.curves import MeanCurve, Plot, mean_curve, plots_for
from runners.report.discovery import FoundFolders, discover
from runners.report.naming import name_methods
from runners.report.options import Band, ReportOptions
from runners.report.parallel import in_parallel
from runners.report.pooling import Method, TaskProtocol, pool, pooling_notices
from runners.report.published_curves import PublishedCurve, game_key, read_published
from runners.report.runs import LoggedRun, read_runs
from runners.report.suite_scores import SuiteScore, score_suite
from runners.report.text import listing, number
from runners.storage.local_paths import LocalPaths
from runners.storage.record import read_bindings
from runners.sweep.trials import History

_RUNS_PER_WORKER = 200


@dataclass(frozen=True)
class GameCurves:
    """The learning curves of one game."""

    name: str
    methods: list[Method]  # those that played it
    curves: dict[Plot, dict[Method, MeanCurve]]
    published: list[PublishedCurve]


@dataclass(frozen=True)
class Analysis:
    """The contents of a report."""

    options: ReportOptions
    methods: list[Method]
    protocols: list[TaskProtocol]
    games: list[GameCurves]
    comparisons: list[Comparison]
    suite_scores: list[SuiteScore]
    left_out: dict[str, str]  # the reason, by run name
    notices: list[str]
    searches: dict[str, History]  # by the name of the sweep's folder

    @property
    def runs(self) -> list[LoggedRun]:
        return [run for method in self.methods for run in method.runs]


def analyse(folders: Sequence[Path], options: ReportOptions) -> Analysis:
    """Reads the runs under `folders`, pools them into methods, and computes the curves and statistics."""
    published = [curve for path in dict.fromkeys(options.published) for curve in read_published(path)]
    found = discover(folders)
    runs, unusable = _read_found_runs(found, options)
    if not runs:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in unusable.items())
        raise InputError(f"No usable run in {listing(map(str, folders))}.{reasons}")
    left_out = {_shareable_name(name, found.runs[name]): reason for name, reason in unusable.items()}

    pooled = pool(runs, options)
    methods = pooled.methods
    name_methods(methods, pooled.protocols, options.rename)
    games = _game_curves(methods, plots_for(runs, options.series), published, options.band)
    suite_scores = _suite_scores(found, methods, options)

    notices = found.problems + pooling_notices(pooled) + _score_notices(methods, options)
    if options.at_minutes:
        notices += _time_notices(methods)
    if published and not any(game.published for game in games):
        notices.append("The published curves are for other games than these, so none is drawn.")
    if options.suite and not any(score.suite == options.suite for score in suite_scores):
        notices.append(f"No run plays a game of {options.suite}, so that suite has no score.")
    if options.tuned_on and not suite_scores:
        notices.append("--tuned_on sets games apart in a suite's score, and there is none. Name a suite with --suite.")
    return Analysis(
        options=options,
        methods=methods,
        protocols=pooled.protocols,
        games=games,
        comparisons=compare(methods, options),
        suite_scores=suite_scores,
        left_out=left_out | pooled.repeats,
        notices=notices,
        searches=found.searches,
    )


def _read_found_runs(found: FoundFolders, options: ReportOptions) -> tuple[list[LoggedRun], dict[str, str]]:
    """Returns the usable runs, and by name the reason why each other one cannot be used."""
    read = partial(read_runs, window=options.window, series=options.series)
    results = in_parallel(read, found.runs, len(found.runs) // _RUNS_PER_WORKER)
    runs = []
    unusable = {}
    for name, result in cut_runs(results, options).items():
        if isinstance(result, LoggedRun):
            runs.append(replace(result, trial=found.trials.get(result.folder, "")))
        else:
            unusable[name] = result
    return runs, unusable


def _shareable_name(name: str, folder: Path) -> str:
    """Returns the name of an unusable run with no local path, since a folder may be named after one in its bindings."""
    local_paths = LocalPaths()
    with contextlib.suppress(InputError):
        local_paths.bindings(read_bindings(folder))
    return local_paths.run_name(name)


def _game_curves(
    methods: list[Method], plots: list[Plot], published: list[PublishedCurve], band: Band
) -> list[GameCurves]:
    names = sorted({game for method in methods for game in method.games})
    most_points = 100 if len(names) <= 12 else 50  # A page with hundreds of panels must still open quickly.
    games = []
    for name in names:
        players = [method for method in methods if name in method.games]
        curves: dict[Plot, dict[Method, MeanCurve]] = {plot: {} for plot in plots}
        for plot in plots:
            for method in players:
                curve = mean_curve(method.games[name], plot, band, most_points)
                if curve is not None:
                    curves[plot][method] = curve
        published_here = [one for one in published if one.game_key == game_key(name)]
        games.append(GameCurves(name, players, curves, published_here))
    return games


def _suite_scores(found: FoundFolders, methods: list[Method], options: ReportOptions) -> list[SuiteScore]:
    """Scores each method on the suite that the user named, and on any suite that its sweep ran."""
    scores = []
    for name, suite in SUITES.items():
        sweeps = set(found.suites.get(name, ()))
        for method in methods:
            is_in_a_sweep = any(sweeps.intersection(run.folder.parents) for run in method.runs)
            plays_a_game = any(game in method.games for game in suite.games)
            if plays_a_game and (name == options.suite or is_in_a_sweep):
                scores += score_suite(name, method, options)
    return scores


def _time_notices(methods: list[Method]) -> list[str]:
    ranges = []
    for method in methods:
        least = number(min(run.core_minutes for run in method.runs))
        most = number(max(run.core_minutes for run in method.runs))
        ranges.append(f"{method.label} {least}" if least == most else f"{method.label} {least} to {most}")
    notices = [f"Core-minutes at the evaluations that are compared: {listing(ranges)}."]
    untimed = [run.name for method in methods for run in method.runs if not run.evaluations.is_cpu_timed]
    if untimed:
        notices.append(f"No CPU time was logged, so wall time times threads stands in: {listing(untimed)}.")
    return notices


def _score_notices(methods: list[Method], options: ReportOptions) -> list[str]:
    runs = [run for method in methods for run in method.runs]
    notices = []

    def add_notice(words: str, cited: list[LoggedRun]) -> None:
        if cited:
            notices.append(f"{words}: {listing(run.name for run in cited)}.")

    if options.score == "best":
        notices.append("Scores are each run's best evaluation. That figure is biased upwards: it selects for luck.")
    scoreless = [run for run in runs if options.counts(run) and run.score(options.score) is None]
    unfinished = [run for run in runs if not run.finished and not run.trial and run not in scoreless]
    if options.include_unfinished:
        treatment = "and counted by the latest score, so the figures are provisional"
    else:
        treatment = "so in the curves but not the scores, unless you pass --include_unfinished"
    add_notice(f"Not finished, {treatment}", unfinished)
    add_notice(
        "Finished short of the budget of steps, and scored there",
        [run for run in runs if run.finished and run.step < run.budget_steps],
    )
    if not options.cuts_runs:
        add_notice(
            "Past the steps that the last launch asked for, so reported under the steps really taken",
            [run for run in runs if run.budget_steps > run.record.steps],
        )
    add_notice(
        "Some evaluations are not finite numbers, and are left out, which may flatter the method",
        [run for run in runs if run.evaluations.unscored_steps],
    )
    add_notice(
        "Scored on episodes that hit the cap, where stalling can pass for skill, also in any aggregate",
        [
            run
            for run in runs
            if run.game in reference_scores() and options.counts(run) and run.is_capped(options.score)
        ],
    )
    add_notice(f"No score ({options.score_name}), so in the curves only", scoreless)
    return notices
