"""A run's tables: the one reader of them. A live run may be in the middle of its last line."""

import csv
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from runners.storage.record import DamagedRun

Table = dict[str, NDArray[np.float64]]
TABLES = {"episodes": "episodes.csv", "evaluations": "evaluations.csv", "metrics": "metrics.jsonl"}
_EMPTY_CELL = re.compile(r",(?=,|$)")


def read_table(path: Path, needed: Sequence[str] = ("step",), skip_damaged: bool = False) -> Table:
    """Arrays by column, with NaN where a row has no value. With no file, the `needed` columns are empty."""
    try:
        # A line with no newline after it may be torn, and half a number still reads as a number.
        lines = path.read_text("utf-8-sig", "replace" if skip_damaged else "strict").split("\n")[:-1]
    except FileNotFoundError:
        lines = []
    except OSError as error:
        raise DamagedRun(f"{path.name} cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise DamagedRun(f"{path.name} is not UTF-8 text") from None
    if not any(lines):
        return {name: np.empty(0) for name in needed}
    table = _from_json(path, lines) if path.suffix == ".jsonl" else _from_csv(path, lines, skip_damaged)
    missing = [name for name in needed if name not in table]
    if missing:
        raise DamagedRun(f"{path.name} has no column {missing[0]}")
    if not skip_damaged and (not np.isfinite(table["step"]).all() or (np.diff(table["step"]) < 0).any()):
        raise DamagedRun(f"the steps in {path.name} are out of order")
    return table


def _from_csv(path: Path, lines: list[str], skip_damaged: bool) -> Table:
    try:
        names, rows = next(csv.reader(lines[:1])), [_EMPTY_CELL.sub(",nan", line) for line in lines[1:] if line]
        if skip_damaged:
            rows = [
                row for row in rows if re.fullmatch(",".join([r"-?(\d+\.?\d*(e[-+]\d+)?|nan|inf)"] * len(names)), row)
            ]
        cells = (
            np.loadtxt(rows, delimiter=",", quotechar='"', comments=None, ndmin=2)
            if rows
            else np.empty((0, len(names)))
        )
        return dict(zip(names, cells.T, strict=True))
    except (ValueError, csv.Error) as error:
        raise DamagedRun(f"{path.name} has a broken row ({str(error).rstrip('.')})") from None


def _from_json(path: Path, lines: list[str]) -> Table:
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows += [json.loads(line) | {}] if line.strip() else []
        except (ValueError, TypeError):
            raise DamagedRun(f"line {number} of {path.name} is not a row of metrics") from None
    names = dict.fromkeys(name for row in rows for name in row)
    try:
        return {name: np.array([row.get(name, math.nan) for row in rows], np.float64) for name in names}
    except (ValueError, TypeError):
        raise DamagedRun(f"{path.name} holds a value that is not a number") from None
