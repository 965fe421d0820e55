"""Aggregate scores with 95% intervals, after Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".

Scores come as one [seed] array for each game. SciPy resamples each array on its own, which is the stratified bootstrap.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from runners.config.suites import ATARI5_WEIGHTS

Floats = NDArray[np.float64]

FEWEST_SEEDS = 3  # two seeds have only three distinct resamples
AGGREGATES = {"iqm": "IQM", "median": "Median", "mean": "Mean", "optimality_gap": "Optimality gap"}
AGGREGATE_RESAMPLES = 10_000
RESAMPLES = 2_000


class Estimate(NamedTuple):
    """A value and its 95% interval. The interval is NaN where there are too few seeds for one."""

    value: float
    low: float
    high: float

    def as_columns(self, name: str) -> dict[str, float]:
        """Returns the three numbers as columns of a table, with the value under `name`."""
        return {name: self.value, "ci_low": self.low, "ci_high": self.high}


def aggregates(games: Sequence[Floats]) -> dict[str, Estimate]:
    """Returns each of the AGGREGATES of human-normalised scores."""

    def statistic(*samples: Floats) -> Floats:
        game_means = np.stack([seeds.mean(axis=-1) for seeds in samples])
        return np.stack(
            [
                stats.trim_mean(np.concatenate(samples, axis=-1), 0.25, axis=-1),
                np.median(game_means, axis=0),
                game_means.mean(axis=0),
                1 - np.mean([np.minimum(seeds, 1).mean(axis=-1) for seeds in samples], axis=0),
            ]
        )

    return dict(zip(AGGREGATES, _bootstrap(games, statistic, AGGREGATE_RESAMPLES), strict=True))


def atari5(games: Sequence[Floats]) -> Estimate:
    """Returns the Atari-5 score in percent. `games` holds human-normalised scores, in the order of ATARI5_WEIGHTS."""

    def statistic(*samples: Floats) -> Floats:
        logs = [np.log10(1 + np.maximum(0, 100 * seeds.mean(axis=-1))) for seeds in samples]
        return 10 ** np.tensordot([list(ATARI5_WEIGHTS.values())], logs, axes=1) - 1

    return _bootstrap(games, statistic, AGGREGATE_RESAMPLES)[0]


def profile(games: Sequence[Floats], thresholds: Floats) -> list[Estimate]:
    """Returns the fraction of runs that score above each threshold, with every game weighted equally."""

    def statistic(*samples: Floats) -> Floats:
        above = sum(np.less.outer(thresholds, seeds).mean(axis=-1) for seeds in samples)
        return np.asarray(above / len(samples))

    return _bootstrap(games, statistic, RESAMPLES)


def probability_of_improvement(first: Sequence[Floats], second: Sequence[Floats]) -> Estimate:
    """Returns the chance that a run of `first` beats a run of `second` on a game drawn at random. A tie counts half."""

    def statistic(*samples: Floats) -> Floats:
        pairs = zip(samples[: len(first)], samples[len(first) :], strict=True)
        return np.mean([_share_of_wins(ours, theirs) for ours, theirs in pairs], axis=0)[np.newaxis]

    return _bootstrap([*first, *second], statistic, RESAMPLES)[0]


def margin_of_mean(standard_deviation: Floats, seeds: NDArray[np.int64]) -> Floats:
    """Returns half the width of the 95% Student's t interval of each mean, or NaN where it has too few seeds."""
    usable_seeds = np.where(seeds >= FEWEST_SEEDS, seeds, np.nan)
    return stats.t.ppf(0.975, usable_seeds - 1) * standard_deviation / np.sqrt(usable_seeds)


def _share_of_wins(ours: Floats, theirs: Floats) -> Floats:
    """Returns the share of pairs of seeds in which ours is higher. The seeds are on the last axis."""
    # This is the Mann-Whitney U, from ranks. Comparing every pair would be quadratic in the seeds.
    size = ours.shape[-1]
    ranks = stats.rankdata(np.concatenate([ours, theirs], axis=-1), axis=-1)
    return np.asarray((ranks[..., :size].sum(axis=-1) - size * (size + 1) / 2) / (size * theirs.shape[-1]))


def _bootstrap(samples: Sequence[Floats], statistic: Callable[..., Floats], resamples: int) -> list[Estimate]:
    """Returns an estimate for each result of `statistic`.

    `statistic` takes one [..., seed] array for each sample, and returns a [result, ...] array.
    """
    values = statistic(*samples)
    low = high = np.full_like(values, np.nan)
    if min(map(len, samples)) >= FEWEST_SEEDS:
        low, high = stats.bootstrap(
            samples,
            lambda *resampled, axis: statistic(*resampled),
            vectorized=True,
            n_resamples=resamples,
            batch=RESAMPLES,
            method="percentile",
            rng=np.random.default_rng(0),  # the same runs always give the same report
        ).confidence_interval
    return [Estimate(*map(float, row)) for row in zip(values, low, high, strict=True)]
