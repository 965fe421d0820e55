"""Stopping on request. A handler only sets a flag, which the loop reads between iterations."""

import contextlib
import dataclasses
import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TextIO

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP") if hasattr(signal, name)]
_SIGPIPE = 13  # Windows has no name for it


@dataclasses.dataclass
class StopRequest:
    signal: int | None = None


def _heeded() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():
        return []
    return [s for s in _STOP_SIGNALS if s.name != "SIGHUP" or signal.getsignal(s) != signal.SIG_IGN]  # respect nohup


def exit_at_once_on_signals() -> None:
    """For when there is nothing to save. Every file is written atomically, so no moment is unsafe."""
    for number in _heeded():
        signal.signal(number, lambda number, frame: os._exit(128 + number))


@contextlib.contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    before = {number: signal.getsignal(number) or signal.SIG_DFL for number in _heeded()}

    def handle(number: int, frame: Any) -> None:
        request.signal = request.signal or number
        if number != _SIGPIPE:  # which may come from any thread
            signal.signal(signal.SIGINT, before[signal.SIGINT])  # a second Ctrl-C does not wait for the save

    for number in before:
        signal.signal(number, handle)
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Pipe:
    """A stream whose reader may leave, as `head` does. That acts as a stop signal, and what follows goes nowhere."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._heeding():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._heeding():
            self._stream.flush()

    @contextlib.contextmanager
    def _heeding(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EINVAL):  # a pipe, a terminal, a pipe on Windows
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            # Not the real SIGPIPE, which any socket of a user's env or of Ray would send too.
            if callable(stop := signal.getsignal(signal.SIGTERM)):
                stop(_SIGPIPE, None)


def run_command(main: Callable[[], int]) -> NoReturn:
    """Runs a command as the whole of this process."""
    exit_at_once_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that its encoding lacks is no reason to end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.stdout, sys.stderr = _Pipe(sys.stdout), _Pipe(sys.stderr)
    status = main()
    sys.stdout.flush()
    sys.exit(status)
