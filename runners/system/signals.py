"""Stopping on request. A handler only sets a flag, which the loop reads between iterations."""

import contextlib
import dataclasses
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP") if hasattr(signal, name)]
SIGPIPE = 13  # Windows has no name for it


@dataclasses.dataclass
class StopRequest:
    """Holds the number of the first stop signal that has arrived, if any."""

    signal: int | None = None


def _signals_to_handle() -> list[signal.Signals]:
    """Returns the stop signals that this thread should handle. Only the main thread can handle any."""
    if threading.current_thread() is not threading.main_thread():
        return []
    ignores_hangup = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # under nohup
    return [number for number in _STOP_SIGNALS if not (ignores_hangup and number.name == "SIGHUP")]


def exit_at_once_on_signals() -> None:
    """Makes a stop signal end the process at once. Every file is written atomically, so no moment is unsafe."""
    for number in _signals_to_handle():
        signal.signal(number, lambda number, frame: os._exit(128 + number))


@contextlib.contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """Yields a request that a stop signal sets, so that the block can save before it stops."""
    request = StopRequest()
    before = {number: signal.getsignal(number) or signal.SIG_DFL for number in _signals_to_handle()}

    def handle(number: int, frame: Any) -> None:
        request.signal = request.signal or number
        if number != SIGPIPE:  # which may come from any thread
            signal.signal(signal.SIGINT, before[signal.SIGINT])  # a second Ctrl-C does not wait for the save

    for number in before:
        signal.signal(number, handle)
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
