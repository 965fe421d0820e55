"""The benchmark suites: which games, for how long, under which rules, and how the result is scored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from envs.scores import reference_scores

# "training_mean" is Gym's Atari40M rule. The others aggregate human-normalised final scores.
Scoring = Literal["training_mean", "median", "iqm", "atari5"]


@dataclass(frozen=True)
class Suite:
    games: tuple[str, ...]  # ROM names, in task order
    steps: int  # the budget of one trial
    protocol: Mapping[str, float | int]  # gin bindings
    trials: int  # seeds for each game
    scoring: Scoring
    score_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # floor and ceiling, by game


_NO_STICKY_ACTIONS = {"Atari.sticky_probability": 0.0, "Atari.max_episode_frames": 108_000, "Atari.frame_skip": 4}

# From the benchmark of that name in OpenAI's Gym, which removed it in 2018.
_ATARI40M_RANGES = {
    "beam_rider": (363.9, 60_000.0),
    "breakout": (1.7, 800.0),
    "enduro": (0.0, 5_000.0),
    "pong": (-20.7, 21.0),
    "qbert": (163.9, 40_000.0),
    "seaquest": (68.4, 100_000.0),
    "space_invaders": (148.0, 30_000.0),
}

# Of the regression by which Aitchison et al. 2022 estimate the median of all 57 games.
ATARI5_WEIGHTS = {
    "battle_zone": 0.3820,
    "double_dunk": 0.0679,
    "name_this_game": 0.3108,
    "phoenix": 0.1241,
    "qbert": 0.0805,
}

_ATARI100K_GAMES = (
    "alien", "amidar", "assault", "asterix", "bank_heist", "battle_zone", "boxing", "breakout", "chopper_command",
    "crazy_climber", "demon_attack", "freeway", "frostbite", "gopher", "hero", "jamesbond", "kangaroo", "krull",
    "kung_fu_master", "ms_pacman", "pong", "private_eye", "qbert", "road_runner", "seaquest", "up_n_down",
)  # fmt: skip

SUITES = {
    "atari40m": Suite(
        tuple(_ATARI40M_RANGES),
        steps=10_000_000,
        protocol=_NO_STICKY_ACTIONS,
        trials=2,
        scoring="training_mean",
        score_ranges=_ATARI40M_RANGES,
    ),
    "atari5": Suite(tuple(ATARI5_WEIGHTS), steps=50_000_000, protocol=_NO_STICKY_ACTIONS, trials=3, scoring="atari5"),
    "atari100k": Suite(_ATARI100K_GAMES, steps=100_000, protocol=_NO_STICKY_ACTIONS, trials=5, scoring="iqm"),
    "atari57": Suite(
        tuple(reference_scores()), steps=50_000_000, protocol=_NO_STICKY_ACTIONS, trials=3, scoring="median"
    ),
}
