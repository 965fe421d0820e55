"""The report's numbers as rows. The CSV files hold them in full, and the page shows the same rows."""

import csv
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from envs.scores import human_normalised
from runners.report.analysis import Analysis, Game
from runners.report.estimates import Estimate, mean_with_interval
from runners.report.options import Options
from runners.report.pooling import Method, differing
from runners.report.runs import Run
from runners.report.suite_tables import Row, beside_published, beside_rows, game_rows, suite_rows, trial_rows
from runners.report.text import printable

_TRAINING_STATISTICS = {
    f"{span}_{name}": combine
    for span in ("overall", "window")
    for name, combine in (("average", np.mean), ("high", np.max), ("low", np.min))
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_tables(analysis: Analysis, videos: dict[Run, str], folder: Path) -> list[str]:
    """Returns the names of the files. A table with no rows has no file."""
    beside = beside_published(analysis.suite_scores, analysis.options)
    tables: dict[str, Iterable[Row]] = {
        "scores.csv": (row for game in analysis.games for row in score_rows(game, analysis.options)),
        "aggregates.csv": _aggregate_rows(analysis),
        "improvement.csv": _improvement_rows(analysis),
        "profiles.csv": _profile_rows(analysis),
        "suites.csv": suite_rows(analysis.suite_scores),
        "suite_trials.csv": trial_rows(analysis.suite_scores),
        "published_aggregates.csv": beside_rows(beside),
        "published_games.csv": game_rows(beside),
        "search_trials.csv": _search_rows(analysis),
        "search_importances.csv": _importance_rows(analysis),
        "curves.csv": _curve_rows(analysis),
        "differences.csv": _difference_rows(analysis),
        "runs.csv": run_rows(analysis, videos),
        "left_out.csv": ({"run": name, "reason": reason} for name, reason in analysis.left_out.items()),
    }
    return [name for name, rows in tables.items() if _write_csv(folder / name, iter(rows))]


def score_rows(game: Game, options: Options) -> Iterator[Row]:
    for method in game.methods:
        runs = method.games[game.name]
        scores = options.scores(runs)
        score = Estimate(*(map(float, mean_with_interval(np.array(scores))) if scores else [math.nan] * 3))
        # One row describes one set of runs: those that are scored, or all of them while there are none.
        described = [run for run in runs if options.scores([run])] or runs
        yield {
            "game": game.name,
            **_identity(method),
            "runs": len(runs),
            "scored_runs": len(scores),
            "score_kind": options.score_name,
            **_estimate("score", score),
            "human_normalised": human_normalised(game.name, score.value),
            "best_evaluation_biased": _combined(np.mean, (run.score("best") for run in described)),
            **{
                name: _combined(combine, (run.training.last(name) for run in described))
                for name, combine in _TRAINING_STATISTICS.items()
            },
        }


def run_rows(analysis: Analysis, videos: dict[Run, str]) -> Iterator[Row]:
    for method in analysis.methods:
        for run in method.runs:
            latest = run.score("final")
            yield {
                "run": run.name,
                **_identity(method),
                "game": run.game,
                "seed": run.seed,
                "status": run.status,
                "step": run.step,
                "budget_steps": run.budget_steps,
                "seconds": run.record.seconds,
                "episodes": int(run.training.last("episodes") or 0),
                "last_evaluation": latest,
                "human_normalised": None if latest is None else human_normalised(run.game, latest),
                "best_evaluation_biased": run.score("best"),
                **{name: run.training.last(name) for name in _TRAINING_STATISTICS},
                **provenance(run, method),
                "video": videos.get(run),
                "core_minutes": run.core_minutes,
            }


def provenance(run: Run, method: Method) -> dict[str, str]:
    record = run.record
    facts = {
        "qcade": run.code,
        "backend": record.backend,
        "hardware": ", ".join(f"{name}: {value}" for name, value in record.hardware.items() if value),
        "packages": ", ".join(f"{name} {version}" for name, version in record.packages.items()),
        "user_code": method.settings.get("user code", ""),
        "bit_exact": {"True": "yes", "False": "no"}.get(str(record.bit_exact), ""),
    }
    return {name: printable(value) for name, value in facts.items()}


def _aggregate_rows(analysis: Analysis) -> Iterator[Row]:
    for number, comparison in enumerate(analysis.comparisons, 1):
        for method, estimates in comparison.aggregates.items():
            for name, estimate in estimates.items():
                yield {
                    "comparison": number,
                    **_identity(method),
                    "metric": name,
                    **_estimate("value", estimate),
                    "fewest_seeds": min(comparison.seeds[method]),
                    "score_kind": analysis.options.score_name,
                    "games": " ".join(comparison.normalised_games),
                }


def _improvement_rows(analysis: Analysis) -> Iterator[Row]:
    for number, comparison in enumerate(analysis.comparisons, 1):
        for (first, second), estimate in comparison.improvements.items():
            pair = {"comparison": number, "method": first.label, "beats": second.label}
            yield pair | _estimate("probability", estimate) | {"score_kind": analysis.options.score_name}


def _profile_rows(analysis: Analysis) -> Iterator[Row]:
    for number, comparison in enumerate(analysis.comparisons, 1):
        for method, estimates in comparison.profiles.items():
            for threshold, estimate in zip(comparison.thresholds.tolist(), estimates, strict=True):
                point = {"comparison": number, "method": method.label, "threshold": threshold}
                yield point | _estimate("fraction", estimate)


def _search_rows(analysis: Analysis) -> Iterator[Row]:
    bindings = sorted({binding for history in analysis.searches.values() for binding in history.space})
    for name, history in analysis.searches.items():
        for trial in history.trials:
            yield {
                "search": name,
                "trial": trial.number,
                "outcome": trial.outcome,
                "steps": trial.steps,
                "score": trial.score,
                "fresh_score": trial.fresh_score,
                **{binding: trial.values.get(binding) for binding in bindings},
                "reason": trial.reason,
            }


def _importance_rows(analysis: Analysis) -> Iterator[Row]:
    for name, history in analysis.searches.items():
        yield from ({"search": name, "setting": key, "importance": share} for key, share in history.importances.items())


def _curve_rows(analysis: Analysis) -> Iterator[Row]:
    names = ("x", "mean", "band_low", "band_high", "seeds")
    for game in analysis.games:
        for plot, curves in game.curves.items():
            for method, curve in curves.items():
                line = {"game": game.name, "method": method.label, "plot": plot.name, "x_unit": plot.x}
                columns = (curve.x, curve.mean, curve.low, curve.high, curve.seeds)
                for point in zip(*(column.tolist() for column in columns), strict=True):
                    yield line | dict(zip(names, point, strict=True))


def _difference_rows(analysis: Analysis) -> Iterator[Row]:
    settings = {method: method.protocol.settings | method.settings for method in analysis.methods}
    for name in differing(list(settings.values())):
        for method, values in settings.items():
            yield {"setting": name, "method": method.label, "value": values.get(name)}


def _identity(method: Method) -> Row:
    return {"method": method.label, "protocol": method.protocol.name}


def _estimate(name: str, estimate: Estimate) -> Row:
    return {name: estimate.value, "ci_low": estimate.low, "ci_high": estimate.high}


def _combined(combine: Any, values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return float(combine(present)) if present else None


def _write_csv(path: Path, rows: Iterator[Row]) -> bool:
    first = next(rows, None)
    if first is None:
        return False
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([first, map(_cell, first.values())])
        writer.writerows(map(_cell, row.values()) for row in rows)
    return True


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.10g}" if math.isfinite(value) else ""
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
