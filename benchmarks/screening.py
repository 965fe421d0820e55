"""Candidate changes to strong.gin, in a fractional factorial design: every run informs every factor.

python -m benchmarks.screening run        # the runs that the table lacks, on one core; start one for each core
python -m benchmarks.screening effects    # each factor's effect, with its standard error
"""

import argparse
import contextlib
import json
import math
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from benchmarks.curves import RESULTS, ROOT, read, write
from benchmarks.suite import table
from envs.scores import human_normalised

TABLE = RESULTS / "screening.csv"
GAMES = ("qbert", "ms_pacman", "name_this_game", "phoenix", "pong")
NUM_ENVS, EXPLORER_SHARE = 32, 0.25
_FEWEST_GAMES = 10

# Each factor has a column of the 16-row Hadamard matrix, named by four bits, and the bindings that turn it on.
# The first eight columns have an odd number of bits, so no interaction between two of them is taken for a third. Each
# of the last three shares its column with four such interactions, chosen to be the least likely.
FACTORS: dict[str, tuple[int, dict[str, Any]]] = {
    "deep_torso": (0b0001, {"Network.torso": "deep"}),
    "twice_the_updates": (0b0010, {"Replay.steps_per_update": 32}),
    "fading_shifts": (0b0100, {"Augmentation.shift_share": [("10%", 1.0), ("40%", 0.0)]}),
    "colour": (0b0111, {"Atari.colour": True, "Atari.history": 3, "Replay.capacity": 250_000}),
    "frame_differences": (0b1000, {"Network.frame_differences": True, "Network.center_inputs": False}),
    "root_rewards": (0b1011, {"Atari.clip_rewards": False, "Atari.root_rewards": True}),
    "pooled_branch": (0b1101, {"Network.pooled_filters": 32}),
    "slow_target_low_rate": (
        0b1110,
        {"QLearning.soft_target_rate": 0.015, "Optimizer.learning_rate": [(0, 4e-4), ("100%", 4e-5)]},
    ),
    "idle_cut": (0b0110, {"Experiment.max_idle_steps": 1000}),
    "explorers": (0b1010, {"Exploration.explorer_share": EXPLORER_SHARE}),
    "longer_returns": (0b1111, {"Replay.n_step": 8}),
}
# Thousands of steps that each variant takes in about 20 minutes of one Zen 5 core. They hold on any CPU, so that
# runs from different machines can be compared.
THOUSANDS_OF_STEPS = (1400, 520, 740, 370, 910, 770, 690, 330, 1110, 570, 550, 420, 1050, 590, 840, 290)

_COMMON = {
    "Atari.sticky_probability": 0.25,
    "Atari.num_envs": NUM_ENVS,
    # Only training games count, so nothing is spent on evaluations or on saving along the way.
    "Experiment.eval_period_steps": 10**9,
    "Experiment.eval_episodes": 1,
    "Experiment.checkpoint_period_steps": 10**9,
    "Experiment.drop_replay_when_finished": True,
}


def factors_of(variant: int) -> list[str]:
    """Those that are on. Variant 0 has none, and each factor is on in half of the 16."""
    return [name for name, (column, _) in FACTORS.items() if (variant & column).bit_count() % 2]


def bindings_of(game: str, variant: int) -> dict[str, Any]:
    bindings = _COMMON | {
        "Atari.game": game,
        "Experiment.seed": 1000 + 100 * GAMES.index(game) + variant,
        "Experiment.steps": 1000 * THOUSANDS_OF_STEPS[variant],
    }
    for name in factors_of(variant):
        bindings |= FACTORS[name][1]
    return bindings


def late_scores(episodes: Sequence[dict[str, str]], steps: int, has_explorers: bool) -> list[float]:
    """Of the games that ended in a run's last fifth, or of its last ten if those are fewer. Explorers do not count."""
    counted_envs = NUM_ENVS - int(NUM_ENVS * EXPLORER_SHARE) if has_explorers else NUM_ENVS
    games = [row for row in episodes if int(row["env_index"]) < counted_envs]
    late_games = sum(int(row["step"]) > 0.8 * steps for row in games)
    return [float(row["score"]) for row in games[-max(late_games, _FEWEST_GAMES) :]]


