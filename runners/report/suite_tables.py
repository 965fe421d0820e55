"""A suite's scores as rows: alone, trial by trial, and beside the published ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from runners.config.suites import SUITES
from runners.report.options import Options
from runners.report.pooling import grouped
from runners.report.published_scores import EVALUATION, MeanScores, published_scores
from runners.report.suite_scores import SuiteScore
from runners.report.text import count, listing, number

Row = dict[str, Any]


@dataclass(frozen=True)
class Beside:
    """Our results on one set of games, and the published ones on the very same."""

    suite: str
    games: Sequence[str]
    rows: list[Row]
    scores: dict[str, MeanScores]  # by the name of a row


def beside_published(results: Sequence[SuiteScore], options: Options) -> list[Beside]:
    scored = [result for result in results if result.means.by_game and published_scores(result.suite)]
    tables = []
    for (name, games), ours in grouped(scored, lambda result: (result.suite, tuple(result.means.by_game))).items():
        suite, unseen = SUITES[name], options.unseen(games)
        rows, scores = [], {}
        for result in ours:
            scores[result.label] = result.means
            facts = {"steps": result.steps, "core_minutes": result.core_minutes, "iqm_over_runs": result.score.value}
            rows.append({"method": result.label, "source": "", **facts, "differs": _differences(result, options)})
        for source, means in published_scores(name).items():
            scores[source.label] = means
            iqm = source.iqm_over_runs if len(games) == len(suite.games) else None
            facts = {"steps": suite.steps, "core_minutes": None, "iqm_over_runs": iqm}
            sticky = f"Atari.sticky_probability is {source.sticky_probability}" if source.sticky_probability else ""
            rows.append({"method": source.label, "source": source.credit, **facts, "differs": sticky})
        for row in rows:
            means = scores[str(row["method"])]
            row |= {f"{kind}_of_game_means": means.statistic(kind, games) for kind in ("iqm", "median", "mean")}
            row["unseen_iqm_of_game_means"] = means.statistic("iqm", unseen)
        tables.append(Beside(name, games, rows, scores))
    return tables


def _differences(result: SuiteScore, options: Options) -> str:
    runs = [trial.run for trial in result.trials if trial.run and not trial.missing]
    differences = list(result.departures)
    if options.score != "final":
        differences.append(f"the score is the {options.score_name}, not the final evaluation")
    for binding, theirs in EVALUATION.items():
        if ours := sorted({run.bindings.get(binding, theirs) for run in runs} - {theirs}):
            differences.append(f"{binding} is {' or '.join(ours)}, not {theirs}")
    return "; ".join(differences)


def beside_rows(tables: Sequence[Beside]) -> Iterator[Row]:
    for table in tables:
        yield from ({"suite": table.suite, **row, "games": " ".join(table.games)} for row in table.rows)


def game_rows(tables: Sequence[Beside]) -> Iterator[Row]:
    cells = {(t.suite, name, game): means for t in tables for name, means in t.scores.items() for game in t.games}
    for (suite, name, game), means in cells.items():
        scores = {"score": means.by_game[game], "human_normalised": means.normalised([game])[0]}
        yield {"suite": suite, "method": name, "game": game, **scores}


def suite_rows(results: Sequence[SuiteScore]) -> Iterator[Row]:
    for result in results:
        yield {
            "suite": result.suite,
            "method": result.method.label,
            "protocol": result.method.protocol.name,
            **dict(zip(("score", "ci_low", "ci_high"), result.score, strict=True)),
            "trials": len(result.trials),
            "missing_trials": len(result.missing),
            "departures": "; ".join(result.departures),
            "steps": result.steps,
            "core_minutes": result.core_minutes,
            "unseen_score": result.unseen and result.unseen.value,
            "not_learned": " ".join(result.not_learned),
        }


def trial_rows(results: Sequence[SuiteScore]) -> Iterator[Row]:
    for result in results:
        for trial in result.trials:
            yield {
                "suite": result.suite,
                "method": result.method.label,
                "game": trial.game,
                "run": trial.run and trial.run.name,
                "score": trial.score,
                "scaled_score": trial.scaled_score,
                "missing": trial.missing,
                "steps": result.steps,
            }


def headline(result: SuiteScore) -> str:
    """For the terminal."""
    unseen = f", and {number(result.unseen.value)} on the unseen ones" if result.unseen else ""
    cost = f" {number(result.core_minutes)} core-minutes a run." if result.core_minutes else ""
    not_learned = f" Not learned: {listing(result.not_learned, most=60)}." if result.not_learned else ""
    games = count(len(result.means.by_game), "game")
    return f"{result.suite}, {result.label}: {number(result.score.value)} on {games}{unseen}.{cost}{not_learned}"
