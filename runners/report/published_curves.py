"""Reads other people's learning curves from a CSV file with the columns agent, game, frames and mean_score."""

import csv
import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from envs.settings import InputError
from runners.report.text import printable

_COLUMNS = ("agent", "game", "frames", "mean_score")


@dataclass(frozen=True)
class PublishedCurve:
    label: str
    game_key: str
    scores: pd.Series  # indexed by frames


def game_key(game: str) -> str:
    """Returns a key that is the same for space_invaders, SpaceInvaders and Space Invaders."""
    return re.sub(r"[\W_]", "", game).casefold()


def read_published(path: Path) -> list[PublishedCurve]:
    """Returns a curve for each agent and game in the file. Refuses a doubtful row, and names its line."""
    points: dict[tuple[str, str], dict[float, float]] = defaultdict(dict)
    spellings: dict[str, str] = {}
    for place, (agent, game, frames_text, score_text) in _rows(path):
        # DQN in one row and dqn in the next must not become two curves.
        agent = spellings.setdefault(unicodedata.normalize("NFKC", agent).casefold().rstrip("."), agent)
        frames = _number(place, "frames", frames_text)
        score = _number(place, "mean_score", score_text)
        if frames < 0 or not frames.is_integer():
            raise InputError(f"{place}: frames is {frames_text!r}. Write a whole count, such as 1000000.")
        first_score = points[agent, game_key(game)].setdefault(frames, score)
        if score != first_score:
            raise InputError(f"{place}: {agent} on {game} already has another score at {frames:,.0f} frames.")
    if not points:
        raise InputError(f"{path} has a header but no curves.")
    return [
        PublishedCurve(printable(f"{agent} ({path.stem})"), game, pd.Series(curve).sort_index())
        for (agent, game), curve in sorted(points.items())
    ]


def _rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields the file and line of each row, and its cells in the order of _COLUMNS.

    The header may follow a caption, and may be repeated. This uses the csv module, since pandas gives no line numbers.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [" ".join(cell.split()) for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from None
        for index, (_, cells) in enumerate(rows):
            header = [re.sub(r"[ -]", "_", cell).lower() for cell in cells]
            if set(_COLUMNS) <= set(header):
                body = [(line, row) for line, row in rows[index + 1 :] if row != cells]
                yield from _checked_rows(path, header, body)
                return
    raise InputError(f"{path} needs a header row with the columns {', '.join(_COLUMNS)}, separated by commas.")


def _checked_rows(path: Path, header: list[str], rows: list[tuple[int, list[str]]]) -> Iterator[tuple[str, list[str]]]:
    for name in _COLUMNS:
        if header.count(name) > 1:
            raise InputError(f"{path} has two columns named {name}.")
    for line, cells in rows:
        if not any(cells):
            continue
        place = f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise InputError(f"{place} has more cells than the header. Write numbers with no commas in them.")
        named = dict(zip(header, cells, strict=False))
        for name in _COLUMNS:
            if not named.get(name):
                raise InputError(f"{place} has no {name}. Fill it in, or delete the line.")
        yield place, [named[name] for name in _COLUMNS]


def _number(place: str, column: str, text: str) -> float:
    try:
        value = float(text.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{place}: {column} is {text!r}. Write a plain number, such as 1234.5.")
    return value