def keep(game: str, variant: int, run: Path) -> None:
    """Adds a finished run to the table."""
    record, factors = json.loads((run / "run.json").read_text()), factors_of(variant)
    scores = late_scores(read(run / "episodes.csv"), record["step"], "explorers" in factors)
    row = {
        "game": game,
        "variant": variant,
        "seed": record["seed"],
        "steps": record["step"],
        "score": f"{np.mean(scores):.5g}",
        "episodes": len(scores),
        "cpu_minutes": f"{record['cpu_seconds'] / 60:.1f}",
        "cpu": record["hardware"]["cpu"],
        "commit": record["code"]["commit"],
        "factors": " ".join(factors),
    }
    with filelock.FileLock(run.with_name("table.lock")):
        rows = sorted([*read(TABLE), row], key=lambda row: (GAMES.index(row["game"]), int(row["variant"])))
        write(TABLE, rows, list(row))


def missing_runs() -> Iterator[tuple[str, int]]:
    """Game by game, since a game's 16 runs are a whole design. The table is read anew for each."""
    for game in GAMES:
        for variant in range(len(THOUSANDS_OF_STEPS)):
            if not any((row["game"], int(row["variant"])) == (game, variant) for row in read(TABLE)):
                yield game, variant


def run_missing(folder: Path, most_runs: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for game, variant in missing_runs():
        run = folder.resolve() / f"{game}-{variant}"
        # Another core may have this run.
        with contextlib.suppress(filelock.Timeout), filelock.FileLock(run.with_suffix(".lock"), blocking=False):
            flags = [f"--gin_param={name} = {value!r}" for name, value in bindings_of(game, variant).items()]
            command = [sys.executable, "-m", "runners.train", "--gin_file=strong", "--threads=1", f"--run_dir={run}"]
            subprocess.run([*command, *flags], cwd=ROOT, check=True)
            keep(game, variant, run)
            shutil.rmtree(run / "checkpoints")
            most_runs -= 1
        if not most_runs:
            return


def effects(rows: Sequence[dict[str, str]]) -> list[tuple[float, float]] | None:
    """For each factor, its least-squares effect on log(1 + human-normalised percent), and the standard error of that.

    Each game has a level of its own. None while the runs are too few to tell the factors apart and leave an error.
    """
    games = sorted({row["game"] for row in rows})
    design = np.array(
        [
            [name in factors_of(int(row["variant"])) for name in FACTORS] + [row["game"] == game for game in games]
            for row in rows
        ],
        float,
    )
    unknowns = len(FACTORS) + len(games)
    if len(rows) <= unknowns or np.linalg.matrix_rank(design) < unknowns:
        return None
    percents = [100 * (human_normalised(row["game"], float(row["score"])) or 0) for row in rows]
    fit, squared_error, *_ = np.linalg.lstsq(design, np.log1p(np.maximum(percents, 0)))
    variances = squared_error[0] / (len(rows) - unknowns) * np.diag(np.linalg.inv(design.T @ design))
    return [(float(fit[index]), math.sqrt(variances[index])) for index in range(len(FACTORS))]


def effects_table(rows: Sequence[dict[str, str]]) -> str:
    groups = {"All games": rows} | {game: [row for row in rows if row["game"] == game] for game in GAMES}
    cells = [[name] for name in FACTORS]
    for group in groups.values():
        found = effects(group)
        for index, line in enumerate(cells):
            line.append("{:+.2f} ± {:.2f}".format(*found[index]) if found else "")
    return table(["Factor", *(f"{name}, {len(group)} runs" for name, group in groups.items())], cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=("run", "effects"))
    parser.add_argument("--folder", type=Path, default=Path("runs/screening"))
    parser.add_argument("--most_runs", type=int, default=len(GAMES) * len(THOUSANDS_OF_STEPS))
    arguments = parser.parse_args()
    if arguments.command == "run":
        run_missing(arguments.folder, arguments.most_runs)
    else:
        print(effects_table(read(TABLE)))


if __name__ == "__main__":
    main()
