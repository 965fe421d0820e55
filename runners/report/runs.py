"""Reads and checks one run folder."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd

from envs.settings import InputError
from runners.diagnosis import Finding, RunLogs, findings_in
from runners.report.logs import (
    USUAL_SERIES,
    EvaluationLog,
    TrainingLog,
    read_evaluations,
    read_series,
    read_training,
)
from runners.report.text import printable
from runners.storage.local_paths import LocalPaths
from runners.storage.record import CodeVersion, DamagedRun, RunRecord, read_bindings, read_record

ScoreKind = Literal["final", "training", "best"]


@dataclass(frozen=True, eq=False)
class LoggedRun:
    """What the report knows of one run."""

    name: str
    folder: Path
    game: str
    seed: int
    status: str
    step: int
    budget_steps: int  # the steps that its last launch asked for, or the steps that it took if it is past those
    record: RunRecord
    bindings: dict[str, str]  # config.gin and the protocol, with equal values spelled alike
    training: TrainingLog
    evaluations: EvaluationLog
    series: dict[str, pd.Series]  # the logged series to draw, by tag, each indexed by step
    tags: list[str]  # of every series in the logs that were read
    video: Path | None
    core_minutes: float
    findings: list[Finding]
    trial: str = ""  # what its search calls it, if it is part of one

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def qcade_version(self) -> str:
        """The Qcade that trained the run, after the one that began it if that was another."""
        latest = self.record.code
        first = latest.get("began")
        if isinstance(first, dict):
            return f"{_version_text(first)}, then {_version_text(latest)}"
        return _version_text(latest)

    @property
    def learning_code(self) -> str:
        """The digests of the code that decided what the run learned. Where it has none, its whole version stands in."""
        latest = self.record.code
        first = latest.get("began")
        codes = [first, latest] if isinstance(first, dict) else [latest]
        return ", then ".join(printable(str(code.get("digest") or _version_text(code))) for code in codes)

    def is_capped(self, kind: ScoreKind) -> bool:
        """Returns whether a time limit cut any episode of the evaluation that gives the run's score."""
        scored = self.evaluations.scored
        if kind == "training" or self.score(kind) is None:
            return False
        row = scored["score"].argmax() if kind == "best" else -1
        return bool(scored["capped"].iloc[row] > 0)

    def evaluation_at(self, step: int) -> pd.Series | None:
        """Returns the step, score and core_minutes of the evaluation that was due at `step`, if there was one."""
        scored = self.evaluations.scored
        later = scored[scored["step"] >= step]
        if later.empty or not _is_at(later["step"].iloc[0], step, self.record):
            return None
        return later.iloc[0]

    def score(self, kind: ScoreKind) -> float | None:
        """Returns the run's score, or its score so far if it is not finished. Returns None if it has none."""
        if kind == "training":
            return self.training.last("window_average")
        scored = self.evaluations.scored
        if scored.empty:
            return None
        if kind == "best":
            return float(scored["score"].max())
        # An earlier evaluation must not stand in for one that gave no number, or that was lost.
        last = scored.iloc[-1]
        if any(step > last["step"] for step in self.evaluations.unscored_steps):
            return None
        if self.finished and last["step"] < min(self.step, self.budget_steps):
            return None
        return float(last["score"])


def read_runs(folders: dict[str, Path], window: int, series: Sequence[str] = ()) -> dict[str, LoggedRun | str]:
    """Returns, by name, each run or the reason why its folder cannot be used."""
    results: dict[str, LoggedRun | str] = {}
    for name, folder in folders.items():
        try:
            results[name] = _read_run(name, folder, window, series)
        except InputError as error:  # The page must name no path of this machine.
            results[name] = printable(str(error).replace(f"{folder}{os.sep}", "").rstrip("."))
        except OSError as error:
            results[name] = f"it cannot be read ({error.strerror})"
    return results


def spelled(value: object) -> str:
    """Returns the same text for equal values from JSON and from gin, such as 1e6 and 1000000, or a list and a tuple."""
    if isinstance(value, list | tuple):
        return f"({', '.join(map(spelled, value))})"
    if isinstance(value, dict):
        return "{" + ", ".join(sorted(f"{spelled(key)}: {spelled(item)}" for key, item in value.items())) + "}"
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    return repr(value)


def env_name(record: RunRecord) -> str:
    """Returns "Atari" or "Gym"."""
    return printable(str(record.protocol.get("env", "Atari")))


def _read_run(name: str, folder: Path, window: int, wanted_series: Sequence[str]) -> LoggedRun:
    if not any(folder.iterdir()):
        raise DamagedRun("the folder is empty")
    record = read_record(folder)
    local_paths = LocalPaths()
    bindings = _shareable_bindings(folder, record, local_paths)

    budget_steps = record.steps
    if record.step > record.steps and not _is_at(record.step, record.steps, record):
        budget_steps = record.step
    threads = record.hardware.get("threads")
    if not isinstance(threads, int):
        threads = 1
    core_seconds = record.seconds * threads if record.cpu_seconds is None else record.cpu_seconds

    training = read_training(folder, window, budget_steps)
    evaluations = read_evaluations(folder, threads)
    if training.statistics.empty and evaluations.scored.empty:
        raise DamagedRun("it has no episodes and no evaluations")
    series, tags = read_series(folder, [*USUAL_SERIES, *wanted_series], window)
    return LoggedRun(
        name=local_paths.run_name(name),
        folder=folder,
        game=printable(record.game),
        seed=record.seed,
        status=printable(record.status),
        step=record.step,
        budget_steps=budget_steps,
        record=replace(record, name=local_paths.run_name(record.name)),
        bindings=bindings,
        training=training,
        evaluations=evaluations,
        series=series,
        tags=tags,
        video=_newest_video(folder),
        core_minutes=core_seconds / 60,
        findings=findings_in(RunLogs.read(folder)),
    )


def _shareable_bindings(folder: Path, record: RunRecord, local_paths: LocalPaths) -> dict[str, str]:
    """Returns the run's config and protocol as text with no local path.

    A short digest follows a value that held a path, so that runs of different files stay apart.
    """
    values = read_bindings(folder)
    values |= {f"{env_name(record)}.{field}": value for field, value in record.protocol.items() if field != "env"}
    bindings = {}
    for name, value in values.items():
        whole = spelled(value)
        shown = spelled(local_paths.binding(name, value))
        if shown != whole:
            shown += f" #{hashlib.sha256(ascii(whole).encode()).hexdigest()[:4]}"
        bindings[printable(name)] = shown
    return bindings


def _newest_video(folder: Path) -> Path | None:
    videos = [path for path in folder.glob("videos/*.mp4") if path.is_file() and not path.name.startswith(".")]
    return max(videos, key=lambda path: (path.stat().st_mtime, path.name), default=None)


def _version_text(code: CodeVersion) -> str:
    words = [code.get("version") or "unknown", code.get("commit"), code.get("digest")]
    return printable(" ".join(str(word) for word in words if word))


def _is_at(step: float, due_step: int, record: RunRecord) -> bool:
    """Returns whether `step` counts as `due_step`.

    A run overshoots by less than one step for each env, or under Ape-X by the steps that its actors had under way.
    """
    num_envs = record.protocol.get("num_envs")
    if not isinstance(num_envs, int):
        num_envs = 1
    return due_step <= step < due_step + max(num_envs, due_step * 0.02)
