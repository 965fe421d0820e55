"""How far a run has come, read from the ends of its files while another process writes them."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from runners.config.experiment import RECENT_GAMES

_TAIL_BYTES = 8192


class Reading(NamedTuple):
    step: int = 0
    recent_score: float | None = None
    steps_per_second: float | None = None


def last_lines(path: Path) -> list[str]:
    """Whole ones only."""
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return file.read().decode(errors="replace").split("\n")[bool(start) : -1]
    except OSError:
        return []


def saved_record(run_dir: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((run_dir / "run.json").read_bytes()))
    return {}


def saved_reading(run_dir: Path) -> Reading:
    """As of the newest checkpoint."""
    record = saved_record(run_dir)
    step, score = record.get("step"), record.get("recent_score")
    return Reading(step if isinstance(step, int) else 0, score if isinstance(score, (int, float)) else None)


def live_reading(run_dir: Path) -> Reading:
    try:
        metrics = json.loads(last_lines(run_dir / "metrics.jsonl")[-1])
        games = [line.split(",") for line in last_lines(run_dir / "episodes.csv") if line[:1].isdigit()]
        scores = [float(game[3]) for game in games[-RECENT_GAMES:]]
        return Reading(int(metrics["step"]), sum(scores) / len(scores) if scores else None, metrics["steps_per_second"])
    except (ValueError, LookupError, TypeError):  # nothing is logged yet, or a new launch is winding the logs back
        return saved_reading(run_dir)
