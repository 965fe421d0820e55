"""Draws the learning curves: an image of each panel for the page, and a figure of all games for each kind of plot."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from runners.report.analysis import Game
from runners.report.curves import EVALUATION, LOSS, SCORE_BY_FRAMES, Curve, Plot
from runners.report.estimates import FEWEST_SEEDS
from runners.report.logs import Floats, Series
from runners.report.look import Pen, data_uri, save_figure, style
from runners.report.text import compact

# The whole of the published curves, which usually run far beyond ours, on a logarithmic axis.
PUBLISHED = Plot("published", "frames", "window_average", "Training score")

_PANEL_INCHES = (2.85, 2.15)
_MARGIN_INCHES = {"left": 0.62, "right": 0.18, "bottom": 0.42, "top": 0.08}
_TITLE_INCHES = 0.26
_TIME_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


class Image(NamedTuple):
    uri: str
    description: str


@dataclass(frozen=True)
class Panel:
    game: str
    plot: Plot
    curves: dict[str, Curve]  # by label, like the published ones
    published: dict[str, Series]


def panel(game: Game, plot: Plot, labels: Sequence[str]) -> Panel | None:
    source = SCORE_BY_FRAMES if plot == PUBLISHED else plot
    curves = {method.label: curve for method, curve in game.curves[source].items() if method.label in labels}
    if not curves or (plot == PUBLISHED and not game.published):
        return None
    published = {one.label: one.scores for one in game.published if source == SCORE_BY_FRAMES}
    if plot == SCORE_BY_FRAMES:
        end = max(curve.x[-1] for curve in curves.values())
        published = {label: near for label, series in published.items() if len((near := _near(series, end)).x)}
    return Panel(game.name, plot, curves, published)


def _near(series: Series, end: float) -> Series:
    """Up to the first point past `end`, unless that point would squeeze our curves against the axis."""
    kept = min(np.searchsorted(series.x, end) + 1, np.searchsorted(series.x, 4 * end, side="right"))
    return Series(series.x[:kept], series.y[:kept])


def draw_plots(plots: dict[str, list[Panel]], pens: Mapping[str, Pen], folder: Path) -> dict[str, dict[str, Image]]:
    """Writes a figure of each plot, and returns its images by game."""
    painter = _Painter(pens)
    with style():
        for name, panels in plots.items():
            painter.save(panels, folder / name)
        return {name: {panel.game: painter.image(panel) for panel in panels} for name, panels in plots.items()}


class _Painter:
    """Reuses its axes, since making them costs more than drawing on them, and a suite has hundreds of panels."""

    def __init__(self, pens: Mapping[str, Pen]) -> None:
        self._pens = pens
        self._grids: dict[tuple[int, bool], Figure] = {}

    def image(self, panel: Panel) -> Image:
        figure = self._grid(1, titled=False)
        self._draw(figure.axes[0], panel)
        return Image(data_uri(figure), f"{panel.game}: {panel.plot.y_label}, over {panel.plot.x}")

    def save(self, panels: Sequence[Panel], path: Path) -> None:
        figure = self._grid(len(panels), titled=True)
        for axes, panel in zip(figure.axes, panels, strict=True):
            self._draw(axes, panel)
            axes.set_title(panel.game, y=1.0)
        used = {label for panel in panels for label in (*panel.curves, *panel.published)}
        fewest = min(curve.seeds.max() for panel in panels for curve in panel.curves.values())
        notes = (
            [f"Too few seeds: as few as {fewest} a curve. Differences may be luck."] if fewest < FEWEST_SEEDS else []
        )
        save_figure(figure, path, {label: pen for label, pen in self._pens.items() if label in used}, notes)

    def _grid(self, size: int, titled: bool) -> Figure:
        if (size, titled) not in self._grids:
            columns = size if size <= 3 else math.ceil(math.sqrt(size))
            rows = math.ceil(size / columns)
            width, height = _PANEL_INCHES
            left, right, bottom, top = _MARGIN_INCHES.values()
            pitch = height + _TITLE_INCHES * titled
            figure = self._grids[size, titled] = Figure(figsize=(width * columns, pitch * rows))
            for index in range(size):
                row, column = divmod(index, columns)
                x, y = (column + left / width) / columns, (rows - 1 - row + bottom / pitch) / rows
                box = (x, y, (1 - (left + right) / width) / columns, (height - bottom - top) / pitch / rows)
                axes = figure.add_axes(box)
                # Left to place the labels itself, matplotlib would measure every tick again.
                axes.xaxis.set_label_coords(0.5, -0.135)
                axes.yaxis.set_label_coords(-0.215, 0.5)
                axes.set_title("", y=1.0)
        return self._grids[size, titled]

    def _draw(self, axes: Axes, panel: Panel) -> None:
        for artist in (*axes.lines, *axes.collections):
            artist.remove()
        axes.ignore_existing_data_limits = True
        plot = panel.plot
        x_label, x_unit = plot.x.capitalize(), 1
        if plot.x == "seconds":
            longest = max(curve.x[-1] for curve in panel.curves.values())
            name, x_unit = next((unit for unit in _TIME_UNITS if longest >= 3 * unit[1]), _TIME_UNITS[-1])
            x_label = f"Wall time ({name})"
        for label, series in panel.published.items():
            axes.add_line(self._pens[label].line(*series))
        _draw_curves(axes, [(curve, self._pens[label]) for label, curve in panel.curves.items()], x_unit, plot)
        _scale(axes, log_x=plot == PUBLISHED, log_y=plot == LOSS and _spans_decades(panel))
        if plot == PUBLISHED:
            # The first episode ends decades before the second point.
            starts = [curve.x[:2].max() for curve in panel.curves.values()]
            axes.set_xlim(left=max(1, min(starts + [series.x[0] for series in panel.published.values()]) / 2))
        axes.set_xlabel(x_label)
        axes.set_ylabel(plot.y_label)


def _draw_curves(axes: Axes, curves: list[tuple[Curve, Pen]], x_unit: float, plot: Plot) -> None:
    """All bands are one artist and all lines another: an artist for each would double the time that a suite takes."""
    bands: list[tuple[Floats, str]] = []
    lines: list[tuple[Floats, str, float, tuple[float, ...]]] = []  # points, colour, width, dashes
    for curve, pen in curves:
        mean, low, high = (np.column_stack([curve.x / x_unit, y]) for y in (curve.mean, curve.low, curve.high))
        if plot.extremes:
            # As bands these would be wide enough to bury one another.
            lines += [(edge, pen.colour, 0.6, (5, 2.5)) for edge in (low, high)]
        else:
            spans = np.ma.clump_unmasked(np.ma.masked_invalid(curve.low))
            bands += [(np.concatenate([low[span], high[span][::-1]]), pen.colour) for span in spans]
            if len(mean) == 1 and spans:  # a band with no width
                lines.append((np.concatenate([low, high]), pen.colour, 0.8, ()))
        every_seed = curve.seeds == curve.seeds.max()
        if not every_seed.all():
            lines.append((mean, pen.colour, 0.5, pen.dashes))
        lines.append((mean[every_seed], pen.colour, 1.5, pen.dashes))
        if every_seed.sum() == 1 or (plot == EVALUATION and len(mean) <= 25):
            axes.add_line(Line2D(*mean.T, color=pen.colour, linestyle="none", marker="o", markersize=2))
    if bands:
        outlines, fills = map(list, zip(*bands, strict=True))  # matplotlib reads a tuple of two as (colour, alpha)
        axes.add_collection(PolyCollection(outlines, facecolors=fills, alpha=0.16, linewidths=0), autolim=False)
    paths, colours, widths, dashes = map(list, zip(*lines, strict=True))
    styles = [(0, pattern or None) for pattern in dashes]
    axes.add_collection(LineCollection(paths, colors=colours, linewidths=widths, linestyles=styles), autolim=False)
    axes.update_datalim(np.concatenate([*paths, *(outline for outline, _ in bands)]))


def _spans_decades(panel: Panel) -> bool:
    means = np.concatenate([curve.mean for curve in panel.curves.values()])
    return bool(means.min() > 0 and means.max() > 50 * means.min())


def _scale(axes: Axes, log_x: bool, log_y: bool) -> None:
    for axis, set_scale, log in ((axes.xaxis, axes.set_xscale, log_x), (axes.yaxis, axes.set_yscale, log_y)):
        if axis.get_scale() != (scale := "log" if log else "linear"):
            set_scale(scale)
        axis.set_major_locator(LogLocator(numticks=5) if log else MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(lambda value, _: compact(value).replace("-", "\N{MINUS SIGN}")))
    axes.autoscale()
    if not log_x:
        axes.set_xlim(0, axes.dataLim.x1 * 1.02 or 1)
