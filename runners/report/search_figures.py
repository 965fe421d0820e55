"""Draws a search: the score of each trial in turn, and how much each setting mattered."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from envs.words import counted
from runners.report.style import PageImage, page_image, save_figure
from runners.report.text import printable
from runners.sweep.trials import History, TrialOutcome

_AMPLE_TRIALS = 50
_BLUE = "#0072b2"
_ORANGE = "#d55e00"
_GREY = "#888888"


@dataclass
class SearchFigures:
    """The page's images of one search, and the names of its files without their extensions."""

    images: list[PageImage] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    warning: str = ""  # about the importances


def draw_search(history: History, folder: Path, suffix: str) -> SearchFigures:
    """Writes the search's figures into `folder`, with `suffix` after each name."""
    drawn = SearchFigures()

    def add(figure: Figure, name: str, note: str) -> None:
        drawn.images.append(page_image(figure, figure.axes[0].get_title()))
        save_figure(figure, folder / f"{name}{suffix}", notes=[note] if note else [])
        drawn.files.append(f"{name}{suffix}")

    add(_history(history), "search_history", f"Score: {printable(history.objective)}.")
    if history.importances:
        if len(history.trials) < _AMPLE_TRIALS:
            drawn.warning = f"From only {counted(len(history.trials), 'trial')}, the importances are rough."
        add(_importances(history), "search_importances", drawn.warning)
    return drawn


def _history(history: History) -> Figure:
    figure = Figure(figsize=(4.2, 3.1), layout="constrained")
    axes = figure.subplots()
    finished = [(trial.number, trial.score) for trial in history.trials if trial.outcome is TrialOutcome.FINISHED]
    pruned = [(trial.number, trial.score) for trial in history.trials if trial.outcome is TrialOutcome.PRUNED]
    if finished:
        numbers, scores = np.array(finished, dtype=float).T
        best = np.maximum.accumulate(scores)
        axes.step([*numbers, len(history.trials) - 1], [*best, best[-1]], where="post", color=_BLUE, linewidth=0.8)
    _mark(axes, finished, label="finished", marker="o", color=_BLUE)
    _mark(axes, pruned, label="pruned", marker="o", color=_GREY, markerfacecolor="white")
    fresh = [(number, score) for number in history.finalists for score in history.trials[number].fresh_scores]
    _mark(axes, fresh, label="fresh seeds", marker="_", color=_ORANGE, markersize=8, markeredgewidth=1.5)
    # These trials have no score, so they lie along the foot of the plot.
    unscored = [
        (trial.number, 0.0)
        for trial in history.having(TrialOutcome.DIVERGED, TrialOutcome.REFUSED, TrialOutcome.FAILED)
    ]
    _mark(axes, unscored, label="no score", marker="x", color="black", transform=axes.get_xaxis_transform())
    axes.set(title="History of the search", xlabel="Trial", ylabel="Score", xlim=(-0.6, len(history.trials) - 0.4))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper center", ncols=4, handletextpad=0.1, columnspacing=0.8)
    return figure


def _mark(axes: Axes, points: list, markersize: float = 4, **style: Any) -> None:
    """Draws a marker at each (trial, score) point."""
    if points:
        numbers, scores = np.array(points, dtype=float).T
        axes.plot(numbers, scores, linestyle="none", markersize=markersize, clip_on=False, **style)


def _importances(history: History) -> Figure:
    figure = Figure(figsize=(4.2, 0.9 + 0.26 * len(history.importances)), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(map(printable, history.importances)), list(history.importances.values()), 0.6, color=_BLUE)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(title="Which settings mattered", xlabel="Importance")
    return figure
