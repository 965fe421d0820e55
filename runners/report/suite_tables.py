"""Builds the tables of suite scores: alone, trial by trial, and beside published scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from runners.config.suites import SUITES
from runners.report.options import ReportOptions
from runners.report.pooling import grouped
from runners.report.published_scores import PUBLISHED_EVALUATION, MeanScores, PublishedAgent, published_scores
from runners.report.suite_scores import SuiteScore


@dataclass(frozen=True)
class PublishedComparison:
    """Our results on some games of a suite, and the published results on the same games."""

    suite: str
    games: Sequence[str]
    aggregates: pd.DataFrame  # a row for each method
    scores: dict[str, MeanScores]  # by method


def beside_published(results: Sequence[SuiteScore], options: ReportOptions) -> list[PublishedComparison]:
    """Returns a comparison for each set of games that our methods have scores on."""
    scored = [result for result in results if result.scored and published_scores(result.suite)]
    comparisons = []
    for (suite, games), ours in grouped(scored, lambda result: (result.suite, tuple(result.means.by_game))).items():
        published = published_scores(suite)
        scores = {result.label: result.means for result in ours}
        scores |= {agent.label: means for agent, means in published.items()}
        rows = [_our_row(result, options) for result in ours]
        rows += [_published_row(agent, suite, games) for agent in published]
        table = pd.DataFrame(rows)
        for kind in ("iqm", "median", "mean"):
            table[f"{kind}_of_game_means"] = [scores[method].statistic(kind, games) for method in table["method"]]
        unseen = options.unseen(games)
        table["unseen_iqm_of_game_means"] = [scores[method].statistic("iqm", unseen) for method in table["method"]]
        comparisons.append(PublishedComparison(suite, games, table, scores))
    return comparisons


def _our_row(result: SuiteScore, options: ReportOptions) -> dict[str, Any]:
    runs = [trial.run for trial in result.scored if trial.run]
    differences = list(result.departures)
    if options.score != "final":
        differences.append(f"the score is the {options.score_name}, not the final evaluation")
    for binding, theirs in PUBLISHED_EVALUATION.items():
        ours = sorted({run.bindings.get(binding, theirs) for run in runs} - {theirs})
        if ours:
            differences.append(f"{binding} is {' or '.join(ours)}, not {theirs}")
    return {
        "method": result.label,
        "source": "",
        "steps": result.steps,
        "core_minutes": result.core_minutes,
        "iqm_over_runs": result.score.value,
        "differs": "; ".join(differences),
    }


def _published_row(agent: PublishedAgent, suite: str, games: Sequence[str]) -> dict[str, Any]:
    is_whole_suite = len(games) == len(SUITES[suite].games)
    return {
        "method": agent.label,
        "source": agent.credit,
        "steps": SUITES[suite].steps,
        "core_minutes": None,
        "iqm_over_runs": agent.iqm_over_runs if is_whole_suite else None,
        "differs": f"Atari.sticky_probability is {agent.sticky_probability}" if agent.sticky_probability else "",
    }


def published_aggregate_table(comparisons: Sequence[PublishedComparison]) -> pd.DataFrame:
    if not comparisons:
        return pd.DataFrame()
    tables = [comparison.aggregates.assign(games=" ".join(comparison.games)) for comparison in comparisons]
    suites = [comparison.suite for comparison in comparisons]
    return pd.concat(tables, keys=suites, names=["suite"]).reset_index("suite")


def published_game_table(comparisons: Sequence[PublishedComparison]) -> pd.DataFrame:
    rows = []
    for comparison in comparisons:
        for method, means in comparison.scores.items():
            for game in comparison.games:
                rows.append((comparison.suite, method, game, means.by_game[game], means.normalised([game])[0]))
    table = pd.DataFrame(rows, columns=["suite", "method", "game", "score", "human_normalised"])
    # A published agent is in every comparison, and those may share games.
    return table.drop_duplicates(["suite", "method", "game"])


def suite_table(results: Sequence[SuiteScore]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "suite": result.suite,
            "method": result.method.label,
            "protocol": result.method.protocol.name,
            **result.score.as_columns("score"),
            "trials": len(result.trials),
            "missing_trials": len(result.missing),
            "departures": "; ".join(result.departures),
            "steps": result.steps,
            "core_minutes": result.core_minutes,
            "unseen_score": result.unseen.value if result.unseen else None,
            "not_learned": " ".join(result.not_learned),
        }
        for result in results
    )


def suite_trial_table(results: Sequence[SuiteScore]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "suite": result.suite,
            "method": result.method.label,
            "game": trial.game,
            "run": trial.run.name if trial.run else "",
            "score": trial.score,
            "scaled_score": trial.scaled_score,
            "missing": trial.missing,
            "steps": result.steps,
        }
        for result in results
        for trial in result.trials
    )
