"""Reads a run's three logs, and reduces them at once, so that memory does not grow with the length of the runs."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from runners.config.suites import SUITES
from runners.storage.record import DamagedRun
from runners.storage.tables import TABLES, read_table

Floats = NDArray[np.float64]

_KEPT_POINTS = 300
_GROUPS = {"train": TABLES["metrics"], "episode": TABLES["episodes"], "evaluation": TABLES["evaluations"]}
USUAL_SERIES = ("train/loss", "train/mean_q")


class Series(NamedTuple):
    x: Floats
    y: Floats


@dataclass(frozen=True)
class Training:
    """Statistics of the training episodes, each as it stood after a sample of them. The last episode is included."""

    columns: dict[str, Floats]
    suite_means: dict[str, float]  # by suite: the mean score of the episodes that ended within its budget

    def last(self, column: str) -> float | None:
        values = self.columns.get(column)
        return None if values is None else float(values[-1])


def read_training(path: Path, window: int, budget_steps: int, until_step: float = math.inf) -> Training:
    names = ("step", "frames", "seconds", "score", "length_steps")
    table = np.array([*map(read_table(path, names).get, names)])
    steps, frames, seconds, scores, lengths = table = table[:, table[0] <= until_step]
    if not np.isfinite(table).all():
        raise DamagedRun(f"{path.name} holds a value that is not a finite number")
    if not len(scores):
        return Training({}, {})
    episodes = np.arange(1.0, len(scores) + 1)
    window = min(window, len(scores))
    trailing = {"size": window, "origin": (window - 1) // 2, "mode": "nearest"}
    columns = {
        "steps": steps,
        "frames": frames,
        "seconds": seconds,
        "episodes": episodes,
        "window_average": _trailing_mean(scores, window),
        "window_high": ndimage.maximum_filter1d(scores, **trailing),
        "window_low": ndimage.minimum_filter1d(scores, **trailing),
        "overall_average": np.cumsum(scores) / episodes,
        "overall_high": np.maximum.accumulate(scores),
        "overall_low": np.minimum.accumulate(scores),
        "window_length_steps": _trailing_mean(lengths, window),
    }
    kept = np.linspace(0, len(scores) - 1, min(len(scores), _KEPT_POINTS)).round().astype(int)
    within = {
        name: scores[steps <= min(suite.steps, budget_steps)]
        for name, suite in SUITES.items()
        if suite.scoring == "training_mean"
    }
    return Training(
        {name: values[kept] for name, values in columns.items()},
        {name: float(values.mean()) for name, values in within.items() if len(values)},
    )


class EvaluationLog(NamedTuple):
    scores: Series  # the finite ones, like the times
    seconds: Floats
    is_cpu_time: bool  # older runs logged only wall time
    unscored_steps: list[int]


def read_evaluation_log(path: Path) -> EvaluationLog:
    table = read_table(path, ("step", "mean_score", "seconds"))
    is_cpu_time = "cpu_seconds" in table
    steps, scores, seconds = table["step"], table["mean_score"], table["cpu_seconds" if is_cpu_time else "seconds"]
    kept = np.isfinite(scores)
    return EvaluationLog(_finite(steps, scores), seconds[kept], is_cpu_time, steps[~kept].astype(int).tolist())


def read_series(folder: Path, wanted: Collection[str], window: int) -> tuple[dict[str, Series], list[str]]:
    """The `wanted` series over steps, and the tags of all. A tag is as in TensorBoard; a bare name means any group."""
    found, tags = {}, []
    for group, file in _GROUPS.items():
        if group != "train" and set(wanted) <= set(USUAL_SERIES):
            continue
        table = read_table(folder / file)
        for name in (name for name in table if name not in ("step", "frames", "seconds")):
            tags.append(tag := f"{group}/{name}")
            if {tag, name, "all"}.intersection(wanted):
                x, y = _finite(table["step"], table[name])
                found[tag] = _binned(Series(x, _trailing_mean(y, window) if group == "episode" else y))
    return found, tags


def _finite(x: Floats, y: Floats) -> Series:
    kept = np.isfinite(y)
    return Series(x[kept], y[kept])


def _binned(series: Series) -> Series:
    if len(series.x) <= _KEPT_POINTS:
        return series
    edges = np.linspace(0, len(series.x), _KEPT_POINTS + 1).astype(int)
    return Series(series.x[edges[1:] - 1], np.add.reduceat(series.y, edges[:-1]) / np.diff(edges))


def _trailing_mean(values: Floats, window: int) -> Floats:
    totals = np.concatenate([[0.0], np.cumsum(values)])
    ends = np.arange(1, len(totals))
    starts = np.maximum(ends - window, 0)
    return (totals[ends] - totals[starts]) / (ends - starts)
