"""Draws a comparison: aggregate scores, performance profiles, and probabilities of improvement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from runners.report.comparisons import Comparison
from runners.report.estimates import AGGREGATES, Estimate
from runners.report.pooling import Method
from runners.report.style import MOST_DRAWN, LineStyle, PageImage, page_image, save_figure, wrapped

_LABEL_WIDTH = 22  # characters


@dataclass
class ComparisonFigures:
    """The page's images of one comparison, and the names of its files without their extensions."""

    legend: dict[str, LineStyle]
    aggregates: list[PageImage] = field(default_factory=list)
    profile: PageImage | None = None
    improvement: PageImage | None = None
    files: list[str] = field(default_factory=list)


def drawn_methods(comparison: Comparison) -> list[Method]:
    """Returns the leading methods, as many as fit in a figure."""
    return list(comparison.seeds)[:MOST_DRAWN]


def draw_comparison(
    comparison: Comparison, styles: Mapping[str, LineStyle], score_name: str, folder: Path, suffix: str
) -> ComparisonFigures:
    """Writes the comparison's figures into `folder`, with `suffix` after each name."""
    legend = {method.name: styles[method.label] for method in drawn_methods(comparison)}
    drawn = ComparisonFigures(legend)
    # A PDF is read without the page, so it says which score it shows and how far to trust it.
    notes = [f"Score: {score_name}.", *comparison.seed_warnings]

    def save(figure: Figure, name: str, with_legend: bool = False) -> None:
        save_figure(figure, folder / f"{name}{suffix}", legend if with_legend else None, notes)
        drawn.files.append(f"{name}{suffix}")

    if comparison.aggregates:
        for name, title in AGGREGATES.items():
            drawn.aggregates.append(page_image(_aggregates(comparison, [name], legend), title))
        save(_aggregates(comparison, list(AGGREGATES), legend), "aggregates")
        figure = _profiles(comparison, legend)
        drawn.profile = page_image(figure, "Performance profiles")
        save(figure, "profiles", with_legend=True)
    if comparison.improvements:
        figure = _improvements(comparison, legend)
        drawn.improvement = page_image(figure, "Probability of improvement")
        save(figure, "improvement")
    return drawn


def _aggregates(comparison: Comparison, names: Sequence[str], legend: Mapping[str, LineStyle]) -> Figure:
    """Returns a figure with a column for each of the named aggregates, and a row for each method."""
    labels = [wrapped(label, _LABEL_WIDTH) for label in legend]
    colours = [style.colour for style in legend.values()]
    rows = [comparison.aggregates[method] for method in drawn_methods(comparison)]
    figure = Figure(figsize=(1.2 + 2.0 * len(names), 0.9 + len(labels) * _row_inches(labels)), layout="constrained")
    columns = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for axes, name in zip(columns, names, strict=True):
        _draw_intervals(axes, [row[name] for row in rows], colours, labels)
        axes.set_title(AGGREGATES[name])
        axes.set_xlabel("Lower is better" if name == "optimality_gap" else "Human-normalised", fontsize=8)
    return figure


def _profiles(comparison: Comparison, legend: Mapping[str, LineStyle]) -> Figure:
    figure = Figure(figsize=(4.2, 2.9), layout="constrained")
    axes = figure.subplots()
    x = comparison.thresholds
    for style, estimates in zip(legend.values(), comparison.profiles.values(), strict=False):
        value, low, high = np.array(estimates).T
        axes.fill_between(x, low, high, step="post", color=style.colour, alpha=0.16, linewidth=0)
        axes.step(x, value, where="post", **style.keywords())
    axes.axvline(1, color="#777777", linewidth=0.7, linestyle="--")
    axes.set(xlim=(x[0], x[-1]), ylim=(-0.02, 1.02), title="Performance profiles")
    axes.set(xlabel="Human-normalised score τ", ylabel="Fraction of runs above τ")
    return figure


def _improvements(comparison: Comparison, legend: Mapping[str, LineStyle]) -> Figure:
    pairs = {
        (first.name, second.name): estimate
        for (first, second), estimate in comparison.improvements.items()
        if second.name in legend
    }
    left_labels = [wrapped(first, _LABEL_WIDTH) for first, _ in pairs]
    right_labels = [wrapped(second, _LABEL_WIDTH) for _, second in pairs]
    figure = Figure(figsize=(4.2, 0.95 + len(pairs) * _row_inches(left_labels + right_labels)), layout="constrained")
    axes = figure.subplots()
    _draw_intervals(axes, list(pairs.values()), [legend[first].colour for first, _ in pairs], left_labels)
    other_side = axes.secondary_yaxis("right")
    other_side.set_yticks(range(len(pairs)), right_labels)
    other_side.tick_params(right=False)
    other_side.spines["right"].set_visible(False)
    axes.axvline(0.5, color="#777777", linewidth=0.7, linestyle="--")
    axes.set(xlim=(-0.03, 1.03), xticks=[0, 0.5, 1], xlabel="P(left beats right)", title="Probability of improvement")
    return figure


def _draw_intervals(axes: Axes, estimates: Sequence[Estimate], colours: Sequence[str], labels: Sequence[str]) -> None:
    """Draws a row for each estimate: a bar for its interval with a tick at its value, or else a dot."""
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
    """Returns the height of a row that holds the tallest of the labels."""
    most_lines = max(label.count("\n") + 1 for label in labels)
    return 0.12 + 0.14 * most_lines
