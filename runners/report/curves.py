"""Learning curves: what is plotted, and how the seeds of a method become one line and a band."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from envs.settings import InputError, nearest
from runners.report.estimates import mean_with_interval
from runners.report.logs import USUAL_SERIES, Floats, Series
from runners.report.options import Band
from runners.report.runs import Run
from runners.report.text import printable


@dataclass(frozen=True)
class Plot:
    name: str  # of its PDF file, and in curves.csv
    x: Literal["steps", "frames", "episodes", "seconds"]
    y: str
    y_label: str
    extremes: tuple[str, str] | None = None  # the low and high columns, which then replace the band across seeds


SCORE_BY_STEPS = Plot("score_by_steps", "steps", "window_average", "Training score")
SCORE_BY_FRAMES = Plot("score_by_frames", "frames", "window_average", "Training score")
EVALUATION = Plot("evaluation", "steps", "evaluation", "Evaluation score")
LOSS = Plot("loss", "steps", "train/loss", "Loss")
PLOTS = (
    SCORE_BY_STEPS,
    SCORE_BY_FRAMES,
    Plot("score_by_episodes", "episodes", "window_average", "Training score"),
    Plot("score_by_time", "seconds", "window_average", "Training score"),
    EVALUATION,
    Plot("window_scores", "steps", "window_average", "Window: low, mean, high", ("window_low", "window_high")),
    Plot("overall_scores", "steps", "overall_average", "Overall: low, mean, high", ("overall_low", "overall_high")),
    Plot("episode_length", "steps", "window_length_steps", "Episode length (steps)"),
    LOSS,
    Plot("mean_q", "steps", "train/mean_q", "Held-out mean Q"),
)


@dataclass(frozen=True)
class Curve:
    """Arrays of one length. The band is NaN where too few seeds reach."""

    x: Floats
    mean: Floats
    low: Floats
    high: Floats
    seeds: NDArray[np.int64]


def plots_for(runs: Sequence[Run], wanted: Sequence[str]) -> list[Plot]:
    """The usual ones, and one for each further series that was read."""
    tags = sorted({tag for run in runs for tag in run.tags})
    known = {"all", *tags, *(tag.partition("/")[2] for tag in tags)}
    if unknown := [name for name in wanted if name not in known]:
        hint = nearest(unknown[0], known)
        raise InputError(printable(f"--series: no run has logged {unknown[0]}.{hint} They have {', '.join(tags)}."))
    more = sorted({tag for run in runs for tag in run.metrics} - {*USUAL_SERIES})
    return [
        *PLOTS,
        *(
            Plot(quote(tag.replace("/", "-", 1), safe="").replace("%", "+"), "steps", tag, printable(tag))
            for tag in more
        ),
    ]


def curve(runs: Sequence[Run], plot: Plot, band: Band, points: int) -> Curve | None:
    """The mean at each x is over the seeds that reached it: nothing is extrapolated."""
    seeds = _series(runs, plot.x, plot.y)
    if not seeds:
        return None
    x = np.unique(np.concatenate([series.x for series in seeds]))
    if len(x) > points:
        # Taken from the logged values, so that some seed is present at each.
        x = x[np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], points)).clip(max=len(x) - 1))]
    values = _resampled(seeds, x)
    present = np.isfinite(values).sum(axis=0)
    if plot.extremes:
        low, high = (np.nanmean(_resampled(_series(runs, plot.x, name), x), axis=0) for name in plot.extremes)
    elif band == "ci":
        _, low, high = mean_with_interval(values)
    else:
        low, high = (np.where(present > 1, edge(values, axis=0), np.nan) for edge in (np.nanmin, np.nanmax))
    return Curve(x, np.nanmean(values, axis=0), low, high, present)


def _series(runs: Sequence[Run], x: str, y: str) -> list[Series]:
    found = []
    for run in runs:
        if y in run.training.columns:
            found.append(_training_series(run, x, y))
        elif y in run.metrics:
            found.append(run.metrics[y])
        elif y == "evaluation":
            found.append(run.evaluations)
    return [series for series in found if len(series.x)]


def _training_series(run: Run, x: str, y: str) -> Series:
    # A statistic of past episodes holds until the run ends, so seeds with one budget end at one step.
    xs, ys = run.training.columns[x], run.training.columns[y]
    end = {"steps": run.step, "frames": run.step * run.record.frames_per_step}.get(x, 0)
    return Series(np.append(xs, end), np.append(ys, ys[-1])) if end > xs[-1] else Series(xs, ys)


def _resampled(seeds: list[Series], x: Floats) -> Floats:
    return np.stack([np.interp(x, series.x, series.y, left=np.nan, right=np.nan) for series in seeds])
