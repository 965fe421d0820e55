"""Sets a suite's scores beside published ones, over the same games and by the same statistics.

atari100k_published.csv holds other people's mean scores. SOURCES credits each of its columns.
"""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from envs.scores import human_normalised
from runners.report.estimates import aggregates


class Source(NamedTuple):
    label: str
    credit: str
    iqm_over_runs: float | None = None  # as published, on the whole suite
    sticky_probability: float = 0.0


_REPEATED = "100 runs a game, by Agarwal et al. 2021"
_TABULATED = "as later papers tabulate it"
SOURCES = {
    "atari100k": {
        "der_2019": Source("Data-efficient Rainbow, 2019", f"van Hasselt et al. 2019, {_TABULATED}"),
        "der": Source("Data-efficient Rainbow", _REPEATED, 0.183),
        "drq_eps": Source("DrQ(ε)", _REPEATED, 0.280),
        "spr": Source("SPR", _REPEATED, 0.337),
        "sr_spr": Source("SR-SPR", f"D'Oro et al. 2023, {_TABULATED}"),
        "efficientzero": Source("EfficientZero", f"Ye et al. 2021, {_TABULATED}"),
        "bbf_rr2": Source("BBF, 2 updates a step", "the released runs of Schwarzer et al. 2023", 0.94),
        "bbf_rr2_sticky": Source(
            "BBF, 2 updates a step, sticky", "the released runs of Schwarzer et al. 2023", None, 0.25
        ),
        "bbf_rr8": Source("BBF, 8 updates a step", f"Schwarzer et al. 2023, {_TABULATED}"),
    }
}
# How the model-free agents among them were evaluated, beyond the rules of the suite.
EVALUATION = {
    "Experiment.eval_episodes": "100",
    "Exploration.eval_epsilon": "0.001",
    "Atari.actions": "'minimal'",
    "Atari.observation": "'screen'",
    "Atari.fire": "False",
    "Atari.random_start_steps": "0",
}


@dataclass(frozen=True)
class MeanScores:
    """Each game's mean score. Papers give no more than that, so statistics of these compare like with like."""

    by_game: Mapping[str, float]

    def normalised(self, games: Sequence[str]) -> list[float]:
        return [human_normalised(game, self.by_game[game]) or 0.0 for game in games]

    def statistic(self, name: str, games: Sequence[str]) -> float | None:
        return aggregates([np.array([score]) for score in self.normalised(games)])[name].value if games else None


@cache
def published_scores(suite: str) -> dict[Source, MeanScores]:
    if suite not in SOURCES:
        return {}
    with Path(__file__).with_name(f"{suite}_published.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return {
        source: MeanScores({row["game"]: float(row[column]) for row in rows})
        for column, source in SOURCES[suite].items()
    }
