"""Runs runners.train, and makes it save and stop when its standard input closes.

The sweep closes that pipe to stop a run, and the system closes it if the sweep dies, on every platform.
"""

import os
import signal
import threading

from runners import train


def _stop_when_closed(pipe: int) -> None:
    try:
        os.read(pipe, 1)
    finally:
        signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    # Moved off descriptor 0, where a user's breakpoint would read it, and a waiting read blocks imports on Windows.
    threading.Thread(target=_stop_when_closed, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    train.run()
