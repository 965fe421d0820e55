"""Draws the learning curves: an image of each panel for the page, and a figure of all games for each kind of plot."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from runners.report.analysis import GameCurves
from runners.report.curves import EVALUATION, LOSS, SCORE_BY_FRAMES, MeanCurve, Plot
from runners.report.estimates import FEWEST_SEEDS, Floats
from runners.report.style import LineStyle, PageImage, page_image, report_style, save_figure
from runners.report.text import compact

# This plot shows the published curves whole. They usually run far beyond ours, so its x axis is logarithmic.
PUBLISHED = Plot("published", "frames", "window_average", "Training score")

_PANEL_INCHES = (2.85, 2.15)
_TITLED_PANEL_INCHES = (2.85, 2.4)
_MOST_MARKED_EVALUATIONS = 25


@dataclass(frozen=True)
class Panel:
    """One plot of one game. Both dicts are by label."""

    game: str
    plot: Plot
    curves: dict[str, MeanCurve]
    published: dict[str, pd.Series]


def make_panel(game: GameCurves, plot: Plot, labels: Sequence[str]) -> Panel | None:
    """Returns the panel of the methods in `labels`, or None if it would have nothing to show."""
    source = SCORE_BY_FRAMES if plot == PUBLISHED else plot
    curves = {method.label: curve for method, curve in game.curves[source].items() if method.label in labels}
    if not curves or (plot == PUBLISHED and not game.published):
        return None
    published = {}
    if plot == PUBLISHED:
        published = {theirs.label: theirs.scores for theirs in game.published}
    elif plot == SCORE_BY_FRAMES:
        our_end = max(curve.x[-1] for curve in curves.values())
        for theirs in game.published:
            scores = _cut_near(theirs.scores, our_end)
            if not scores.empty:
                published[theirs.label] = scores
    return Panel(game.name, plot, curves, published)


def _cut_near(scores: pd.Series, end: float) -> pd.Series:
    """Returns the scores up to the first one past `end`, unless that one would squeeze our curves against the axis."""
    kept = scores.iloc[: scores.index.searchsorted(end) + 1]
    return kept[kept.index <= 4 * end]


def draw_plots(
    plots: dict[str, list[Panel]], styles: Mapping[str, LineStyle], folder: Path
) -> dict[str, dict[str, PageImage]]:
    """Writes a figure of each plot, and returns the page's images by plot and game."""
    images = {}
    with report_style():
        for name, panels in plots.items():
            _save_grid(panels, styles, folder / name)
            images[name] = {panel.game: _panel_image(panel, styles) for panel in panels}
    return images


def _panel_image(panel: Panel, styles: Mapping[str, LineStyle]) -> PageImage:
    figure = Figure(figsize=_PANEL_INCHES, layout="constrained")
    _draw_panel(figure.subplots(), panel, styles)
    return page_image(figure, f"{panel.game}: {panel.plot.y_label}, over {panel.plot.x}")


def _save_grid(panels: Sequence[Panel], styles: Mapping[str, LineStyle], path: Path) -> None:
    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    width, height = _TITLED_PANEL_INCHES
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(grid[index])
        _draw_panel(axes, panel, styles)
        axes.set_title(panel.game)

    drawn = {label for panel in panels for label in (*panel.curves, *panel.published)}
    fewest_seeds = min(curve.seeds.max() for panel in panels for curve in panel.curves.values())
    notes = []
    if fewest_seeds < FEWEST_SEEDS:
        notes.append(f"Too few seeds: as few as {fewest_seeds} a curve. Differences may be luck.")
    save_figure(figure, path, {label: style for label, style in styles.items() if label in drawn}, notes)


def _draw_panel(axes: Axes, panel: Panel, styles: Mapping[str, LineStyle]) -> None:
    x_label, x_unit = _x_label_and_unit(panel)
    for label, scores in panel.published.items():
        axes.plot(scores.index.to_numpy(), scores.to_numpy(), **styles[label].keywords())
    for label, curve in panel.curves.items():
        _draw_curve(axes, curve.x / x_unit, curve, styles[label], panel.plot)
    axes.set(xlabel=x_label, ylabel=panel.plot.y_label)

    if panel.plot == LOSS and _spans_decades(panel):
        axes.set_yscale("log")
    if panel.plot == PUBLISHED:
        axes.set_xscale("log")
        # Ours start at their second point, since the first episode ends decades before it.
        starts = [curve.x[:2].max() for curve in panel.curves.values()]
        starts += [scores.index[0] for scores in panel.published.values()]
        axes.set_xlim(left=max(1, min(starts) / 2))
    else:
        axes.set_xlim(0, axes.dataLim.x1 * 1.02 or 1)
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":
            axis.set_major_locator(LogLocator(numticks=5))
            axis.set_minor_locator(NullLocator())
        else:
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(lambda value, _: compact(value).replace("-", "\N{MINUS SIGN}"))


def _x_label_and_unit(panel: Panel) -> tuple[str, int]:
    """Returns the label of the x axis, and the number to divide x by. Time takes the largest unit that fits thrice."""
    if panel.plot.x != "seconds":
        return panel.plot.x.capitalize(), 1
    longest = max(curve.x[-1] for curve in panel.curves.values())
    if longest >= 3 * 3600:
        return "Wall time (hours)", 3600
    if longest >= 3 * 60:
        return "Wall time (minutes)", 60
    return "Wall time (seconds)", 1


def _draw_curve(axes: Axes, x: Floats, curve: MeanCurve, style: LineStyle, plot: Plot) -> None:
    has_band = np.isfinite(curve.low).any()
    if plot.dashed:
        # As bands, these would be wide enough to hide one another.
        for edge in (curve.low, curve.high):
            marker = "_" if len(x) == 1 else ""
            axes.plot(x, edge, color=style.colour, linewidth=0.6, dashes=(5, 2.5), marker=marker)
    elif has_band and len(x) == 1:
        axes.vlines(x, curve.low, curve.high, color=style.colour, linewidth=0.8)
    elif has_band:
        axes.fill_between(x, curve.low, curve.high, color=style.colour, alpha=0.16, linewidth=0)

    has_every_seed = curve.seeds == curve.seeds.max()
    if not has_every_seed.all():
        axes.plot(x, curve.mean, **style.keywords(linewidth=0.5))
    axes.plot(x[has_every_seed], curve.mean[has_every_seed], **style.keywords())
    if has_every_seed.sum() == 1 or (plot == EVALUATION and len(x) <= _MOST_MARKED_EVALUATIONS):
        axes.plot(x, curve.mean, "o", color=style.colour, markersize=2)


def _spans_decades(panel: Panel) -> bool:
    means = np.concatenate([curve.mean for curve in panel.curves.values()])
    return bool(means.min() > 0 and means.max() > 50 * means.min())
