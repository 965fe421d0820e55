"""A run's logs. They only grow, so a launch can wind them back to its checkpoint."""

import codecs
import contextlib
import csv
import io
import json
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from envs.settings import InputError
from runners.storage.atomic import write_bytes, writing
from runners.storage.tensorboard_writer import TensorBoardWriter
from runners.storage.weights_and_biases import WandbLogger

_CLOCK = ("step", "frames", "seconds")
SCORE_COLUMNS = ("episodes", "mean_score", "std_score", "mean_q", "predicted_q", "discounted_return", "capped")
COLUMNS = {
    "episodes.csv": (*_CLOCK, "score", "length_steps", "env_index"),
    "evaluations.csv": (*_CLOCK, *SCORE_COLUMNS, "cpu_seconds"),
    "levels.csv": (*_CLOCK, "level", "episodes", "mean_score", "std_score"),
}
_METRICS, _EVENTS = "metrics.jsonl", "tensorboard/events.out.tfevents."
_LONGEST_HEADER = 100_000


_OWN_NAMES = {"recent_score", "human_normalised", *(column for columns in COLUMNS.values() for column in columns)}
_ROW_STEP = re.compile(rb'\s*(?:\{\s*"step":\s*)?"?(\d[\d.]*(?:[eE]\+?\d+)?)"?\s*,')


def info_column(key: str) -> str:
    """Returns the name that a key of Gym.logged_info is logged under."""
    return f"info_{key}" if key in _OWN_NAMES else key


def info_columns(info: Mapping[str, float | None]) -> dict[str, float | None]:
    return {info_column(key): value for key, value in info.items()}


def check_info_names(keys: Sequence[str]) -> None:
    for key in keys:
        if key in _OWN_NAMES and info_column(key) in keys:
            raise InputError(f"Gym.logged_info: {key!r} is logged as {info_column(key)!r}, which is there too.")


def check_tables(folder: Path) -> None:
    """Refuses a table that was saved again in a form that rows cannot be added to."""
    for name in COLUMNS:
        header = _header(folder / name)
        if len(header) > 1 and header[0] == "step":
            continue
        if header and not "step".startswith(header[0]):  # else a kill tore it as it began
            raise InputError(
                f"{folder / name} no longer begins with step and a comma, so the run cannot add to it. Save it again "
                "as CSV in UTF-8, with commas and its own columns, or move it away."
            )


def _header(path: Path) -> tuple[str, ...]:
    """Returns a table's column names, or none if the file is empty or missing."""
    with contextlib.suppress(FileNotFoundError), path.open(encoding="utf-8-sig", errors="replace") as file:
        return tuple(next(csv.reader([file.readline(_LONGEST_HEADER).replace("\0", "")]), ()))
    return ()


def _cut_table(path: Path, last_step: int) -> None:
    """Drops what follows the last row up to `last_step`. It counts no bytes, which a spreadsheet or git changes."""
    content = path.read_bytes()
    lines = content.removeprefix(codecs.BOM_UTF8).splitlines()
    while lines:
        step = _ROW_STEP.match(lines[-1])
        if step and float(step[1]) <= last_step:
            break
        lines.pop()
    kept = b"\n".join([*lines, b""])
    if content.startswith(kept):
        os.truncate(path, len(kept))
    else:
        write_bytes(path, kept)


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
        last_steps: Mapping[str, int],
        info: Sequence[str] = (),
        wandb_logger: WandbLogger | None = None,
    ) -> None:
        """Winds every log back to a checkpoint, then opens them for appending.

        `lengths` are the event files' at that checkpoint, and `last_steps` the step of each table's last row. Both are
        empty for a run with no logs yet.
        """
        self._folder, self._wandb_logger = folder, wandb_logger
        (folder / "tensorboard").mkdir(exist_ok=True)
        for path in self._paths():
            length = lengths.get(path.relative_to(folder).as_posix(), 0)
            if path.name in (*COLUMNS, _METRICS):
                _cut_table(path, last_steps.get(path.name, -1))
            elif length < path.stat().st_size:
                os.truncate(path, length)
        self._files: dict[str, IO[bytes]] = {}
        self._columns = {  # a file that has rows keeps the columns that it began with
            name: _header(folder / name) or (*columns, *map(info_column, info)) for name, columns in COLUMNS.items()
        }
        for name in ("episodes.csv", "evaluations.csv", _METRICS):
            self._file(name)
        # A new file for each launch: a TensorBoard that is open has already read past the cut in the old one.
        self._tensorboard = TensorBoardWriter(
            self._file(f"{_EVENTS}{time.time():.6f}"), last_steps.get("episodes.csv", -1) + 1
        )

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
        self._tensorboard.scalars(step, shown)
        if self._wandb_logger:
            self._wandb_logger.scalars(step, shown)

    @writing()
    def text(self, step: int, tag: str, text: str) -> None:
        self._tensorboard.text(step, tag, text)

    @writing()
    def image(self, step: int, tag: str, pixels: np.ndarray) -> None:
        self._tensorboard.image(step, tag, pixels)

    @writing()
    def hparams(self, bindings: Mapping[str, Any]) -> None:
        self._tensorboard.hparams(bindings)

    @writing()
    def flush(self) -> None:
        for file in self._files.values():
            file.flush()

    @writing()
    def lengths(self) -> dict[str, int]:
        """Syncs every log to disk, and returns the length of each in bytes."""
        self.flush()
        for file in self._files.values():
            os.fsync(file.fileno())
        return {path.relative_to(self._folder).as_posix(): path.stat().st_size for path in self._paths()}

    @writing()
    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _paths(self) -> list[Path]:
        return [path for pattern in (*COLUMNS, _METRICS, f"{_EVENTS}*") for path in self._folder.glob(pattern)]

    def _file(self, name: str) -> IO[bytes]:
        if name not in self._files:
            file = (self._folder / name).open("ab")
            self._files[name] = file
            if name in COLUMNS and not file.tell():
                file.write(csv_line(self._columns[name]))
        return self._files[name]
