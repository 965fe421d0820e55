"""Trains healthy runs and runs that are broken on purpose, and shows what the diagnosis says of each.

    python -m benchmarks.diagnosis run runs/diagnosis      # about half an hour of one core; needs the box2d extra
    python -m benchmarks.diagnosis table runs/diagnosis    # writes results/diagnosis.csv, and the docs' pictures

A healthy run counts as a false alarm if it has a finding at any of its evaluations, and not only at its end.
"""

import argparse
import csv
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from runners.diagnosis import RunLogs, findings_in
from runners.storage.record import read_record

RESULTS = Path(__file__).with_name("results") / "diagnosis.csv"
IMAGES = Path(__file__).parents[1] / "docs/images/findings"
RATE, GAME, STEPS = "Optimizer.learning_rate", "Gym.game", "Experiment.steps"
NO_NORM = {"Network.normalization": None}
NO_TARGET_DELAY = NO_NORM | {"Experiment.agent": "dqn", "QLearning.target_period_steps": 1, "Replay.n_step": 1}
HELD_ACTIONS = {"Exploration.max_hold_steps": 50, "Exploration.epsilon": [("40%", 1.0), ("55%", 0.02)]}

COSTLY_HOLES = {
    GAME: "FrozenLake8x8-v1",
    "Gym.kwargs": {"is_slippery": False, "reward_schedule": (1, -1, 0)},
    STEPS: 30_000,
}


class Case(NamedTuple):
    name: str
    expected: str  # a finding's name, "healthy", or "cured" for a broken run that has taken the advice
    config: str
    bindings: dict[str, Any]


BROKEN = [
    Case("cartpole-rate-1", "dormant_units", "cartpole_ddqn", NO_NORM | {RATE: 1.0}),
    Case("acrobot-rate-0.3", "dormant_units", "cartpole_ddqn", NO_NORM | {RATE: 0.3, GAME: "Acrobot-v1"}),
    Case("pendulum-rate-0.1", "dormant_units", "pendulum_ddpg", {RATE: 0.1}),
    Case("cartpole-no-target-delay", "overestimation", "cartpole_ddqn", NO_TARGET_DELAY),
    Case(
        "lander-no-target-delay",
        "overestimation",
        "cartpole_ddqn",
        NO_TARGET_DELAY | {GAME: "LunarLander-v3", "QLearning.discount": 1.0},
    ),
    Case("cartpole-pg-rate-1", "one_action", "cartpole_ppo", {RATE: 1.0, "Experiment.agent": "pg", STEPS: 40_000}),
    Case("acrobot-pg-rate-1", "one_action", "cartpole_ppo", {RATE: 1.0, "Experiment.agent": "pg", GAME: "Acrobot-v1"}),
    Case("cartpole-ppo-late-jump", "collapse", "cartpole_ppo", {RATE: [("55%", 2e-3), ("56%", 0.5)]}),
    Case("pendulum-late-jump", "collapse", "pendulum_ddpg", {RATE: [("60%", 2e-3), ("61%", 0.5)]}),
    Case("mountain-car-no-held-actions", "no_reward", "cartpole_ddqn", {GAME: "MountainCar-v0", STEPS: 80_000}),
    Case(
        "lake-no-exploration",
        "no_reward",
        "cartpole_ddqn",
        {GAME: "FrozenLake8x8-v1", "Exploration.epsilon": 0.0, "Replay.warmup_steps": 200, STEPS: 20_000},
    ),
    Case("cartpole-rate-0", "no_progress", "cartpole_ppo", {RATE: 1e-9}),
    Case("pendulum-discount-0", "no_progress", "pendulum_ddpg", {"QLearning.discount": 0.0}),
    Case("recall-without-recurrence", "no_progress", "cartpole_ppo", {GAME: "qcade/Recall-v0", STEPS: 30_000}),
    Case("lake-holes-cost", "stalling", "cartpole_ddqn", COSTLY_HOLES),
    Case(
        "double-dunk-untrained",
        "stalling",
        "fast",
        {
            "Atari.game": "double_dunk",
            "Atari.max_episode_frames": 20_000,
            "Atari.num_envs": 2,
            "Exploration.eval_epsilon": 0.0,
            "Experiment.eval_episodes": 2,
            "Replay.capacity": 30_000,
            STEPS: 100,
        },
    ),
]
CURED = [
    Case(
        "lake-holes-cost-held-actions",
        "cured",
        "cartpole_ddqn",
        COSTLY_HOLES | {"Exploration.max_hold_steps": 8, "Exploration.epsilon": HELD_ACTIONS["Exploration.epsilon"]},
    ),
    Case("cartpole-rate-0.002", "cured", "cartpole_ddqn", NO_NORM | {RATE: [(0, 2e-3), ("100%", 1e-4)]}),
    Case(
        "cartpole-no-target-delay-layer-norm",
        "cured",
        "cartpole_ddqn",
        NO_TARGET_DELAY | {"Network.normalization": "layer", "QLearning.target_period_steps": 256},
    ),
    Case("mountain-car-held-actions", "cured", "cartpole_ddqn", HELD_ACTIONS | {GAME: "MountainCar-v0", STEPS: 80_000}),
]
HEALTHY = [
    Case(f"{config}-{game}-{seed}", "healthy", config, {GAME: game, "Experiment.seed": seed})
    for seed in range(4)
    for config, game in (
        ("cartpole_ddqn", "CartPole-v1"),
        ("cartpole_ppo", "CartPole-v1"),
        ("cartpole_ppo", "Acrobot-v1"),
        ("mountain_car_ddqn", "MountainCar-v0"),
        ("mountain_car_ddqn", "Acrobot-v1"),
        ("control", "CartPole-v1"),
        ("pendulum_ddpg", "Pendulum-v1"),
        ("pendulum_sac", "Pendulum-v1"),
    )
]
CASES = [*BROKEN, *CURED, *HEALTHY]

