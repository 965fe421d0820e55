"""A run's learning curve, for its model card."""

import contextlib
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from runners.storage.record import DamagedRun
from runners.storage.tables import read_table

_MAX_POINTS = 100


def draw_curve(run: Path, policy_step: int, path: Path) -> None:
    """Draws the run's training and evaluation scores against steps to `path`, unless it has no scores yet."""
    training = _read_points(run / "episodes.csv", "score")
    evaluation = _read_points(run / "evaluations.csv", "mean_score")
    if not (len(training) or len(evaluation)):
        return
    figure = Figure(figsize=(6.4, 3.6), dpi=125, layout="constrained")
    axes = figure.subplots()
    if len(training):
        groups = np.array_split(training, min(len(training), _MAX_POINTS))
        axes.plot(*np.transpose([group.mean(axis=0) for group in groups]), label="Training games")
    if len(evaluation):
        axes.plot(*evaluation.T, "o", color="C1", label="Evaluations")
    axes.axvline(policy_step, color="grey", linestyle=":", label="This policy")
    axes.set(xlabel="Steps", ylabel="Score", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path)


def _read_points(table: Path, column: str) -> np.ndarray:
    """Returns the `[row, 2]` steps and values of a table's column, without damaged or missing rows."""
    try:
        columns = read_table(table, ("step", column))
    except DamagedRun as damage:
        print(f"Note: the curve leaves out what is damaged: {damage}.", file=sys.stderr)
        columns = {"step": np.empty(0), column: np.empty(0)}
        with contextlib.suppress(DamagedRun):
            columns = read_table(table, ("step", column), skip_damaged=True)
    points = np.column_stack([columns["step"], columns[column]])
    return np.asarray(points[np.isfinite(points).all(axis=1)])
