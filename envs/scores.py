"""Random and human scores for the 57 standard Atari games.

The figures in reference_scores.csv (no-op starts, a cap of 108,000 frames) are those tabulated in DeepMind's dqn_zoo.
"""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Reference(NamedTuple):
    """The scores of random play and of a human tester in one game."""

    random: float
    human: float


@cache
def reference_scores() -> dict[str, Reference]:
    """Returns the reference scores by ROM name, such as ms_pacman."""
    with Path(__file__).with_name("reference_scores.csv").open(encoding="utf-8", newline="") as file:
        return {row["game"]: Reference(float(row["random"]), float(row["human"])) for row in csv.DictReader(file)}


def human_normalised(game: str, score: float) -> float | None:
    """Returns the score on a scale where 0 is random play and 1 is the human tester, or None without a reference."""
    reference = reference_scores().get(game)
    if reference is None:
        return None
    return (score - reference.random) / (reference.human - reference.random)
