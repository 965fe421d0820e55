"""Chooses what to draw, writes the files, and hands the page its images."""

from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from runners.report import look
from runners.report.analysis import Analysis, Game
from runners.report.comparison_figures import ComparisonFigures, draw_comparison
from runners.report.curve_figures import PUBLISHED, Image, draw_plots, panel
from runners.report.options import Options
from runners.report.parallel import in_shares
from runners.report.search_figures import SearchFigures, draw_search

_MOST_COMPARISONS_DRAWN = 6
_PANELS_PER_WORKER = 100


@dataclass(frozen=True)
class Figures:
    games: dict[str, dict[str, Image]]  # by game, then by the name of the plot
    legends: dict[str, dict[str, look.Pen]]  # by game
    curve_files: list[str]
    comparisons: dict[int, ComparisonFigures]  # by number, from 1
    searches: dict[str, SearchFigures] = field(default_factory=dict)


def draw_figures(analysis: Analysis, folder: Path) -> Figures:
    drawn = {game.name: _drawn_labels(game, analysis.options) for game in analysis.games}
    # A lone run has nothing to show that its row of the table does not.
    numbered = [(n, one) for n, one in enumerate(analysis.comparisons, 1) if sum(map(sum, one.seeds.values())) > 1]
    largest = sorted(numbered, key=lambda item: -len(item[1].games) * len(item[1].seeds))[:_MOST_COMPARISONS_DRAWN]
    leaders = {method.label for _, comparison in largest for method in islice(comparison.seeds, look.MOST_DRAWN)}
    used = leaders.union(*drawn.values())
    pens = look.pens(method.label for method in analysis.methods if method.label in used)
    pens |= look.published_pens(one.label for game in analysis.games for one in game.published)
    legends = {
        game.name: {label: pens[label] for label in drawn[game.name] + [one.label for one in game.published]}
        for game in analysis.games
    }
    plots = {
        plot.name: panels
        for plot in (*analysis.games[0].curves, PUBLISHED)
        if (panels := [found for game in analysis.games if (found := panel(game, plot, drawn[game.name]))])
    }
    workers = sum(map(len, plots.values())) // _PANELS_PER_WORKER
    images = in_shares(partial(draw_plots, pens=pens, folder=folder), plots, workers)
    with look.style():
        comparisons = {
            number: draw_comparison(one, pens, analysis.options.score_name, folder, _suffix(number))
            for number, one in largest
        }
        searches = {
            name: draw_search(history, folder, _suffix(number))
            for number, (name, history) in enumerate(analysis.searches.items(), 1)
        }
    games = {game: {name: by_game[game] for name, by_game in images.items() if game in by_game} for game in drawn}
    return Figures(games, legends, list(plots), comparisons, searches)


def _suffix(number: int) -> str:
    return "" if number == 1 else f"_{number}"


def _drawn_labels(game: Game, options: Options) -> list[str]:
    """The methods that fit in a panel: those that score highest so far, in their usual order."""
    so_far = {}
    for method in game.methods:
        scores = [score for run in method.games[game.name] if (score := run.score(options.score)) is not None]
        so_far[method.label] = float(np.mean(scores)) if scores else -np.inf
    best = set(sorted(so_far, key=lambda label: -so_far[label])[: look.MOST_DRAWN])
    return [label for label in so_far if label in best]
