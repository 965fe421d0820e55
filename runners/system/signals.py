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
        if number != SIGPIPE:  # which may come from any thread
            signal.signal(signal.SIGINT, before[signal.SIGINT])  # a second Ctrl-C does not wait for the save

    for number in before:
        signal.signal(number, handle)
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
