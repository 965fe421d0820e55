"""How far a run has come, read from its files while another process writes them."""

import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from envs.settings import InputError
from runners.config.experiment import RECENT_EPISODES
from runners.storage.record import RunRecord, read_record
from runners.storage.tables import read_table

_TAIL_BYTES = 8192


class RunProgress(NamedTuple):
    """How far a run has come, and its mean score in recent training episodes."""

    step: int = 0
    recent_score: float | None = None
    steps_per_second: float | None = None


class EvalScore(NamedTuple):
    """The mean score of the evaluation at one step."""

    step: int
    score: float
    is_capped: bool = False  # a time limit cut some of its episodes


def read_evaluations(run_dir: Path) -> list[EvalScore]:
    """Returns a run's evaluations so far, without any row that is half written."""
    with contextlib.suppress(InputError):
        table = read_table(run_dir / "evaluations.csv", ("step", "mean_score"), skip_damaged=True)
        steps = table["step"].astype(int).tolist()
        is_capped = (table.get("capped", np.zeros(len(steps))) > 0).tolist()
        return list(map(EvalScore, steps, table["mean_score"].tolist(), is_capped))
    return []


def last_lines(path: Path) -> list[str]:
    """Returns the whole lines near the end of a file, or none if it cannot be read."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _TAIL_BYTES))
            lines = file.read().decode(errors="replace").split("\n")[:-1]
    except OSError:
        return []
    if size > _TAIL_BYTES:
        return lines[1:]  # reading began within the first
    return lines


def saved_record(run_dir: Path) -> RunRecord | None:
    """Returns run.json, or None until there is one that can be read."""
    with contextlib.suppress(InputError):
        return read_record(run_dir)
    return None


def has_finished(run_dir: Path) -> bool:
    record = saved_record(run_dir)
    return record is not None and record.status == "finished"


def saved_progress(run_dir: Path) -> RunProgress:
    """Returns how far the run had come at its newest checkpoint."""
    record = saved_record(run_dir)
    return RunProgress(record.step, record.recent_score) if record else RunProgress()


def live_progress(run_dir: Path) -> RunProgress:
    """Returns how far a run has come by its logs, which are ahead of its checkpoints."""
    try:
        metrics = json.loads(last_lines(run_dir / "metrics.jsonl")[-1])
        episodes = [line.split(",") for line in last_lines(run_dir / "episodes.csv") if line[:1].isdigit()]
        scores = [float(episode[3]) for episode in episodes[-RECENT_EPISODES:]]
        recent_score = sum(scores) / len(scores) if scores else None
        return RunProgress(int(metrics["step"]), recent_score, metrics["steps_per_second"])
    except (ValueError, LookupError, TypeError):  # nothing is logged yet, or a new launch is winding the logs back
        return saved_progress(run_dir)
