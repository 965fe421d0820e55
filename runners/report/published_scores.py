"""Holds the scores that other people have published on a suite.

atari100k_published.csv has their mean score on each game, and this module credits each of its columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from envs.scores import human_normalised
from runners.report.estimates import aggregates


class PublishedAgent(NamedTuple):
    label: str
    credit: str
    iqm_over_runs: float | None = None  # as published, on the whole suite
    sticky_probability: float = 0.0


_REPEATED = "100 runs a game, by Agarwal et al. 2021"
_TABULATED = "as later papers tabulate it"
_AGENTS = {
    "atari100k": {
        "der_2019": PublishedAgent("Data-efficient Rainbow, 2019", f"van Hasselt et al. 2019, {_TABULATED}"),
        "der": PublishedAgent("Data-efficient Rainbow", _REPEATED, 0.183),
        "drq_eps": PublishedAgent("DrQ(ε)", _REPEATED, 0.280),
        "spr": PublishedAgent("SPR", _REPEATED, 0.337),
        "sr_spr": PublishedAgent("SR-SPR", f"D'Oro et al. 2023, {_TABULATED}"),
        "efficientzero": PublishedAgent("EfficientZero", f"Ye et al. 2021, {_TABULATED}"),
        "bbf_rr2": PublishedAgent("BBF, 2 updates a step", "the released runs of Schwarzer et al. 2023", 0.94),
        "bbf_rr2_sticky": PublishedAgent(
            "BBF, 2 updates a step, sticky", "the released runs of Schwarzer et al. 2023", sticky_probability=0.25
        ),
        "bbf_rr8": PublishedAgent("BBF, 8 updates a step", f"Schwarzer et al. 2023, {_TABULATED}"),
    }
}
# How the model-free agents among them were evaluated, beyond the rules of the suite.
PUBLISHED_EVALUATION = {
    "Experiment.eval_episodes": "100",
    "Exploration.eval_epsilon": "0.001",
    "Atari.actions": "'minimal'",
    "Atari.observation": "'screen'",
    "Atari.fire": "False",
    "Atari.random_start_steps": "0",
}


@dataclass(frozen=True)
class MeanScores:
    """One method's mean score on each game. Papers give only these, so ours are compared in the same form."""

    by_game: Mapping[str, float]

    def normalised(self, games: Sequence[str]) -> list[float]:
        """Returns the human-normalised mean on each of the games."""
        return [human_normalised(game, self.by_game[game]) or 0.0 for game in games]

    def statistic(self, name: str, games: Sequence[str]) -> float | None:
        """Returns an aggregate such as "iqm" of the human-normalised means, or None if there are no games."""
        if not games:
            return None
        return aggregates([np.array([score]) for score in self.normalised(games)])[name].value


@cache
def published_scores(suite: str) -> dict[PublishedAgent, MeanScores]:
    """Returns the published scores on a suite, which are none for most suites."""
    if suite not in _AGENTS:
        return {}
    table = pd.read_csv(Path(__file__).with_name(f"{suite}_published.csv"), index_col="game").astype(float)
    return {agent: MeanScores(table[column].to_dict()) for column, agent in _AGENTS[suite].items()}
