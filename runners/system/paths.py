"""A relative path means what it did when the command or call began, although an env or a callback may change folder."""

import contextlib
import contextvars
from collections.abc import Iterator
from pathlib import Path

_start = contextvars.ContextVar[Path | None]("start", default=None)


@contextlib.contextmanager
def anchored() -> Iterator[None]:
    """Remembers the working directory for `start_folder`. It wraps each command and each function of the API."""
    token = _start.set(Path.cwd())
    try:
        yield
    finally:
        _start.reset(token)


def start_folder() -> Path:
    """Returns the working directory in which the current command or call began."""
    return _start.get() or Path.cwd()


def fixed(path: str | Path) -> Path:
    """Returns `path` as an absolute path, with `~` expanded. A relative one starts from `start_folder()`."""
    return start_folder() / Path(path).expanduser()


def shown(path: Path) -> Path:
    """Returns `path` for a message: relative to `start_folder()` if it lies inside, as the user would type it."""
    return path.relative_to(start_folder()) if path.is_relative_to(start_folder()) else path
