"""Draws a comparison: aggregate scores, performance profiles, and probabilities of improvement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from runners.report.comparisons import Comparison
from runners.report.curve_figures import Image
from runners.report.estimates import AGGREGATES, Estimate
from runners.report.look import MOST_DRAWN, Pen, data_uri, save_figure, wrapped

_LABEL_WIDTH = 22


@dataclass(frozen=True)
class ComparisonFigures:
    aggregates: list[Image]
    profile: Image | None
    improvement: Image | None
    legend: dict[str, Pen]
    files: list[str]


def draw_comparison(
    comparison: Comparison, pens: Mapping[str, Pen], score_name: str, folder: Path, suffix: str
) -> ComparisonFigures:
    legend = {method.name: pens[method.label] for method in islice(comparison.seeds, MOST_DRAWN)}
    aggregates, profile, improvement, files = [], None, None, []

    def save(figure: Figure, name: str, key: Mapping[str, Pen] | None = None) -> None:
        # A PDF travels alone, so it says which score it shows, and how far to trust it.
        files.append(f"{name}{suffix}")
        save_figure(figure, folder / files[-1], key, [f"Score: {score_name}.", *comparison.seed_warnings])

    if comparison.aggregates:
        for name, title in AGGREGATES.items():
            aggregates.append(Image(data_uri(_aggregates(comparison, [name], legend)), title))
        save(_aggregates(comparison, list(AGGREGATES), legend), "aggregates")
        figure = _profiles(comparison, legend)
        profile = Image(data_uri(figure), "Performance profiles")
        save(figure, "profiles", legend)
    if comparison.improvements:
        figure = _improvements(comparison, legend)
        improvement = Image(data_uri(figure), "Probability of improvement")
        save(figure, "improvement")
    return ComparisonFigures(aggregates, profile, improvement, legend, files)


def _aggregates(comparison: Comparison, names: Sequence[str], legend: Mapping[str, Pen]) -> Figure:
    labels = [wrapped(label, _LABEL_WIDTH) for label in legend]
    size = (1.2 + 2.0 * len(names), 0.85 + 0.15 * (len(names) > 1) + _row_inches(labels))
    figure = Figure(figsize=size, layout="constrained")
    rows = list(islice(comparison.aggregates.values(), len(legend)))
    for axes, name in zip(figure.subplots(1, len(names), sharey=True, squeeze=False)[0], names, strict=True):
        _intervals(axes, [row[name] for row in rows], [pen.colour for pen in legend.values()], labels)
        axes.set_title(AGGREGATES[name])
        axes.set_xlabel("Lower is better" if name == "optimality_gap" else "Human-normalised", fontsize=8)
    return figure


def _profiles(comparison: Comparison, legend: Mapping[str, Pen]) -> Figure:
    figure = Figure(figsize=(4.2, 2.9), layout="constrained")
    axes = figure.subplots()
    x = comparison.thresholds
    for pen, estimates in zip(legend.values(), comparison.profiles.values(), strict=False):
        value, low, high = np.array(estimates).T
        axes.fill_between(x, low, high, step="post", color=pen.colour, alpha=0.16, linewidth=0)
        axes.add_line(pen.line(x, value)).set_drawstyle("steps-post")
    axes.axvline(1, color="#777777", linewidth=0.7, linestyle="--")
    axes.set(xlim=(x[0], x[-1]), ylim=(-0.02, 1.02), title="Performance profiles")
    axes.set(xlabel="Human-normalised score τ", ylabel="Fraction of runs above τ")
    return figure


def _improvements(comparison: Comparison, legend: Mapping[str, Pen]) -> Figure:
    pairs = {
        (first.name, second.name): estimate
        for (first, second), estimate in comparison.improvements.items()
        if second.name in legend
    }
    firsts, seconds = ([wrapped(pair[side], _LABEL_WIDTH) for pair in pairs] for side in (0, 1))
    figure = Figure(figsize=(4.2, 0.95 + _row_inches(firsts + seconds) / 2), layout="constrained")
    axes = figure.subplots()
    _intervals(axes, list(pairs.values()), [legend[first].colour for first, _ in pairs], firsts)
    other_side = axes.secondary_yaxis("right")
    other_side.set_yticks(range(len(pairs)), seconds)
    other_side.tick_params(right=False)
    other_side.spines["right"].set_visible(False)
    axes.axvline(0.5, color="#777777", linewidth=0.7, linestyle="--")
    axes.set(xlim=(-0.03, 1.03), xticks=[0, 0.5, 1], xlabel="P(left beats right)", title="Probability of improvement")
    return figure


def _intervals(axes: Axes, estimates: Sequence[Estimate], colours: Sequence[str], labels: Sequence[str]) -> None:
    """A bar for each interval and a tick for its estimate; a dot where there is no interval."""
    axes.use_sticky_edges = False
    for row, ((value, low, high), colour) in enumerate(zip(estimates, colours, strict=True)):
        if np.isnan(low):
            axes.plot(value, row, "o", color=colour, markersize=5)
        else:
            axes.barh(row, high - low, left=low, height=0.56, color=colour, alpha=0.75, linewidth=0)
            axes.vlines(value, row - 0.28, row + 0.28, color="black", linewidth=1.3)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.margins(x=0.08)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.grid(axis="y", visible=False)
    axes.spines["left"].set_visible(False)


def _row_inches(labels: Sequence[str]) -> float:
    return len(labels) * (0.12 + 0.14 * max(label.count("\n") + 1 for label in labels))
