"""Reads a run's three logs, and reduces them at once, so that memory does not grow with the length of the runs."""

import csv
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from runners.suites import SUITES

Floats = NDArray[np.float64]

_KEPT_POINTS = 300


class DamagedRunError(Exception):
    """The message says what is wrong with the run's folder."""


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
    table = _read_csv(path, ("step", "frames", "seconds", "score", "length_steps"))
    steps, frames, seconds, scores, lengths = table = table[:, table[0] <= until_step]
    if not np.isfinite(table).all():
        raise DamagedRunError(f"{path.name} holds a value that is not a finite number")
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
    is_cpu_time = any("cpu_seconds" in header for header in _whole_lines(path)[:1])
    steps, scores, seconds = _read_csv(path, ("step", "mean_score", "cpu_seconds" if is_cpu_time else "seconds"))
    kept = np.isfinite(scores)
    return EvaluationLog(_finite(steps, scores), seconds[kept], is_cpu_time, steps[~kept].astype(int).tolist())


def read_evaluations(path: Path) -> Series:
    return read_evaluation_log(path).scores


def read_metrics(path: Path, names: Sequence[str]) -> dict[str, Series]:
    """Each named metric over steps, averaged in equal bins where the log is long."""
    rows = []
    for number, line in enumerate(_whole_lines(path), 1):
        if line.strip():
            try:
                row = json.loads(line)
                rows.append([float(row["step"]), *(_float_or_nan(row.get(name)) for name in names)])
            except (ValueError, KeyError, TypeError):
                raise DamagedRunError(f"line {number} of {path.name} is not a row of metrics") from None
    steps, *columns = np.array(rows).reshape(-1, 1 + len(names)).T
    _check_order(path, steps)
    return {name: _binned(_finite(steps, values)) for name, values in zip(names, columns, strict=True)}


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DamagedRunError(f"{path.name} cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise DamagedRunError(f"{path.name} is not UTF-8 text") from None


def _whole_lines(path: Path) -> list[str]:
    # A line with no newline after it may be torn, and half a number still reads as a number.
    return read_text(path).split("\n")[:-1] if path.exists() else []


def _read_csv(path: Path, names: Sequence[str]) -> Floats:
    """Shape [column, row]. The first name is that of the step column."""
    header, *rows = _whole_lines(path) or [",".join(names)]
    try:
        columns = next(csv.reader([header]))
        if missing := [name for name in names if name not in columns]:
            raise DamagedRunError(f"{path.name} has no column {missing[0]}")
        if not any(rows):
            return np.empty((len(names), 0))
        used = [columns.index(name) for name in names]
        table = np.loadtxt(rows, delimiter=",", quotechar='"', comments=None, usecols=used, ndmin=2).T
    except (ValueError, csv.Error) as error:
        raise DamagedRunError(f"{path.name} has a broken row ({str(error).rstrip('.')})") from None
    _check_order(path, table[0])
    return table


def _check_order(path: Path, steps: Floats) -> None:
    if not np.isfinite(steps).all() or (np.diff(steps) < 0).any():
        raise DamagedRunError(f"the steps in {path.name} are out of order")


def _float_or_nan(value: float | None) -> float:
    return math.nan if value is None else float(value)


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
