"""The process of one job, on whichever machine this runs."""

import contextlib
import datetime
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from runners.config import shipped
from runners.sweep.job import Job
from runners.system.paths import start_folder


def python_path(job: Job) -> list[str]:
    """Returns the folders that a job imports from. A checkout need not be installed, nor be the working directory."""
    if (shipped.ROOT / "runners").is_dir():
        return [str(shipped.ROOT), *job.python_path]
    return list(job.python_path)


class TrainerProcess:
    """Starts a job's training in a new process, which writes to the job's log."""

    def __init__(self, job: Job, flags: Sequence[str] = (), cwd: Path | None = None) -> None:
        import_path = os.pathsep.join(filter(None, [*python_path(job), os.environ.get("PYTHONPATH")]))
        with job.log.open("a", encoding="utf-8") as log:
            print(f"--- {datetime.datetime.now():%Y-%m-%d %H:%M:%S} on {platform.node()}", file=log, flush=True)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "runners.sweep.tethered", *job.train_flags(), *flags],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=cwd or start_folder(),
                env=os.environ | {"PYTHONPATH": import_path, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
                # Out of the terminal's reach, so that only the sweep decides what a Ctrl-C means.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )

    def poll(self) -> int | None:
        """Returns the exit status, once there is one."""
        if self._process.returncode is None and self._process.poll() is not None:
            self._end_group()  # whatever a crashed trainer had started
        return self._process.returncode

    def stop(self) -> None:
        """Asks the run to save and exit."""
        if self._process.stdin:
            self._process.stdin.close()

    def kill(self) -> None:
        if self._process.returncode is None:
            self._process.kill()
            self._end_group()
            self._process.wait()

    def _end_group(self) -> None:
        self.stop()
        if hasattr(os, "killpg"):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
