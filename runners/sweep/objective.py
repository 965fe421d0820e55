"""How a search scores a trial, and when it gives one up."""

import math
import statistics
from collections.abc import Sequence

from envs.scores import human_normalised, reference_scores
from envs.settings import InputError
from runners.sweep.readings import Evaluations

FEWEST_RIVALS = 3
GRACE = 1 / 3  # the share of its steps that every trial gets


class Objective:
    """Scores the runs of a trial, which play `games` in that order. A run with no evaluation yet is passed over."""

    def __init__(self, games: Sequence[str]) -> None:
        self._games, distinct = games, list(dict.fromkeys(games))
        unknown = [game for game in distinct if game not in reference_scores()]
        if unknown and len(unknown) < len(distinct):
            raise InputError(
                f"No human score is known for {unknown[0]}, so its scores cannot be averaged with those of the "
                "other games. Search on it apart."
            )
        self.mixes_scales = len(unknown) > 1
        where = distinct[0] if len(distinct) == 1 else f"{len(distinct)} games"
        self.description = f"the mean {'' if unknown else 'human-normalised '}final evaluation on {where}"

    def score(self, runs: Sequence[Evaluations]) -> float | None:
        """By the latest evaluations. None unless they are finite."""
        return self._mean([run[-1].score if run else None for run in runs])

    def is_weak(self, runs: Sequence[Evaluations], steps: int, rivals: Sequence[Sequence[Evaluations]]) -> bool:
        """The median rule: its best evaluations so far are below those of most finished trials at the same point.

        `steps` is its budget over all runs. Those may go one by one or side by side, so each has its own point.
        """
        if not GRACE * steps <= steps_scored(runs) < steps:
            return False
        points = [len(run) for run in runs]
        theirs = [best for rival in rivals if (best := self._best_until(rival, points)) is not None]
        ours = self._best_until(runs, points)
        return len(theirs) >= FEWEST_RIVALS and (ours is None or ours < statistics.median(theirs))

    def _best_until(self, runs: Sequence[Evaluations], points: Sequence[int]) -> float | None:
        return self._mean(
            [
                max((one.score for one in run[:point] if math.isfinite(one.score)), default=math.nan) if point else None
                for run, point in zip(runs, points, strict=True)
            ]
        )

    def _mean(self, scores: Sequence[float | None]) -> float | None:
        scaled = [
            score if (normalised := human_normalised(game, score)) is None else normalised
            for game, score in zip(self._games, scores, strict=True)
            if score is not None
        ]
        return statistics.fmean(scaled) if scaled and all(map(math.isfinite, scaled)) else None


def steps_scored(runs: Sequence[Evaluations]) -> int:
    return sum(run[-1].step for run in runs if run)
