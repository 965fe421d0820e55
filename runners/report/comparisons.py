"""Compares methods that share a protocol, over games that all of them played."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from envs.scores import human_normalised, reference_scores
from envs.words import counted
from runners.report.estimates import FEWEST_SEEDS, Estimate, Floats, aggregates, probability_of_improvement, profile
from runners.report.options import ReportOptions
from runners.report.pooling import Method, TaskProtocol, grouped
from runners.report.text import listing

_MOST_METHODS_FOR_ALL_PAIRS = 6  # All pairs of a large grid would be unreadable, and slow.
_AMPLE_SEEDS = 10
_SeedScores = dict[Method, dict[str, Floats]]  # by method and game: the [seed] scores


@dataclass(frozen=True)
class Comparison:
    """The statistics of some methods on the same games. Each dict has the best method first."""

    protocol: TaskProtocol
    games: list[str]
    normalised_games: list[str]  # the games that have a human score
    seeds: dict[Method, list[int]]  # how many on each game
    aggregates: dict[Method, dict[str, Estimate]]  # empty, like `profiles`, where no game has a human score
    thresholds: Floats
    profiles: dict[Method, list[Estimate]]  # the fraction of runs above each threshold
    improvements: dict[tuple[Method, Method], Estimate]  # the probability that the first beats the second
    notes: list[str]

    @property
    def size(self) -> int:
        """The number of methods times the number of games."""
        return len(self.seeds) * len(self.games)

    @property
    def num_runs(self) -> int:
        return sum(sum(counts) for counts in self.seeds.values())

    @property
    def seed_warnings(self) -> list[str]:
        """A short warning if seeds are few, to print on a figure that is read without the page."""
        fewest = min(min(counts) for counts in self.seeds.values())
        if fewest < FEWEST_SEEDS:
            return [f"Too few seeds: as few as {fewest} a game. A ranking may be luck. Intervals need {FEWEST_SEEDS}."]
        if fewest < _AMPLE_SEEDS:
            return [_narrow_intervals_warning(fewest)]
        return []


def compare(methods: Sequence[Method], options: ReportOptions) -> list[Comparison]:
    """Returns the comparisons, the largest first within each protocol."""
    comparisons = []
    for protocol, same_protocol in grouped(methods, lambda method: method.protocol).items():
        scores = _seed_scores(same_protocol, options)
        useful = []
        for members, games in _comparable_sets(scores):
            comparison = _compare(protocol, {method: scores[method] for method in members}, games)
            if comparison.aggregates or comparison.improvements:
                useful.append(comparison)
        comparisons += sorted(useful, key=lambda comparison: -comparison.size)
    return comparisons


def normalised(game: str, scores: Sequence[float] | Floats) -> Floats:
    """Returns the scores on the scale where random play is 0 and the human tester is 1."""
    return np.array([human_normalised(game, score) for score in scores], dtype=float)


def _seed_scores(methods: Sequence[Method], options: ReportOptions) -> _SeedScores:
    """Returns the scores that count. A game or a method that has none is left out."""
    result: _SeedScores = {}
    for method in methods:
        for game, runs in method.games.items():
            scores = [score for score in map(options.counted_score, runs) if score is not None]
            if scores:
                result.setdefault(method, {})[game] = np.array(scores)
    return result


def _comparable_sets(scores: _SeedScores) -> Iterator[tuple[list[Method], list[str]]]:
    """Yields all methods with the games that they share, and then those that played more with all of their games."""
    if not scores:
        return
    by_games = grouped(scores, lambda method: frozenset(scores[method]))
    shared_games = frozenset.intersection(*by_games)
    if shared_games:
        yield list(scores), sorted(shared_games)
    for games, members in by_games.items():
        if games != shared_games:
            yield members, sorted(games)


def _compare(protocol: TaskProtocol, scores: _SeedScores, games: list[str]) -> Comparison:
    normalised_games = [game for game in games if game in reference_scores()]
    raw = {method: [scores[method][game] for game in games] for method in scores}
    if normalised_games:
        scaled = {method: [normalised(game, scores[method][game]) for game in normalised_games] for method in scores}
        estimates = {method: aggregates(scaled[method]) for method in scores}
        ranked = sorted(scores, key=lambda method: -estimates[method]["iqm"].value)
    else:
        scaled = {}
        estimates = {}
        ranked = sorted(scores, key=lambda method: -np.concatenate(raw[method]).mean())
    thresholds = _thresholds([game for method_games in scaled.values() for game in method_games])

    seeds = {method: [len(game) for game in raw[method]] for method in ranked}
    notes = _seed_notes(seeds)
    other_games = [game for game in games if game not in normalised_games]
    if other_games:
        notes.append(f"No human score is known for {listing(other_games)}, so no normalised figure includes it.")
    if len(ranked) <= _MOST_METHODS_FOR_ALL_PAIRS:
        pairs = list(combinations(ranked, 2))
    else:
        pairs = [(ranked[0], other) for other in ranked[1:]]
        notes.append(f"With {len(ranked)} methods, only the leader is compared with each of the others.")
    return Comparison(
        protocol=protocol,
        games=games,
        normalised_games=normalised_games,
        seeds=seeds,
        aggregates={method: estimates[method] for method in ranked if method in estimates},
        thresholds=thresholds,
        profiles={method: profile(scaled[method], thresholds) for method in ranked if method in scaled},
        improvements={(first, second): probability_of_improvement(raw[first], raw[second]) for first, second in pairs},
        notes=notes,
    )


def _thresholds(normalised_scores: list[Floats]) -> Floats:
    """Returns the x values of a performance profile, which cover 0, 1 and the scores, rounded out to a quarter."""
    scores = np.concatenate([[0.0, 1.0], *normalised_scores])
    # A few games reach hundreds of times the human score, and would squeeze the rest against the axis.
    lowest = max(np.floor(scores.min() * 4) / 4, -1)
    highest = min(np.ceil(scores.max() * 4) / 4, 8)
    return np.linspace(lowest, highest, 81)


def _seed_notes(seeds: dict[Method, list[int]]) -> list[str]:
    notes = []
    too_few = [method.name for method, counts in seeds.items() if min(counts) < FEWEST_SEEDS]
    if too_few:
        notes.append(f"Too few seeds for an interval, which needs {FEWEST_SEEDS} on every game: {listing(too_few)}.")
    few = [min(counts) for counts in seeds.values() if FEWEST_SEEDS <= min(counts) < _AMPLE_SEEDS]
    if few:
        notes.append(_narrow_intervals_warning(min(few)))
    uneven = [method.name for method, counts in seeds.items() if len(set(counts)) > 1]
    if uneven:
        notes.append(f"Seeds are uneven over games for {listing(uneven)}; the IQM leans to the games that have more.")
    return notes


def _narrow_intervals_warning(seeds: int) -> str:
    return f"With as few as {counted(seeds, 'seed')} a game, bootstrap intervals tend to be too narrow."
