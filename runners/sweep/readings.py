"""How far a run has come, read from its files while another process writes them."""

import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from envs.settings import InputError
from runners.config.experiment import RECENT_EPISODES
from runners.storage.record import RunRecord, read_record
from runners.storage.tables import read_table

_TAIL_BYTES = 8192


class Reading(NamedTuple):
    step: int = 0
    recent_score: float | None = None
    steps_per_second: float | None = None


class Evaluation(NamedTuple):
    step: int
    score: float


Evaluations = list[Evaluation]


def read_evaluations(run_dir: Path) -> Evaluations:
    """The rows that are whole."""
    with contextlib.suppress(InputError):
        table = read_table(run_dir / "evaluations.csv", ("step", "mean_score"), skip_damaged=True)
        return list(map(Evaluation, table["step"].astype(int).tolist(), table["mean_score"].tolist()))
    return []


def last_lines(path: Path) -> list[str]:
    """Whole ones only."""
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return file.read().decode(errors="replace").split("\n")[bool(start) : -1]
    except OSError:
        return []


def saved_record(run_dir: Path) -> RunRecord | None:
    """Returns run.json, or None until there is one that can be read."""
    with contextlib.suppress(InputError):
        return read_record(run_dir)
    return None


def saved_reading(run_dir: Path) -> Reading:
    """Returns how far the run had come at its newest checkpoint."""
    record = saved_record(run_dir)
    return Reading(record.step, record.recent_score) if record else Reading()


def live_reading(run_dir: Path) -> Reading:
    try:
        metrics = json.loads(last_lines(run_dir / "metrics.jsonl")[-1])
        games = [line.split(",") for line in last_lines(run_dir / "episodes.csv") if line[:1].isdigit()]
        scores = [float(game[3]) for game in games[-RECENT_EPISODES:]]
        return Reading(int(metrics["step"]), sum(scores) / len(scores) if scores else None, metrics["steps_per_second"])
    except (ValueError, LookupError, TypeError):  # nothing is logged yet, or a new launch is winding the logs back
        return saved_reading(run_dir)
