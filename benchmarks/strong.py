"""The kept runs of strong.gin beside Dopamine's agents: `python -m benchmarks.strong` prints the docs' tables."""

import math

import numpy as np

from benchmarks import suite
from benchmarks.curves import INDEX, RESULTS, ROOT, read
from benchmarks.suite import raw, table
from runners.config.suites import ATARI5_WEIGHTS
from runners.report.estimates import atari5
from runners.report.published_scores import MeanScores

DOPAMINE = ROOT / "benchmarks/dopamine_published.csv"  # of Google Dopamine (Apache-2.0): means of five runs
DOPAMINE_AGENTS = {"iqn": "IQN", "dqn_adam": "DQN with Adam"}
STEPS_IN_A_MILLION_FRAMES = 250_000
DEFAULT_STEPS, SHORT_STEPS = 2_500_000, 400_000
CHOSEN_ON = ("name_this_game", "qbert", "breakout", "pong")


def recipe_runs() -> list[dict[str, str]]:
    """Without the trials of another discount, which would stand in for the runs of the same game and seed."""
    return [entry for entry in read(INDEX) if entry["config"] == "strong" and ".discount=" not in entry["flags"]]


def kept_runs(seed: int = 0, steps: int = DEFAULT_STEPS) -> list[dict[str, str]]:
    return [entry for entry in recipe_runs() if (int(entry["seed"]), int(entry["step"])) == (seed, steps)]


def last_scores(column: str, seed: int = 0, steps: int = DEFAULT_STEPS) -> MeanScores:
    return MeanScores({entry["game"]: float(entry[column]) for entry in kept_runs(seed, steps)})


def our_scores(million_frames: int, column: str) -> MeanScores:
    """Of seed 0: the last figure in `column` within that million frames, for the games that have one."""
    scores = {}
    for entry in kept_runs():
        for row in read(RESULTS / f"{entry['name']}.csv"):
            if row[column] and math.ceil(int(row["step"]) / STEPS_IN_A_MILLION_FRAMES) == million_frames:
                scores[entry["game"]] = float(row[column])
    return MeanScores(scores)


def dopamine_scores(agent: str, million_frames: int) -> MeanScores:
    rows = [row for row in read(DOPAMINE) if (row["agent"], int(row["million_frames"])) == (agent, million_frames)]
    return MeanScores({row["game"]: float(row["score"]) for row in rows})


def atari5_score(scores: MeanScores) -> str:
    if ATARI5_WEIGHTS.keys() - scores.by_game.keys():
        return ""
    return f"{atari5([np.array([score]) for score in scores.normalised(list(ATARI5_WEIGHTS))]).value:.0f}"


def by_game() -> str:
    columns = {f"{frames}M": our_scores(frames, "mean_score") for frames in (2, 4, 6, 8, 10)}
    columns["Training"] = our_scores(10, "recent_score")
    columns |= {name: dopamine_scores(agent, 10) for agent, name in DOPAMINE_AGENTS.items()}
    games = sorted(columns["Training"].by_game, key=lambda game: (game not in ATARI5_WEIGHTS, game in CHOSEN_ON, game))
    rows = [[f"`{game}`{', unseen' * (game not in CHOSEN_ON)}", *raw(game, columns.values())] for game in games]
    rows.insert(0, ["**Atari-5 score**", *map(atari5_score, columns.values())])
    return table(["Seed 0", *columns], rows)


def by_seed() -> str:
    kinds = {"evaluation": "last_evaluation", "training": "recent_score"}
    rows = [
        [f"`{game}`, {kind}", *raw(game, [last_scores(column, seed) for seed in range(3)])]
        for game in sorted(entry["game"] for entry in kept_runs(seed=1))
        for kind, column in kinds.items()
    ]
    for kind, column in kinds.items():
        filled = ({**last_scores(column).by_game, **last_scores(column, seed).by_game} for seed in range(3))
        rows.append([f"Atari-5 score, {kind}", *(atari5_score(MeanScores(scores)) for scores in filled)])
    return table(["At 10M frames", *(f"Seed {seed}" for seed in range(3))], rows)


def beside_fast() -> str:
    fast, short = suite.our_scores(), last_scores("last_evaluation", steps=SHORT_STEPS)
    games = sorted(short.by_game)
    unseen = [game for game in games if game not in (*CHOSEN_ON, *suite.CHOSEN_ON)]
    rows = []
    for label, some in (("All", games), ("The unseen", unseen)):
        iqms = (f"{scores.statistic('iqm', some):.2f}" for scores in (fast, short))
        leads = sum(short.by_game[game] > fast.by_game[game] for game in some)
        rows.append([f"{label} {len(some)}", *iqms, str(leads)])
    return table(["Games", "IQM of `fast`", "IQM of `strong`, cut short", "Games where `strong` leads"], rows)


if __name__ == "__main__":
    print(by_game(), by_seed(), beside_fast(), sep="\n\n")
