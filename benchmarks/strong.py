"""The kept runs of strong.gin beside Dopamine's agents: `python -m benchmarks.strong` prints the docs' tables."""

import numpy as np

from benchmarks.curves import INDEX, ROOT, read
from benchmarks.suite import score_cells, table
from runners.config.suites import ATARI5_WEIGHTS
from runners.report.estimates import atari5
from runners.report.published_scores import MeanScores

DOPAMINE = ROOT / "benchmarks/dopamine_published.csv"  # of Google Dopamine (Apache-2.0): means of five runs
DOPAMINE_AGENTS = {"iqn": "IQN", "dqn_adam": "DQN with Adam"}
STEPS_IN_A_MILLION_FRAMES = 250_000
DEFAULT_STEPS = 2_500_000
CHOSEN_ON = ("name_this_game", "qbert", "breakout", "pong")


def strong_runs() -> list[dict[str, str]]:
    return [entry for entry in read(INDEX) if entry["config"] == "strong"]


def last_scores(column: str, seed: int = 0) -> MeanScores:
    """Returns that column of the index for each game, from the seed's runs of the default length."""
    entries = [entry for entry in strong_runs() if int(entry["seed"]) == seed and int(entry["step"]) == DEFAULT_STEPS]
    return MeanScores({entry["game"]: float(entry[column]) for entry in entries})


def dopamine_scores(agent: str, million_frames: int) -> MeanScores:
    rows = [row for row in read(DOPAMINE) if (row["agent"], int(row["million_frames"])) == (agent, million_frames)]
    return MeanScores({row["game"]: float(row["score"]) for row in rows})


def atari5_score(scores: MeanScores) -> str:
    if ATARI5_WEIGHTS.keys() - scores.by_game.keys():
        return ""
    return f"{atari5([np.array([score]) for score in scores.normalised(list(ATARI5_WEIGHTS))]).value:.0f}"


def by_game() -> str:
    columns = {"Evaluation": last_scores("last_evaluation"), "Training": last_scores("recent_score")}
    columns |= {name: dopamine_scores(agent, 10) for agent, name in DOPAMINE_AGENTS.items()}
    games = sorted(columns["Training"].by_game, key=lambda game: (game not in ATARI5_WEIGHTS, game in CHOSEN_ON, game))
    rows = [["**Atari-5 score**", *map(atari5_score, columns.values())]]
    for game in games:
        label = f"`{game}`" if game in CHOSEN_ON else f"`{game}`, unseen"
        rows.append([label, *score_cells(game, columns.values())])
    return table(["Seed 0, 10M frames", *columns], rows)


def by_seed() -> str:
    """Returns the table of three seeds. A game that a seed lacks counts in its Atari-5 score as on seed 0."""
    evaluations = [last_scores("last_evaluation", seed) for seed in range(3)]
    rows = [[f"`{game}`", *score_cells(game, evaluations)] for game in sorted(evaluations[1].by_game)]
    for label, column in (("Atari-5 score", "last_evaluation"), ("Atari-5 score in training", "recent_score")):
        filled = ({**last_scores(column).by_game, **last_scores(column, seed).by_game} for seed in range(3))
        rows.append([label, *(atari5_score(MeanScores(scores)) for scores in filled)])
    return table(["Evaluation at 10M frames", *(f"Seed {seed}" for seed in range(3))], rows)


if __name__ == "__main__":
    print(by_game(), by_seed(), sep="\n\n")
