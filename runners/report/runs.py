"""One run folder, read and checked."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from envs.settings import InputError
from runners.report.logs import (
    USUAL_SERIES,
    Floats,
    Series,
    Training,
    read_evaluation_log,
    read_series,
    read_training,
)
from runners.report.text import printable
from runners.storage.local_paths import LocalPaths
from runners.storage.record import DamagedRun, RunRecord, read_bindings, read_record

ScoreKind = Literal["final", "training", "best"]


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    folder: Path
    game: str
    seed: int
    status: str
    step: int
    budget_steps: int  # the steps that it really took, if it is past what its last launch asked for
    record: RunRecord
    bindings: dict[str, str]  # config.gin and the protocol, with each value spelled one way
    training: Training
    evaluations: Series
    metrics: dict[str, Series]  # those to draw, by tag
    tags: list[str]  # of all that were read
    video: Path | None
    evaluation_minutes: Floats  # core-minutes, at each of the evaluations
    core_minutes: float
    is_cpu_timed: bool  # or else core-minutes are wall time times threads
    unscored_steps: list[int]  # of the evaluations whose score is not a finite number
    trial: str = ""  # its name in a search

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def code(self) -> str:
        """The Qcade that trained it, after the one that began it if that was another."""
        codes = [code for code in (self.record.code.get("began"), self.record.code) if isinstance(code, dict)]
        words = [[code.get("version") or "unknown", code.get("commit"), code.get("digest")] for code in codes]
        return printable(", then ".join(" ".join(map(str, filter(None, each))) for each in words))

    def evaluation_at(self, step: int) -> int | None:
        """The index of the evaluation that was due at `step`."""
        index = int(np.searchsorted(self.evaluations.x, step))
        found = index < len(self.evaluations.x) and _is_at(self.evaluations.x[index], step, self.record)
        return index if found else None

    def score(self, kind: ScoreKind) -> float | None:
        """For a run that is not finished, the score so far."""
        if kind == "training":
            return self.training.last("window_average")
        steps, scores = self.evaluations
        if not len(scores):
            return None
        if kind == "best":
            return float(scores.max())
        # An earlier evaluation must not stand in for one that was lost, or that gave no number.
        if self.unscored_steps and self.unscored_steps[-1] > steps[-1]:
            return None
        return None if self.finished and steps[-1] < min(self.step, self.budget_steps) else float(scores[-1])


def read_runs(folders: dict[str, Path], window: int, series: Sequence[str] = ()) -> dict[str, Run | str]:
    """By name: the run, or why its folder has nothing trustworthy to show."""
    results: dict[str, Run | str] = {}
    for name, folder in folders.items():
        try:
            results[name] = _read_run(name, folder, window, series)
        except InputError as error:  # the page names no path of this machine
            results[name] = printable(str(error).replace(f"{folder}{os.sep}", "").rstrip("."))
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


def _shared(local: LocalPaths, binding: str, value: object) -> str:
    """Spelled without local paths. A digest stands in for them, so that runs of different files stay apart."""
    whole, shared = spelled(value), spelled(local.binding(binding, value))
    return shared if shared == whole else f"{shared} #{hashlib.sha256(ascii(whole).encode()).hexdigest()[:4]}"


def _read_run(name: str, folder: Path, window: int, series: Sequence[str]) -> Run:
    if not any(folder.iterdir()):
        raise DamagedRun("the folder is empty")
    record = read_record(folder)
    local = LocalPaths()
    bindings = {printable(key): _shared(local, key, value) for key, value in read_bindings(folder).items()}
    env = record.protocol.get("env", "Atari")
    protocol = {printable(f"{env}.{field}"): value for field, value in record.protocol.items() if field != "env"}
    bindings |= {key: _shared(local, key, value) for key, value in protocol.items()}
    record = replace(record, name=local.run_name(record.name))
    step, asked = record.step, record.steps
    budget_steps = asked if step < asked or _is_at(step, asked, record) else step
    training = read_training(folder / "episodes.csv", window, budget_steps)
    log = read_evaluation_log(folder / "evaluations.csv")
    threads = threads if isinstance(threads := record.hardware.get("threads"), int) else 1
    cpu_seconds = record.cpu_seconds
    if not training.columns and not len(log.scores.x):
        raise DamagedRun("it has no episodes and no evaluations")
    metrics, tags = read_series(folder, [*USUAL_SERIES, *series], window)
    videos = [path for path in folder.glob("videos/*.mp4") if path.is_file() and not path.name.startswith(".")]
    return Run(
        name=local.run_name(name),
        folder=folder,
        game=printable(record.game),
        seed=record.seed,
        status=printable(record.status),
        step=step,
        budget_steps=budget_steps,
        record=record,
        bindings=bindings,
        training=training,
        evaluations=log.scores,
        metrics=metrics,
        tags=tags,
        video=max(videos, key=lambda path: (path.stat().st_mtime, path.name), default=None),
        evaluation_minutes=log.seconds * (1 if log.is_cpu_time else threads) / 60,
        core_minutes=(cpu_seconds if isinstance(cpu_seconds, int | float) else record.seconds * threads) / 60,
        is_cpu_timed=log.is_cpu_time,
        unscored_steps=log.unscored_steps,
    )


def _is_at(step: float, due: int, record: RunRecord) -> bool:
    """A run overshoots a step by less than one for each env, or under Ape-X by what its actors had in hand."""
    envs = record.protocol.get("num_envs")
    return due <= step < due + max(envs if isinstance(envs, int) else 1, due * 0.02)
