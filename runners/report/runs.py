"""One run folder, read and checked."""

import ast
import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from runners.report.logs import (
    DamagedRunError,
    Series,
    Training,
    read_evaluations,
    read_metrics,
    read_text,
    read_training,
)
from runners.report.text import printable

ScoreKind = Literal["final", "training", "best"]

_NEWEST_FORMAT = 1
_REQUIRED = {"status": str, "step": int, "steps": int, "seed": int, "agent": str, "game": str, "protocol": dict}
_OPTIONAL = {
    "name": str,
    "seconds": float,
    "frames_per_step": float,
    "backend": str,
    "code": dict,
    "modules": dict,
    "neutral_bindings": list,
    "packages": dict,
    "hardware": dict,
}
_BINDING = re.compile(r"([\w./]+)\s*=\s*(.+)")


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    folder: Path
    game: str
    seed: int
    status: str
    step: int
    budget_steps: int
    record: dict[str, Any]  # run.json, with an empty value for each optional key that it lacks
    bindings: dict[str, str]  # config.gin, with each value spelled one way
    training: Training
    evaluations: Series
    metrics: dict[str, Series]
    video: Path | None

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def code(self) -> str:
        code = self.record["code"]
        return printable(f"{code.get('version') or 'unknown'} {code.get('commit') or ''}".strip())

    def score(self, kind: ScoreKind) -> float | None:
        """For a run that is not finished, the score so far."""
        if kind == "training":
            return self.training.last("window_average")
        steps, scores = self.evaluations
        if not len(scores):
            return None
        if kind == "best":
            return float(scores.max())
        # An earlier evaluation must not stand in for a final one that was lost.
        return None if self.finished and steps[-1] < min(self.step, self.budget_steps) else float(scores[-1])


def read_runs(folders: dict[str, Path], window: int) -> dict[str, Run | str]:
    """By name: the run, or why its folder has nothing trustworthy to show."""
    results: dict[str, Run | str] = {}
    for name, folder in folders.items():
        try:
            results[name] = _read_run(name, folder, window)
        except DamagedRunError as error:
            results[name] = printable(str(error))
        except OSError as error:
            results[name] = f"it cannot be read ({error.strerror})"
    return results


def spelled(value: object) -> str:
    """One spelling for equal values, whether they came from JSON or gin: 1e6 and 1000000, a list and a tuple."""
    if isinstance(value, list | tuple):
        return f"({', '.join(map(spelled, value))})"
    if isinstance(value, dict):
        return "{" + ", ".join(sorted(f"{spelled(key)}: {spelled(item)}" for key, item in value.items())) + "}"
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    return repr(value)


def _read_run(name: str, folder: Path, window: int) -> Run:
    if not any(folder.iterdir()):
        raise DamagedRunError("the folder is empty")
    record = _read_record(folder / "run.json")
    bindings = _read_bindings(folder / "config.gin")
    training = read_training(folder / "episodes.csv", window, record["steps"])
    evaluations = read_evaluations(folder / "evaluations.csv")
    if not training.columns and not len(evaluations.x):
        raise DamagedRunError("it has no episodes and no evaluations")
    videos = [path for path in folder.glob("videos/*.mp4") if path.is_file() and not path.name.startswith(".")]
    return Run(
        name=name,
        folder=folder,
        game=printable(record["game"]),
        seed=record["seed"],
        status=printable(record["status"]),
        step=record["step"],
        budget_steps=record["steps"],
        record=record,
        bindings=bindings,
        training=training,
        evaluations=evaluations,
        metrics=read_metrics(folder / "metrics.jsonl", ("loss", "mean_q")),
        video=max(videos, key=lambda path: (path.stat().st_mtime, path.name), default=None),
    )


def _read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(read_text(path))
    except ValueError:
        raise DamagedRunError("run.json is not valid JSON") from None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise DamagedRunError("run.json has no format number")
    if record["format"] > _NEWEST_FORMAT:
        raise DamagedRunError(f"its format is {record['format']}, and this Qcade reads up to {_NEWEST_FORMAT}")
    for key, kind in (_REQUIRED | _OPTIONAL).items():
        if key in _OPTIONAL and record.get(key) is None:
            record[key] = kind()
        if not isinstance(record.get(key), (int, float) if kind is float else kind):
            raise DamagedRunError(f"run.json has no valid {key!r}")
    return record


def _read_bindings(path: Path) -> dict[str, str]:
    bindings = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if binding := _parse_line(line.strip()):
                bindings[binding[0]] = binding[1]
        except (ValueError, SyntaxError, TypeError):
            raise DamagedRunError(f"line {number} of config.gin is not a binding to a plain value") from None
    if not bindings:
        raise DamagedRunError("config.gin has no bindings")
    return bindings


@lru_cache(maxsize=4096)  # the runs of a sweep share nearly every line
def _parse_line(line: str) -> tuple[str, str] | None:
    if not line or line.startswith("#"):
        return None
    if line.startswith("import "):
        return printable(line), "yes"
    match = _BINDING.fullmatch(line)
    if not match:
        raise ValueError(line)
    return match[1], spelled(ast.literal_eval(match[2]))
