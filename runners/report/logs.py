"""Turns a run's three logs into small tables, so that the report's use of RAM does not grow with the runs' length."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from runners.config.suites import SUITES
from runners.storage.record import DamagedRun
from runners.storage.tables import TABLES, read_table

USUAL_SERIES = ("train/loss", "train/mean_q", "evaluation/predicted_q", "evaluation/discounted_return")
_KEPT_POINTS = 300
_FILE_OF_GROUP = {"train": TABLES["metrics"], "episode": TABLES["episodes"], "evaluation": TABLES["evaluations"]}


@dataclass(frozen=True)
class TrainingLog:
    """Running statistics of a run's training episodes."""

    statistics: pd.DataFrame  # a row for each of up to 300 evenly spaced episodes, the last one included
    suite_means: dict[str, float]  # by suite: the mean score of the episodes that ended within its budget

    def last(self, column: str) -> float | None:
        """Returns a statistic as it stood after the last episode, or None if no episode has ended."""
        if self.statistics.empty:
            return None
        return float(self.statistics[column].iloc[-1])


@dataclass(frozen=True)
class EvaluationLog:
    """A run's evaluations."""

    scored: pd.DataFrame  # the step, score, core_minutes and capped episodes of each one whose score is finite
    unscored_steps: list[int]  # the steps of the other evaluations
    is_cpu_timed: bool  # if not, core-minutes are wall time times threads

    def until(self, last_step: int) -> "EvaluationLog":
        unscored_steps = [step for step in self.unscored_steps if step <= last_step]
        return EvaluationLog(self.scored[self.scored["step"] <= last_step], unscored_steps, self.is_cpu_timed)


def read_training(folder: Path, window: int, budget_steps: int, until_step: float = math.inf) -> TrainingLog:
    """Reads the episodes that ended by `until_step`. The "window" statistics cover the last `window` episodes."""
    path = folder / TABLES["episodes"]
    columns = ["step", "frames", "seconds", "score", "length_steps"]
    episodes = pd.DataFrame(read_table(path, columns), columns=columns)
    episodes = episodes[episodes["step"] <= until_step]
    if not np.isfinite(episodes.to_numpy()).all():
        raise DamagedRun(f"{path.name} holds a value that is not a finite number")
    if episodes.empty:
        return TrainingLog(pd.DataFrame(), {})

    scores = episodes["score"]
    recent_scores = _moving_window(scores, window)
    statistics = pd.DataFrame(
        {
            "steps": episodes["step"],
            "frames": episodes["frames"],
            "seconds": episodes["seconds"],
            "episodes": np.arange(1.0, len(episodes) + 1),
            "window_average": recent_scores.mean(),
            "window_high": recent_scores.max(),
            "window_low": recent_scores.min(),
            "overall_average": scores.expanding().mean(),
            "overall_high": scores.cummax(),
            "overall_low": scores.cummin(),
            "window_length_steps": _moving_window(episodes["length_steps"], window).mean(),
        }
    )
    kept_rows = np.linspace(0, len(episodes) - 1, min(len(episodes), _KEPT_POINTS)).round().astype(int)
    return TrainingLog(statistics.iloc[kept_rows], _suite_means(episodes, budget_steps))


def _suite_means(episodes: pd.DataFrame, budget_steps: int) -> dict[str, float]:
    means = {}
    for name, suite in SUITES.items():
        if suite.scoring == "training_mean":
            scores = episodes.loc[episodes["step"] <= min(suite.steps, budget_steps), "score"]
            if not scores.empty:
                means[name] = float(scores.mean())
    return means


def read_evaluations(folder: Path, threads: int) -> EvaluationLog:
    """Reads the evaluations. Where the log has no CPU time, wall time times `threads` stands in for it."""
    log = pd.DataFrame(read_table(folder / TABLES["evaluations"], ("step", "mean_score", "seconds")))
    is_cpu_timed = "cpu_seconds" in log
    core_seconds = log["cpu_seconds"] if is_cpu_timed else log["seconds"] * threads
    evaluations = pd.DataFrame({"step": log["step"], "score": log["mean_score"], "core_minutes": core_seconds / 60})
    evaluations["capped"] = log.get("capped", 0)
    is_scored = np.isfinite(evaluations["score"])
    unscored_steps = evaluations.loc[~is_scored, "step"].astype(int).tolist()
    return EvaluationLog(evaluations[is_scored], unscored_steps, is_cpu_timed)


def read_series(folder: Path, wanted: Collection[str], window: int) -> tuple[dict[str, pd.Series], list[str]]:
    """Returns the `wanted` series by tag, each indexed by step, and the tags of all series in the logs that it read.

    A tag is as in TensorBoard, such as "train/loss". `wanted` may also hold a name without its group, or "all".
    """
    only_usual = set(wanted) <= set(USUAL_SERIES)
    groups = ["train", "evaluation"] if only_usual else list(_FILE_OF_GROUP)
    series = {}
    tags = []
    for group in groups:
        log = read_table(folder / _FILE_OF_GROUP[group])
        for name, column in log.items():
            if name in ("step", "frames", "seconds"):
                continue
            tag = f"{group}/{name}"
            tags.append(tag)
            if {tag, name, "all"}.isdisjoint(wanted):
                continue
            values = pd.Series(column, index=log["step"])[np.isfinite(column)]
            if group == "episode" and not values.empty:
                values = _moving_window(values, window).mean()
            series[tag] = _binned(values)
    return series, tags


def _moving_window(values: pd.Series, window: int) -> pd.api.typing.Rolling:
    """Returns the last `window` values at each position, or all so far where there are fewer."""
    return values.rolling(min(window, len(values)), min_periods=1)


def _binned(values: pd.Series) -> pd.Series:
    """Shortens a long series to the means of equal bins, each at the step where its bin ends."""
    if len(values) <= _KEPT_POINTS:
        return values
    edges = np.linspace(0, len(values), _KEPT_POINTS + 1).astype(int)
    bins = np.repeat(np.arange(_KEPT_POINTS), np.diff(edges))
    return values.groupby(bins).mean().set_axis(values.index[edges[1:] - 1])