CARTPOLE, CARTPOLE_PPO = "cartpole_ddqn-CartPole-v1-0", "cartpole_ppo-CartPole-v1-0"
SCORE = ("episodes", "score", "Training score")
# By finding: the table, the column, its label, a broken run and a healthy one.
PICTURES = {
    "stalling": ("episodes", "length_steps", "Episode length", "lake-holes-cost", "lake-holes-cost-held-actions"),
    "dormant_units": ("metrics", "dormant_hidden2", "Dormant in hidden2", "cartpole-rate-1", CARTPOLE),
    "overestimation": ("evaluations", "predicted_q", "Predicted Q", "cartpole-no-target-delay", CARTPOLE),
    "one_action": ("metrics", "top_action_share", "Top action's share", "cartpole-pg-rate-1", CARTPOLE_PPO),
    "collapse": (*SCORE, "cartpole-ppo-late-jump", CARTPOLE_PPO),
    "no_reward": (*SCORE, "mountain-car-no-held-actions", "mountain-car-held-actions"),
    "no_progress": (*SCORE, "cartpole-rate-0", CARTPOLE_PPO),
}


def run_missing(folder: Path, only: str) -> None:
    import qcade

    for case in CASES:
        if only in f"{case.expected} {case.name}":
            settings = qcade.settings(case.config, case.bindings)
            result = qcade.train(*settings, run_dir=folder / case.name, quiet=True)
            print(
                f"{case.name}: {result.recent_score}, {[finding.name for finding in qcade.diagnose(result.run_dir)]}",
                flush=True,
            )


def row_of(case: Case, run: Path) -> dict[str, Any]:
    logs = RunLogs.read(run)
    at_end = [finding.name for finding in findings_in(logs)]
    ever = {finding.name for step in logs.evaluations["step"] for finding in findings_in(logs.until(step))}
    if case.expected == "healthy":
        is_right = not ever
    elif case.expected == "cured":
        is_right = not at_end
    else:
        is_right = case.expected in at_end
    return {
        "run": case.name,
        "expected": case.expected,
        "last_evaluation": round(logs.evaluations["mean_score"][-1], 1),
        "findings_at_end": " ".join(at_end),
        "findings_ever": " ".join(sorted(ever)),
        "right": is_right,
    }


def is_finished(run: Path) -> bool:
    return (run / "run.json").exists() and read_record(run).status == "finished"


def write_table(folder: Path) -> None:
    rows = [row_of(case, folder / case.name) for case in CASES if is_finished(folder / case.name)]
    with RESULTS.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print(RESULTS.read_text(encoding="utf-8"))
    print(f"{sum(row['right'] for row in rows)} of {len(rows)} are right, and {len(CASES) - len(rows)} have not run.")


def draw_pictures(folder: Path) -> None:
    """Draws, for each finding, the series that shows it in one broken run, beside a healthy run."""
    for finding, (table, column, label, broken, healthy) in PICTURES.items():
        figure = Figure(figsize=(4.2, 2.1), layout="constrained")
        axes = figure.subplots()
        for name, kind, colour in ((broken, "broken", "#d55e00"), (healthy, "healthy", "#0072b2")):
            log = getattr(RunLogs.read(folder / name), table)
            values = pd.Series(log[column]).rolling(20 if table == "episodes" else 1).mean()
            axes.plot(log["step"], values, color=colour, label=kind)
        axes.set(xlabel="Steps", ylabel=label, yscale="log" if finding == "overestimation" else "linear")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
        figure.savefig(IMAGES / f"{finding}.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=("run", "table"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="run only the cases whose name or expected finding holds this text")
    arguments = parser.parse_args()
    if arguments.command == "run":
        run_missing(arguments.folder, arguments.only)
    else:
        write_table(arguments.folder)
        draw_pictures(arguments.folder)


if __name__ == "__main__":
    main()
