"""Everything a report says, worked out from the folders before anything is written."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from envs.settings import InputError
from runners.config.suites import SUITES
from runners.report.budgets import cut_runs
from runners.report.comparisons import Comparison, compare
from runners.report.curves import Curve, Plot, curve, plots_for
from runners.report.discovery import Found, discover
from runners.report.options import Options
from runners.report.parallel import in_shares
from runners.report.pooling import Method, Protocol, pool
from runners.report.published import PublishedCurve, game_key, read_published
from runners.report.runs import Run, read_runs
from runners.report.suite_scores import SuiteScore, score_suite, score_suite_at_its_budget
from runners.report.text import listing, number
from runners.storage.local_paths import LocalPaths
from runners.storage.record import read_bindings
from runners.sweep.trials import History

_RUNS_PER_WORKER = 200


@dataclass(frozen=True)
class Game:
    name: str
    methods: list[Method]
    curves: dict[Plot, dict[Method, Curve]]
    published: list[PublishedCurve]


@dataclass(frozen=True)
class Analysis:
    options: Options
    methods: list[Method]
    protocols: list[Protocol]
    games: list[Game]
    comparisons: list[Comparison]
    suite_scores: list[SuiteScore]
    left_out: dict[str, str]  # the reason, by run name
    notices: list[str]
    searches: dict[str, History] = field(default_factory=dict)  # by the name of the sweep's folder

    @property
    def runs(self) -> list[Run]:
        return [run for method in self.methods for run in method.runs]


def analyse(folders: Sequence[Path], options: Options) -> Analysis:
    published = [curve for path in dict.fromkeys(options.published) for curve in read_published(path)]
    found = discover(folders)
    reader = partial(read_runs, window=options.window, series=options.series)
    read = in_shares(reader, found.runs, len(found.runs) // _RUNS_PER_WORKER)
    read = cut_runs(read, options)
    runs = [replace(run, trial=found.trials.get(run.folder, "")) for run in read.values() if isinstance(run, Run)]
    left_out = {name: result for name, result in read.items() if isinstance(result, str)}
    if not runs:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in left_out.items())
        raise InputError(f"No usable run in {listing(map(str, folders))}.{reasons}")
    pooled = pool(runs, options)
    methods = pooled.methods
    names = sorted({run.game for run in runs})
    points = 100 if len(names) <= 12 else 50  # hundreds of panels must still make a page that opens quickly
    plots = plots_for(runs, options.series)
    games = [_game(name, methods, plots, published, options, points) for name in names]
    notices = found.problems + pooled.notices + _score_notices([run for m in methods for run in m.runs], options)
    notices += _time_notices(methods, options)
    if published and not any(game.published for game in games):
        notices.append("The published curves are for other games than these, so none is drawn.")
    suite_scores = _suite_scores(found, methods, options)
    if options.suite and not any(score.suite == options.suite for score in suite_scores):
        notices.append(f"No run plays a game of {options.suite}, so that suite has no score.")
    if options.tuned_on and not suite_scores:
        notices.append("--tuned_on sets games apart in a suite's score, and there is none. Name a suite with --suite.")
    return Analysis(
        options,
        methods,
        pooled.protocols,
        games,
        compare(methods, options),
        suite_scores,
        {_shared_name(name, found): reason for name, reason in left_out.items()} | pooled.repeats,
        notices,
        found.searches,
    )


def _shared_name(name: str, found: Found) -> str:
    """Of a run that is left out. Its folder may be named after a path among its bindings."""
    local = LocalPaths()
    with contextlib.suppress(InputError):
        local.bindings(read_bindings(found.runs[name]))
    return local.run_name(name)


def _game(
    name: str, methods: list[Method], plots: list[Plot], published: list[PublishedCurve], options: Options, points: int
) -> Game:
    players = [method for method in methods if name in method.games]
    curves = {
        plot: {method: line for method in players if (line := curve(method.games[name], plot, options.band, points))}
        for plot in plots
    }
    key = game_key(name)
    return Game(name, players, curves, [one for one in published if one.game_key == key])


def _suite_scores(found: Found, methods: list[Method], options: Options) -> list[SuiteScore]:
    scores: list[SuiteScore] = []
    for name, suite in SUITES.items():
        sweeps = set(found.suites.get(name, ()))
        for method in methods:
            entered = name == options.suite or any(sweeps.intersection(run.folder.parents) for run in method.runs)
            if entered and method.games.keys() & set(suite.games):
                scores += filter(
                    None, [score_suite_at_its_budget(name, method, options), score_suite(name, method, options)]
                )
    return scores


def _time_notices(methods: list[Method], options: Options) -> list[str]:
    if not options.at_minutes:
        return []
    spent = {method.label: [run.core_minutes for run in method.runs] for method in methods}
    spans = (
        f"{label} {' to '.join(dict.fromkeys(map(number, (min(each), max(each)))))}" for label, each in spent.items()
    )
    notices = [f"Core-minutes at the evaluations that are compared: {listing(spans)}."]
    if untimed := [run.name for method in methods for run in method.runs if not run.is_cpu_timed]:
        notices.append(f"No CPU time was logged, so wall time times threads stands in: {listing(untimed)}.")
    return notices


def _score_notices(runs: list[Run], options: Options) -> list[str]:
    unfinished = (
        "Not finished, and counted by the latest score, so the figures are provisional"
        if options.include_unfinished
        else "Not finished, so in the curves but not the scores, unless you pass --include_unfinished"
    )
    scoreless = dict.fromkeys(run for run in runs if options.counts(run) and run.score(options.score) is None)
    cases = {
        unfinished: [run for run in runs if not run.finished and run not in scoreless and not run.trial],
        "Finished short of the budget of steps, and scored there": [
            run for run in runs if run.finished and run.step < run.budget_steps
        ],
        "Past the steps that the last launch asked for, so reported under the steps really taken": [
            run for run in runs if run.budget_steps > run.record.steps and not (options.at_steps or options.at_minutes)
        ],
        "Some evaluations are not finite numbers, and are left out, which may flatter the method": [
            run for run in runs if run.unscored_steps
        ],
        f"No score ({options.score_name}), so in the curves only": list(scoreless),
    }
    notices = [f"{case}: {listing(run.name for run in cited)}." for case, cited in cases.items() if cited]
    if options.score == "best":
        notices.insert(0, "Scores are each run's best evaluation. That figure is biased upwards: it selects for luck.")
    return notices
