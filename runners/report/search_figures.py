"""Draws a search: the score of each trial in turn, and how much each setting mattered."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from runners.report.curve_figures import Image
from runners.report.look import data_uri, save_figure
from runners.report.text import count, printable
from runners.sweep.trials import History, Outcome

_AMPLE_TRIALS = 50
_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#888888"


@dataclass(frozen=True)
class SearchFigures:
    images: list[Image]
    files: list[str]
    warning: str


def draw_search(history: History, folder: Path, suffix: str) -> SearchFigures:
    trials = count(len(history.trials), "trial")
    warning = f"From only {trials}, the importances are rough." if len(history.trials) < _AMPLE_TRIALS else ""
    figures = {"search_history": (_history(history), [f"Score: {printable(history.objective)}."])}
    if history.importances:
        figures["search_importances"] = _importances(history), [warning]
    images = [Image(data_uri(figure), figure.axes[0].get_title()) for figure, _ in figures.values()]
    for name, (figure, notes) in figures.items():
        save_figure(figure, folder / f"{name}{suffix}", notes=notes)
    return SearchFigures(images, [f"{name}{suffix}" for name in figures], warning if history.importances else "")


def _history(history: History) -> Figure:
    figure = Figure(figsize=(4.2, 3.1), layout="constrained")
    axes = figure.subplots()
    finished, pruned = (
        [(trial.number, trial.score) for trial in history.trials if trial.outcome is outcome]
        for outcome in (Outcome.FINISHED, Outcome.PRUNED)
    )
    if finished:
        numbers, scores = np.array(finished, dtype=float).T
        best = np.maximum.accumulate(scores)
        axes.step([*numbers, len(history.trials) - 1], [*best, best[-1]], where="post", color=_BLUE, linewidth=0.8)
    _mark(axes, finished, label="finished", marker="o", color=_BLUE)
    _mark(axes, pruned, label="pruned", marker="o", color=_GREY, markerfacecolor="white")
    fresh = [(number, score) for number in history.finalists for score in history.trials[number].fresh_scores]
    _mark(axes, fresh, label="fresh seeds", marker="_", color=_ORANGE, markersize=8, markeredgewidth=1.5)
    # They have no score, so they lie along the foot of the plot.
    unscored = [(trial.number, 0.0) for trial in history.having(Outcome.DIVERGED, Outcome.REFUSED, Outcome.FAILED)]
    _mark(axes, unscored, label="no score", marker="x", color="black", transform=axes.get_xaxis_transform())
    axes.set(title="History of the search", xlabel="Trial", ylabel="Score", xlim=(-0.6, len(history.trials) - 0.4))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=4, handletextpad=0.1, columnspacing=0.8)
    return figure


def _mark(axes: Axes, points: list, **style: Any) -> None:
    if points:
        axes.plot(*np.array(points, dtype=float).T, **{"linestyle": "none", "markersize": 4, "clip_on": False, **style})


def _importances(history: History) -> Figure:
    figure = Figure(figsize=(4.2, 0.9 + 0.26 * len(history.importances)), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(map(printable, history.importances)), list(history.importances.values()), 0.6, color=_BLUE)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(title="Which settings mattered", xlabel="Importance")
    return figure
