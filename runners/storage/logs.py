"""A run's logs. They only grow, so a checkpoint needs just their lengths to wind them back."""

import contextlib
import csv
import io
import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from envs.settings import InputError
from runners.storage.atomic import writing
from runners.storage.board import Board
from runners.storage.weights_and_biases import Mirror

_CLOCK = ("step", "frames", "seconds")
SCORE_COLUMNS = ("episodes", "mean_score", "std_score", "mean_q", "predicted_q", "discounted_return", "capped")
COLUMNS = {
    "episodes.csv": (*_CLOCK, "score", "length_steps", "env_index"),
    "evaluations.csv": (*_CLOCK, *SCORE_COLUMNS, "cpu_seconds"),
    "levels.csv": (*_CLOCK, "level", "episodes", "mean_score", "std_score"),
}
_METRICS, _EVENTS = "metrics.jsonl", "tensorboard/events.out.tfevents."


def check_info_names(keys: Sequence[str]) -> None:
    if taken := {"recent_score", *(column for columns in COLUMNS.values() for column in columns)}.intersection(keys):
        raise InputError(f"Gym.logged_info: the logs have a column {min(taken)!r}. Rename that key in a wrapper.")


def csv_line(values: Iterable[Any]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(values)
    return line.getvalue().encode()


class Logs:
    @writing()
    def __init__(
        self,
        folder: Path,
        lengths: Mapping[str, int],
        first_step: int = 0,
        info: Sequence[str] = (),
        mirror: Mirror | None = None,
    ) -> None:
        """Cuts every log back to `lengths`, which hold the steps before `first_step`, then opens them for appending."""
        self._folder, self._mirror = folder, mirror
        (folder / "tensorboard").mkdir(exist_ok=True)
        for path in self._paths():
            if (length := lengths.get(path.relative_to(folder).as_posix(), 0)) < path.stat().st_size:
                os.truncate(path, length)
        self._files: dict[str, IO[bytes]] = {}
        self._columns = {name: self._header(name, (*columns, *info)) for name, columns in COLUMNS.items()}
        for name in ("episodes.csv", "evaluations.csv", _METRICS):
            self._file(name)
        # A new file for each launch: a TensorBoard that is open has already read past the cut in the old one.
        self._board = Board(self._file(f"{_EVENTS}{time.time():.6f}"), first_step)

    @writing()
    def row(self, name: str, row: Mapping[str, Any]) -> None:
        self._file(name).write(csv_line(row.get(column) for column in self._columns[name]))

    @writing()
    def metrics(self, row: Mapping[str, float]) -> None:
        self._file(_METRICS).write(json.dumps(row).encode() + b"\n")
        self.scalars(int(row["step"]), "train", row)

    @writing()
    def scalars(self, step: int, group: str, row: Mapping[str, Any]) -> None:
        shown = {f"{group}/{name}": value for name, value in row.items() if name not in _CLOCK and value is not None}
        self._board.scalars(step, shown)
        if self._mirror:
            self._mirror.scalars(step, shown)

    @writing()
    def text(self, step: int, tag: str, text: str) -> None:
        self._board.text(step, tag, text)

    @writing()
    def image(self, step: int, tag: str, pixels: np.ndarray) -> None:
        self._board.image(step, tag, pixels)

    @writing()
    def hparams(self, bindings: Mapping[str, Any]) -> None:
        self._board.hparams(bindings)

    @writing()
    def flush(self) -> None:
        for file in self._files.values():
            file.flush()

    @writing()
    def lengths(self) -> dict[str, int]:
        """Of what is safely on disk."""
        self.flush()
        for file in self._files.values():
            os.fsync(file.fileno())
        return {path.relative_to(self._folder).as_posix(): path.stat().st_size for path in self._paths()}

    @writing()
    def close(self) -> None:
        if self._mirror:
            self._mirror.close()
        for file in self._files.values():
            file.close()

    def _header(self, name: str, columns: tuple[str, ...]) -> tuple[str, ...]:
        """A file that has begun keeps the columns that it began with."""
        with contextlib.suppress(FileNotFoundError), (self._folder / name).open(encoding="utf-8-sig") as file:
            return tuple(next(csv.reader(file), columns))
        return columns

    def _paths(self) -> list[Path]:
        return [path for pattern in (*COLUMNS, _METRICS, f"{_EVENTS}*") for path in self._folder.glob(pattern)]

    def _file(self, name: str) -> IO[bytes]:
        if name not in self._files:
            file = self._files[name] = (self._folder / name).open("ab")
            if name in COLUMNS and not file.tell():
                file.write(csv_line(self._columns[name]))
        return self._files[name]
