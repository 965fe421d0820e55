"""Says which learning curves are plotted, and turns the seeds of a method into one line and a band."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from envs.settings import InputError, nearest
from runners.report.estimates import Floats, margin_of_mean
from runners.report.logs import USUAL_SERIES
from runners.report.options import Band
from runners.report.runs import LoggedRun
from runners.report.text import printable


@dataclass(frozen=True)
class Plot:
    """One kind of learning curve, which is drawn for every game."""

    name: str  # of its PDF file, and in curves.csv
    x: Literal["steps", "frames", "episodes", "seconds"]
    y: str  # a statistic of the training episodes, the tag of a logged series, or "evaluation"
    y_label: str
    dashed: tuple[str, ...] = ()  # one or two further values, whose dashed lines replace the band across seeds


SCORE_BY_STEPS = Plot("score_by_steps", "steps", "window_average", "Training score")
SCORE_BY_FRAMES = Plot("score_by_frames", "frames", "window_average", "Training score")
EVALUATION = Plot("evaluation", "steps", "evaluation", "Evaluation score")
LOSS = Plot("loss", "steps", "train/loss", "Loss")
PREDICTED_Q = Plot(
    "predicted_q",
    "steps",
    "evaluation/predicted_q",
    "Q, and return (dashed)",
    ("evaluation/discounted_return",),
)
LEADING_PLOTS = (EVALUATION, PREDICTED_Q, SCORE_BY_STEPS)  # the page folds the others away
PLOTS = (
    *LEADING_PLOTS,
    SCORE_BY_FRAMES,
    Plot("score_by_episodes", "episodes", "window_average", "Training score"),
    Plot("score_by_time", "seconds", "window_average", "Training score"),
    Plot("window_scores", "steps", "window_average", "Window: low, mean, high", ("window_low", "window_high")),
    Plot("overall_scores", "steps", "overall_average", "Overall: low, mean, high", ("overall_low", "overall_high")),
    Plot("episode_length", "steps", "window_length_steps", "Episode length (steps)"),
    LOSS,
    Plot("mean_q", "steps", "train/mean_q", "Held-out mean Q"),
)


@dataclass(frozen=True)
class MeanCurve:
    """The mean over a method's seeds, and the band around it. Every array has the shape [point]."""

    x: Floats
    mean: Floats
    low: Floats  # NaN, like `high`, where too few seeds reach that far
    high: Floats
    seeds: NDArray[np.int64]  # how many reach each point


def plots_for(runs: Sequence[LoggedRun], wanted: Sequence[str]) -> list[Plot]:
    """Returns the usual plots, and one for each further series that was read. Refuses a series that no run logged."""
    tags = sorted({tag for run in runs for tag in run.tags})
    known = {"all", *tags, *(tag.partition("/")[2] for tag in tags)}
    for name in wanted:
        if name not in known:
            hint = nearest(name, known)
            raise InputError(printable(f"--series: no run has logged {name}.{hint} They have {', '.join(tags)}."))
    plots = list(PLOTS)
    for tag in sorted({tag for run in runs for tag in run.series} - set(USUAL_SERIES)):
        file_name = quote(tag.replace("/", "-", 1), safe="").replace("%", "+")
        plots.append(Plot(file_name, "steps", tag, printable(tag)))
    return plots


def mean_curve(runs: Sequence[LoggedRun], plot: Plot, band: Band, most_points: int) -> MeanCurve | None:
    """Returns the curve of the runs, or None if none has data. No seed is extrapolated past its end."""
    seed_curves = _seed_curves(runs, plot.x, plot.y)
    if not seed_curves:
        return None
    x = np.unique(np.concatenate([curve.index for curve in seed_curves]))
    if len(x) > most_points:
        # The points are chosen among the logged ones, so that some seed is present at each.
        chosen = np.searchsorted(x, np.linspace(x[0], x[-1], most_points)).clip(max=len(x) - 1)
        x = x[np.unique(chosen)]
    values = _interpolated(seed_curves, x)
    mean = values.mean().to_numpy()
    seeds = values.count().to_numpy()
    if plot.dashed:
        low_name, high_name = plot.dashed[0], plot.dashed[-1]
        low = _interpolated(_seed_curves(runs, plot.x, low_name), x).mean().to_numpy()
        high = _interpolated(_seed_curves(runs, plot.x, high_name), x).mean().to_numpy()
    elif band == "ci":
        margin = margin_of_mean(values.std().to_numpy(), seeds)
        low = mean - margin
        high = mean + margin
    else:
        low = np.where(seeds > 1, values.min(), np.nan)
        high = np.where(seeds > 1, values.max(), np.nan)
    return MeanCurve(x, mean, low, high, seeds)


def _seed_curves(runs: Sequence[LoggedRun], x: str, y: str) -> list[pd.Series]:
    """Returns `y` indexed by `x`, for each run that has any of it."""
    curves = []
    for run in runs:
        if y in run.training.statistics:
            curves.append(_training_curve(run, x, y))
        elif y in run.series:
            curves.append(run.series[y])
        elif y == "evaluation":
            curves.append(run.evaluations.scored.set_index("step")["score"])
    return [curve for curve in curves if not curve.empty]


def _training_curve(run: LoggedRun, x: str, y: str) -> pd.Series:
    positions = run.training.statistics[x].to_numpy()
    values = run.training.statistics[y].to_numpy()
    # A statistic of past episodes holds until the run ends, so seeds with one budget end at the same point.
    end = {"steps": run.step, "frames": run.step * run.record.frames_per_step}.get(x, 0)
    if end > positions[-1]:
        positions = np.append(positions, end)
        values = np.append(values, values[-1])
    return pd.Series(values, index=positions)


def _interpolated(curves: list[pd.Series], x: Floats) -> pd.DataFrame:
    """Returns the [seed, point] values at `x`, with NaN outside a seed's own range."""
    rows = [np.interp(x, curve.index.to_numpy(), curve.to_numpy(), left=np.nan, right=np.nan) for curve in curves]
    return pd.DataFrame(np.stack(rows))
