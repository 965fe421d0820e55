"""Builds the report's tables, and writes them as CSV files. The page shows the same tables."""

import dataclasses
import math
from pathlib import Path

import pandas as pd

from envs.scores import human_normalised
from runners.report import suite_tables
from runners.report.analysis import Analysis
from runners.report.estimates import margin_of_mean
from runners.report.pooling import Method, differing
from runners.report.runs import LoggedRun
from runners.report.text import printable

# How each statistic of a run's training episodes is combined over seeds.
_TRAINING_STATISTICS = {
    "overall_average": "mean",
    "overall_high": "max",
    "overall_low": "min",
    "window_average": "mean",
    "window_high": "max",
    "window_low": "min",
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def build_tables(analysis: Analysis, videos: dict[LoggedRun, str]) -> dict[str, pd.DataFrame]:
    """Returns every table that has rows, by the name of its file. `videos` holds the link to each run's video."""
    beside_published = suite_tables.beside_published(analysis.suite_scores, analysis.options)
    tables = {
        "scores.csv": score_table(analysis),
        "findings.csv": _finding_table(analysis),
        "aggregates.csv": _aggregate_table(analysis),
        "improvement.csv": _improvement_table(analysis),
        "profiles.csv": _profile_table(analysis),
        "suites.csv": suite_tables.suite_table(analysis.suite_scores),
        "suite_trials.csv": suite_tables.suite_trial_table(analysis.suite_scores),
        "published_aggregates.csv": suite_tables.published_aggregate_table(beside_published),
        "published_games.csv": suite_tables.published_game_table(beside_published),
        "search_trials.csv": _search_trial_table(analysis),
        "search_importances.csv": _importance_table(analysis),
        "curves.csv": _curve_table(analysis),
        "differences.csv": _difference_table(analysis),
        "runs.csv": _run_table(analysis, videos),
        "left_out.csv": pd.DataFrame(analysis.left_out.items(), columns=["run", "reason"]),
    }
    return {name: table for name, table in tables.items() if not table.empty}


def write_csv(table: pd.DataFrame, path: Path) -> None:
    table.map(_cell_text).to_csv(path, index=False, lineterminator="\r\n")


def _cell_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.10g}" if math.isfinite(value) else ""
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"  # Without the quote, a spreadsheet would run the text as a formula.
    return str(value)


def score_table(analysis: Analysis) -> pd.DataFrame:
    """Returns a row for each method on each game, with its scores combined over seeds."""
    runs = pd.DataFrame(
        {
            "game": run.game,
            **_method_columns(method),
            "score": analysis.options.counted_score(run),
            "capped": analysis.options.counts(run) and run.is_capped(analysis.options.score),
            **_other_scores(run),
        }
        for method in analysis.methods
        for run in method.runs
    )
    keys = ["game", "method", "protocol"]
    runs = runs.sort_values("game", kind="stable").set_index(keys).astype(float)
    scores = runs["score"].groupby(keys, sort=False)
    table = pd.DataFrame({"runs": scores.size(), "scored_runs": scores.count()})
    table["score_kind"] = analysis.options.score_name
    table["score"] = scores.mean()
    margin = margin_of_mean(scores.std().to_numpy(), scores.count().to_numpy())
    table["ci_low"] = table["score"] - margin
    table["ci_high"] = table["score"] + margin
    table["human_normalised"] = [human_normalised(game, score) for (game, _, _), score in table["score"].items()]

    # One row describes one set of runs: those that are scored, or all of them while none is.
    described = runs[runs["score"].notna() | (scores.transform("count") == 0)]
    other_scores = described.groupby(keys).agg({"best_evaluation_biased": "mean", **_TRAINING_STATISTICS})
    other_scores["capped_runs"] = described["capped"].groupby(keys).sum().astype(int)
    return table.reset_index().join(other_scores, on=keys)


def _finding_table(analysis: Analysis) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "run": run.name,
            "method": method.label,
            "game": run.game,
            "finding": finding.name,
            "since_step": finding.since_step,
            "message": finding.message,
        }
        for method in analysis.methods
        for run in method.runs
        for finding in run.findings
    )


