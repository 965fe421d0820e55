"""A run's learning curve, for its model card."""

import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

_MOST_POINTS = 100


def draw_curve(run: Path, policy_step: int, path: Path) -> bool:
    """False if the run has no scores yet."""
    training, evaluation = _points(run / "episodes.csv", "score"), _points(run / "evaluations.csv", "mean_score")
    if not (len(training) or len(evaluation)):
        return False
    figure = Figure(figsize=(6.4, 3.6), dpi=125, layout="constrained")
    axes = figure.subplots()
    if len(training):
        groups = np.array_split(training, min(len(training), _MOST_POINTS))
        axes.plot(*np.transpose([group.mean(axis=0) for group in groups]), label="Training games")
    if len(evaluation):
        axes.plot(*evaluation.T, "o", color="C1", label="Evaluations")
    axes.axvline(policy_step, color="grey", linestyle=":", label="This policy")
    axes.set(xlabel="Steps", ylabel="Score", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path)
    return True


def _points(table: Path, column: str) -> np.ndarray:
    """`[row, (step, value)]`. A live run may be in the middle of its last line."""
    text = table.read_text(encoding="utf-8-sig") if table.exists() else ""
    rows = csv.DictReader(text.split("\n")[:-1])
    return np.array([(row["step"], row[column]) for row in rows if row.get(column)], float)
