"""Chooses what to draw, writes the figures' files, and hands the page its images."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from runners.report.analysis import Analysis, GameCurves
from runners.report.comparison_figures import ComparisonFigures, draw_comparison, drawn_methods
from runners.report.comparisons import Comparison
from runners.report.curve_figures import PUBLISHED, Panel, draw_plots, make_panel
from runners.report.parallel import in_parallel
from runners.report.runs import ScoreKind
from runners.report.search_figures import SearchFigures, draw_search
from runners.report.style import MOST_DRAWN, LineStyle, PageImage, method_styles, published_styles, report_style

_MOST_COMPARISONS_DRAWN = 6
_PANELS_PER_WORKER = 100


@dataclass(frozen=True)
class ReportFigures:
    """The images and legends that the page shows, and the names of the files that it links to."""

    games: dict[str, dict[str, PageImage]]  # by game, then by the name of the plot
    legends: dict[str, dict[str, LineStyle]]  # by game, then by label
    curve_files: list[str]
    comparisons: dict[int, ComparisonFigures]  # by number, from 1
    searches: dict[str, SearchFigures]  # by the name of the sweep's folder


def draw_figures(analysis: Analysis, folder: Path) -> ReportFigures:
    """Writes every PDF and PNG into `folder`."""
    labels = {game.name: _drawn_labels(game, analysis.options.score) for game in analysis.games}
    drawn_comparisons = _drawn_comparisons(analysis)
    all_labels = {label for game_labels in labels.values() for label in game_labels}
    all_labels |= {method.label for comparison in drawn_comparisons.values() for method in drawn_methods(comparison)}
    styles = method_styles(method.label for method in analysis.methods if method.label in all_labels)
    styles |= published_styles(curve.label for game in analysis.games for curve in game.published)

    plots = _panels_by_plot(analysis.games, labels)
    useful_workers = sum(len(panels) for panels in plots.values()) // _PANELS_PER_WORKER
    images_by_plot = in_parallel(partial(draw_plots, styles=styles, folder=folder), plots, useful_workers)
    images = {}
    legends = {}
    for game in analysis.games:
        images[game.name] = {
            plot: by_game[game.name] for plot, by_game in images_by_plot.items() if game.name in by_game
        }
        published_labels = [curve.label for curve in game.published]
        legends[game.name] = {label: styles[label] for label in labels[game.name] + published_labels}

    with report_style():
        comparisons = {
            number: draw_comparison(comparison, styles, analysis.options.score_name, folder, _file_suffix(number))
            for number, comparison in drawn_comparisons.items()
        }
        searches = {
            name: draw_search(history, folder, _file_suffix(number))
            for number, (name, history) in enumerate(analysis.searches.items(), 1)
        }
    return ReportFigures(images, legends, list(plots), comparisons, searches)


def _drawn_labels(game: GameCurves, kind: ScoreKind) -> list[str]:
    """Returns the labels of the highest-scoring methods that fit in a panel, in their usual order."""
    means = {}
    for method in game.methods:
        scores = [run.score(kind) for run in method.games[game.name]]
        known = [score for score in scores if score is not None]
        means[method.label] = float(np.mean(known)) if known else -np.inf
    best = sorted(means, key=lambda label: -means[label])[:MOST_DRAWN]
    return [label for label in means if label in best]


def _drawn_comparisons(analysis: Analysis) -> dict[int, Comparison]:
    """Returns the largest comparisons by number. One of a single run would show no more than its row in the table."""
    numbered = {number: one for number, one in enumerate(analysis.comparisons, 1) if one.num_runs > 1}
    largest = sorted(numbered, key=lambda number: -numbered[number].size)[:_MOST_COMPARISONS_DRAWN]
    return {number: numbered[number] for number in largest}


def _panels_by_plot(games: list[GameCurves], labels: dict[str, list[str]]) -> dict[str, list[Panel]]:
    plots: dict[str, list[Panel]] = {}
    for plot in (*games[0].curves, PUBLISHED):
        for game in games:
            panel = make_panel(game, plot, labels[game.name])
            if panel is not None:
                plots.setdefault(plot.name, []).append(panel)
    return plots


def _file_suffix(number: int) -> str:
    return "" if number == 1 else f"_{number}"
