"""What surrounds every command: its working directory, its errors, its signals and its pipes."""

import contextlib
import errno
import functools
import io
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TextIO

from envs.errors import EnvError, Failure
from envs.settings import InputError
from runners.system.paths import anchored
from runners.system.signals import SIGPIPE, exit_at_once_on_signals


def command(body: Callable[[Sequence[str]], int]) -> Callable[..., int]:
    """Turns `body(argv)` into a `main(argv=None)` that prints known errors and returns the exit status.

    The status is 2 for bad input, and 1 for a failure whose cause is known. Keras reads its backend and thread count
    when it is first imported, so a body must start the backend before it imports the rest.
    """

    @functools.wraps(body)
    @anchored()
    def main(argv: Sequence[str] | None = None) -> int:
        try:
            return body(sys.argv[1:] if argv is None else argv)
        except (InputError, Failure) as error:
            if isinstance(error, EnvError) and error.__cause__:
                traceback.print_exception(error.__cause__)
            print(f"Error: {error}", file=sys.stderr)
            return 1 if isinstance(error, Failure) else 2

    return main


class _ClosableStream:
    """An output stream whose reader may leave, as `head` does. That stops the command, and later output is dropped."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._stop_if_reader_left():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._stop_if_reader_left():
            self._stream.flush()

    @contextlib.contextmanager
    def _stop_if_reader_left(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EINVAL):  # a pipe, a terminal, a pipe on Windows
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            # Not the real SIGPIPE, which any socket of a user's env or of Ray would send too.
            stop = signal.getsignal(signal.SIGTERM)
            if callable(stop):
                stop(SIGPIPE, None)


def run_command(main: Callable[[], int]) -> NoReturn:
    """Runs a command as the whole of this process."""
    exit_at_once_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that its encoding lacks is no reason to end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.stdout, sys.stderr = _ClosableStream(sys.stdout), _ClosableStream(sys.stderr)
    status = main()
    sys.stdout.flush()
    sys.exit(status)
