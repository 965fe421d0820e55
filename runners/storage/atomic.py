"""Files that appear whole or not at all."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from envs.errors import Failure

PARTIAL = ".partial-"
_WAITS_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)


class WriteFailed(OSError, Failure):
    """One of Qcade's own files could not be written, as opposed to an OSError in the user's code."""


class HeldOpen(WriteFailed):
    """Another program keeps a file open, so Windows will not replace it."""


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """Turns an OSError in a block, or in a decorated function, into WriteFailed."""
    try:
        yield
    except WriteFailed:
        raise
    except OSError as error:
        raise WriteFailed(*error.args, *filter(None, [error.filename])) from error


@contextlib.contextmanager
def atomic(path: Path, only_writes: bool = True) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which replaces `path` once it is safely on disk.

    A block that also runs the user's code, as filming does, says `only_writes=False`. Its errors then stay as they are.
    """
    temporary = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    with writing():
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with writing() if only_writes else contextlib.nullcontext():
            yield temporary
        _commit(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@writing()
def _commit(temporary: Path, path: Path) -> None:
    with temporary.open("rb+") as file:
        os.fsync(file.fileno())
    _replace(temporary, path)
    if os.name == "posix":  # the rename too must outlive a power cut, before anything older is deleted
        folder = os.open(path.parent, os.O_RDONLY)
        with contextlib.suppress(OSError):  # some network file systems cannot sync a folder
            os.fsync(folder)
        os.close(folder)


def _replace(temporary: Path, path: Path) -> None:
    """Renames, and tries again for a while: Windows refuses while a reader, such as a virus scanner, has the file."""
    for seconds in _WAITS_SECONDS:
        try:
            temporary.replace(path)
            return
        except PermissionError:
            time.sleep(seconds)
    raise HeldOpen(f"{path} cannot be replaced; another program may have it open")


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)
