"""Compares methods that share a protocol, over games that all of them played."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from envs.scores import human_normalised, reference_scores
from runners.report.estimates import FEWEST_SEEDS, Estimate, aggregates, probability_of_improvement, profile
from runners.report.logs import Floats
from runners.report.options import Options
from runners.report.pooling import Method, Protocol, grouped
from runners.report.text import count, listing

_MOST_METHODS_FOR_ALL_PAIRS = 6
_AMPLE_SEEDS = 10
_NARROW = "With as few as {} a game, bootstrap intervals tend to be too narrow."
_Scores = dict[Method, dict[str, Floats]]


@dataclass(frozen=True)
class Comparison:
    protocol: Protocol
    games: list[str]
    normalised_games: list[str]
    seeds: dict[Method, list[int]]  # how many on each game; the methods are in order of rank
    aggregates: dict[Method, dict[str, Estimate]]  # empty where no game has a human score, like the profiles
    thresholds: Floats
    profiles: dict[Method, list[Estimate]]
    improvements: dict[tuple[Method, Method], Estimate]
    notes: list[str]

    @property
    def seed_warnings(self) -> list[str]:
        """Short, for a figure that travels alone."""
        fewest = min(map(min, self.seeds.values()))
        if fewest < FEWEST_SEEDS:
            return [f"Too few seeds: as few as {fewest} a game. A ranking may be luck. Intervals need {FEWEST_SEEDS}."]
        return [_NARROW.format(count(fewest, "seed"))] if fewest < _AMPLE_SEEDS else []


def compare(methods: Sequence[Method], options: Options) -> list[Comparison]:
    """The comparisons, largest first within each protocol."""
    comparisons = []
    for protocol, rivals in grouped(methods, lambda method: method.protocol).items():
        scores = {
            method: {game: np.array(values) for game, runs in method.games.items() if (values := options.scores(runs))}
            for method in rivals
        }
        scores = {method: games for method, games in scores.items() if games}
        found = [_compare(protocol, {m: scores[m] for m in members}, games) for members, games in _game_sets(scores)]
        useful = [comparison for comparison in found if comparison.aggregates or comparison.improvements]
        comparisons += sorted(useful, key=lambda comparison: -len(comparison.games) * len(comparison.seeds))
    return comparisons


def normalised(game: str, scores: Sequence[float] | Floats) -> Floats:
    return np.array([human_normalised(game, score) for score in scores], dtype=float)


def _game_sets(scores: _Scores) -> Iterator[tuple[list[Method], list[str]]]:
    """Every method on the games they all share; then those that played more, on all of theirs."""
    by_games = grouped(scores, lambda method: frozenset(scores[method]))
    shared = frozenset.intersection(*by_games) if by_games else frozenset()
    if shared:
        yield list(scores), sorted(shared)
    yield from ((members, sorted(games)) for games, members in by_games.items() if games != shared)


def _compare(protocol: Protocol, scores: _Scores, games: list[str]) -> Comparison:
    known = [game for game in games if game in reference_scores()]
    scaled = {method: [normalised(game, scores[method][game]) for game in known] for method in scores if known}
    summary = {method: aggregates(values) for method, values in scaled.items()}
    raw = {method: [scores[method][game] for game in games] for method in scores}
    ranked = sorted(scores, key=lambda m: -(summary[m]["iqm"].value if known else np.concatenate(raw[m]).mean()))
    # All pairs of a large grid would be unreadable, and quadratic.
    few = len(ranked) <= _MOST_METHODS_FOR_ALL_PAIRS
    pairs = list(combinations(ranked, 2)) if few else [(ranked[0], other) for other in ranked[1:]]
    seeds = {method: [len(values) for values in raw[method]] for method in ranked}
    thresholds = _thresholds(np.concatenate([[0.0, 1.0], *(game for values in scaled.values() for game in values)]))
    notes = _seed_notes(seeds)
    if unknown := [game for game in games if game not in known]:
        notes.append(f"No human score is known for {listing(unknown)}, so no normalised figure includes it.")
    if not few:
        notes.append(f"With {len(ranked)} methods, only the leader is compared with each of the others.")
    return Comparison(
        protocol=protocol,
        games=games,
        normalised_games=known,
        seeds=seeds,
        aggregates={method: summary[method] for method in ranked if known},
        thresholds=thresholds,
        profiles={method: profile(scaled[method], thresholds) for method in ranked if known},
        improvements={(first, second): probability_of_improvement(raw[first], raw[second]) for first, second in pairs},
        notes=notes,
    )


def _thresholds(scores: Floats) -> Floats:
    # A few games reach hundreds of times the human score, and would squeeze the rest into the axis.
    return np.linspace(max(np.floor(scores.min() * 4) / 4, -1), min(np.ceil(scores.max() * 4) / 4, 8), 81)


def _seed_notes(seeds: dict[Method, list[int]]) -> list[str]:
    notes = []
    if too_few := [method.name for method, counts in seeds.items() if min(counts) < FEWEST_SEEDS]:
        notes.append(f"Too few seeds for an interval, which needs {FEWEST_SEEDS} on every game: {listing(too_few)}.")
    fewest = min((min(counts) for counts in seeds.values() if min(counts) >= FEWEST_SEEDS), default=_AMPLE_SEEDS)
    if fewest < _AMPLE_SEEDS:
        notes.append(_NARROW.format(count(fewest, "seed")))
    if uneven := [method.name for method, counts in seeds.items() if len(set(counts)) > 1]:
        notes.append(f"Seeds are uneven over games for {listing(uneven)}; the IQM leans to the games that have more.")
    return notes
