"""The learning curves in benchmarks/results/: keep a run's, or reproduce one."""

import argparse
import csv
import json
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks/results"
INDEX = RESULTS / "index.csv"
_POINTS = 100
_RECENT_EPISODES = 20
_FROM_EVALUATIONS = ("mean_score", "predicted_q", "discounted_return")


def read(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines())) if path.exists() else []


def write(path: Path, rows: Sequence[dict[str, Any]], columns: Sequence[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def keep(run: Path, changes: Sequence[str]) -> None:
    """Adds a run of a shipped config. `changes` names any binding but its game, agent, seed, limits and periods."""
    record = json.loads((run / "run.json").read_text())
    episodes = read(run / "episodes.csv")
    scores = [float(row["score"]) for row in episodes]
    evaluations = read(run / "evaluations.csv")
    rows: dict[int, dict[str, Any]] = {}
    first = min(_RECENT_EPISODES, len(scores)) - 1  # the first episodes to end are the shortest, and no fair sample
    for episode in np.linspace(first, len(scores) - 1, _POINTS).round().astype(int).tolist():
        recent = np.mean(scores[max(0, episode + 1 - _RECENT_EPISODES) : episode + 1])
        rows[int(episodes[episode]["step"])] = {"recent_score": f"{recent:.4g}"}
    for row in evaluations:
        rounded = {column: f"{float(row[column]):.4g}" for column in _FROM_EVALUATIONS if row[column]}
        rows.setdefault(int(row["step"]), {}).update(rounded)
    words = [record["name"], record["game"].replace("/", "_"), record["agent"], str(record["seed"])]
    name = "-".join(dict.fromkeys([*words, *(change.partition(".")[2] for change in changes)]))
    threads = record["hardware"]["threads"]
    if threads > 1:  # rounding differs, so it is another run of that seed
        name += f"-{threads}threads"
    columns = ("step", "recent_score", *_FROM_EVALUATIONS)
    write(RESULTS / f"{name}.csv", [{"step": step, **row} for step, row in sorted(rows.items())], columns)

    spans = re.findall(r"^Experiment\.(?:schedule|eval_period)_steps = \w+", (run / "config.gin").read_text(), re.M)
    config = next((path.relative_to(ROOT) for path in ROOT.glob(f"examples/**/{record['name']}.gin")), record["name"])
    flags = [f"--gin_file={config}", *(f"--{key}={record[key]}" for key in ("game", "agent", "seed"))]
    flags += [f"--steps={record['step']}", *(f"--gin_param={text.replace(' ', '')}" for text in (*spans, *changes))]
    entry = {"name": name, "config": record["name"], **{key: record[key] for key in ("game", "agent", "seed", "step")}}
    entry |= {
        "recent_score": f"{record['recent_score']:.4g}",
        "last_evaluation": f"{float(evaluations[-1]['mean_score']):.4g}" if evaluations else "",
        "commit": record["code"]["commit"],
        "hardware": f"{record['hardware']['gpu'] or record['hardware']['cpu']}, {record['backend']}",
        "flags": shlex.join([*flags, f"--threads={threads}"]),
    }
    entries = {row["name"]: row for row in [*read(INDEX), entry]}
    write(INDEX, [entries[key] for key in sorted(entries)], list(entry))


def reproduce(name: str) -> int:
    flags = shlex.split(next(row["flags"] for row in read(INDEX) if row["name"] == name))
    return subprocess.call([sys.executable, "-m", "runners.train", *flags, f"--run_dir=runs/{name}"], cwd=ROOT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    keeping = commands.add_parser("keep")
    keeping.add_argument("runs", nargs="+", type=Path)
    keeping.add_argument("--gin_param", action="append", default=[], help="as the runs were given")
    commands.add_parser("reproduce").add_argument("name", choices=[row["name"] for row in read(INDEX)])
    arguments = parser.parse_args()
    if arguments.command == "reproduce":
        return reproduce(arguments.name)
    for run in arguments.runs:
        keep(run, arguments.gin_param)
    return 0


if __name__ == "__main__":
    sys.exit(main())
