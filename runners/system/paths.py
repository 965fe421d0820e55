"""A relative path means what it did when the command or call began, although an env or a callback may change folder."""

import contextlib
import contextvars
from collections.abc import Iterator
from pathlib import Path

_start = contextvars.ContextVar[Path | None]("start", default=None)


@contextlib.contextmanager
def anchored() -> Iterator[None]:
    """Around, or as a decorator of, each command and each function of the API."""
    token = _start.set(Path.cwd())
    try:
        yield
    finally:
        _start.reset(token)


def start_folder() -> Path:
    return _start.get() or Path.cwd()


def fixed(path: str | Path) -> Path:
    return start_folder() / Path(path).expanduser()


def shown(path: Path) -> Path:
    """As short as the user would have typed it."""
    return path.relative_to(start_folder()) if path.is_relative_to(start_folder()) else path