def _run_table(analysis: Analysis, videos: dict[LoggedRun, str]) -> pd.DataFrame:
    rows = []
    for method in analysis.methods:
        for run in method.runs:
            last_score = run.score("final")
            rows.append(
                {
                    "run": run.name,
                    **_method_columns(method),
                    "game": run.game,
                    "seed": run.seed,
                    "status": run.status,
                    "step": run.step,
                    "budget_steps": run.budget_steps,
                    "seconds": run.record.seconds,
                    "episodes": int(run.training.last("episodes") or 0),
                    "last_evaluation": last_score,
                    "human_normalised": None if last_score is None else human_normalised(run.game, last_score),
                    **_other_scores(run),
                    **_provenance(run, method),
                    "video": videos.get(run, ""),
                    "core_minutes": run.core_minutes,
                    "capped": run.is_capped("final"),
                }
            )
    return pd.DataFrame(rows)


def _method_columns(method: Method) -> dict[str, str]:
    return {"method": method.label, "protocol": method.protocol.name}


def _other_scores(run: LoggedRun) -> dict[str, float | None]:
    training = {name: run.training.last(name) for name in _TRAINING_STATISTICS}
    return {"best_evaluation_biased": run.score("best"), **training}


def _provenance(run: LoggedRun, method: Method) -> dict[str, str]:
    record = run.record
    facts = {
        "qcade": run.qcade_version,
        "backend": record.backend,
        "hardware": ", ".join(f"{name}: {value}" for name, value in record.hardware.items() if value),
        "packages": ", ".join(f"{name} {version}" for name, version in record.packages.items()),
        "user_code": method.settings.get("user code", ""),
        "bit_exact": {True: "yes", False: "no", None: ""}[record.bit_exact],
    }
    return {name: printable(value) for name, value in facts.items()}


def _aggregate_table(analysis: Analysis) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "comparison": number,
            **_method_columns(method),
            "metric": metric,
            **estimate.as_columns("value"),
            "fewest_seeds": min(comparison.seeds[method]),
            "score_kind": analysis.options.score_name,
            "games": " ".join(comparison.normalised_games),
        }
        for number, comparison in enumerate(analysis.comparisons, 1)
        for method, estimates in comparison.aggregates.items()
        for metric, estimate in estimates.items()
    )


def _improvement_table(analysis: Analysis) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "comparison": number,
            "method": first.label,
            "beats": second.label,
            **estimate.as_columns("probability"),
            "score_kind": analysis.options.score_name,
        }
        for number, comparison in enumerate(analysis.comparisons, 1)
        for (first, second), estimate in comparison.improvements.items()
    )


def _profile_table(analysis: Analysis) -> pd.DataFrame:
    return pd.DataFrame(
        {"comparison": number, "method": method.label, "threshold": threshold, **estimate.as_columns("fraction")}
        for number, comparison in enumerate(analysis.comparisons, 1)
        for method, estimates in comparison.profiles.items()
        for threshold, estimate in zip(comparison.thresholds, estimates, strict=True)
    )


def _search_trial_table(analysis: Analysis) -> pd.DataFrame:
    bindings = sorted({binding for history in analysis.searches.values() for binding in history.space})
    rows = [
        {
            "search": name,
            "trial": trial.number,
            "outcome": trial.outcome,
            "steps": trial.steps,
            "score": trial.score,
            "fresh_score": trial.fresh_score,
            **{binding: trial.values.get(binding) for binding in bindings},
            "reason": trial.reason,
        }
        for name, history in analysis.searches.items()
        for trial in history.trials
    ]
    return pd.DataFrame(rows, dtype=object)  # A user's values keep their types, so an integer stays one.


def _importance_table(analysis: Analysis) -> pd.DataFrame:
    return pd.DataFrame(
        {"search": name, "setting": setting, "importance": importance}
        for name, history in analysis.searches.items()
        for setting, importance in history.importances.items()
    )


def _curve_table(analysis: Analysis) -> pd.DataFrame:
    tables = {}
    for game in analysis.games:
        for plot, curves in game.curves.items():
            for method, curve in curves.items():
                points = pd.DataFrame(dataclasses.asdict(curve))
                tables[game.name, method.label, plot.name, plot.x] = points
    keys = ["game", "method", "plot", "x_unit"]
    return pd.concat(tables, names=keys).reset_index(keys).rename(columns={"low": "band_low", "high": "band_high"})


def _difference_table(analysis: Analysis) -> pd.DataFrame:
    """Returns each method's value of every setting that is not the same in all methods."""
    settings = {method.label: method.protocol.settings | method.settings for method in analysis.methods}
    by_method = pd.DataFrame(settings.values(), columns=differing(list(settings.values())))
    by_method.index = pd.Index(settings, name="method")
    return by_method.melt(var_name="setting", ignore_index=False).reset_index()[["setting", "method", "value"]]
