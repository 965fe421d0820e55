"""How a search scores a trial: at its end, and along the way for the pruner."""

import math
import statistics
from collections.abc import Sequence

from envs.scores import human_normalised, reference_scores
from envs.settings import InputError
from runners.sweep.run_files import EvalScore


class Objective:
    """Scores a trial from the evaluations of its runs, which play `games` in that order."""

    def __init__(self, games: Sequence[str]) -> None:
        self._games = games
        distinct = list(dict.fromkeys(games))
        unknown = [game for game in distinct if game not in reference_scores()]
        if unknown and len(unknown) < len(distinct):
            raise InputError(
                f"No human score is known for {unknown[0]}, so its scores cannot be averaged with those of the "
                "other games. Search on it apart."
            )
        self.mixes_scales = len(unknown) > 1
        what = "final evaluation" if unknown else "human-normalised final evaluation"
        where = distinct[0] if len(distinct) == 1 else f"{len(distinct)} games"
        self.description = f"the mean {what} on {where}"

    def score(self, runs: Sequence[Sequence[EvalScore]]) -> float | None:
        """Returns the mean of the latest evaluations of the runs that have one, or None unless all are finite."""
        scores = [_scaled(game, run[-1].score) for game, run in zip(self._games, runs, strict=True) if run]
        if not scores or not all(map(math.isfinite, scores)):
            return None
        return statistics.fmean(scores)

    def learning_curve(
        self, runs: Sequence[Sequence[EvalScore]], finished: Sequence[bool], runs_at_once: int
    ) -> list[EvalScore]:
        """Returns a trial's curve for the pruner: steps summed over its runs, and the mean of their best evaluations.

        Each point must cover the same evaluations in every trial, whichever run happened to be faster. So the runs
        count in groups of `runs_at_once`. A point is added when every run of a group has one more evaluation, and the
        next group counts once this one has finished. A score is NaN while some run has had no finite evaluation.
        """
        curve: list[EvalScore] = []
        earlier_bests: list[float] = []
        earlier_steps = 0
        for start in range(0, len(runs), runs_at_once):
            group = slice(start, start + runs_at_once)
            bests = [math.nan] * len(runs[group])
            for evaluations in zip(*runs[group], strict=False):
                for index, (game, evaluation) in enumerate(zip(self._games[group], evaluations, strict=True)):
                    score = _scaled(game, evaluation.score)
                    if math.isfinite(score) and (math.isnan(bests[index]) or score > bests[index]):
                        bests[index] = score
                steps = earlier_steps + sum(evaluation.step for evaluation in evaluations)
                curve.append(EvalScore(steps, statistics.fmean(earlier_bests + bests)))
            if not all(finished[group]):
                break
            earlier_bests += bests
            earlier_steps += steps_scored(runs[group])
        return curve


def steps_scored(runs: Sequence[Sequence[EvalScore]]) -> int:
    """Returns the steps up to the latest evaluation of each run, summed."""
    return sum(run[-1].step for run in runs if run)


def _scaled(game: str, score: float) -> float:
    """Returns the score human-normalised if the game has a human score, and otherwise as it is."""
    normalised = human_normalised(game, score)
    return score if normalised is None else normalised
