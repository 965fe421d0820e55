"""What a sweep does on a node of a Ray cluster. It imports no backend, so that it starts fast and stays small."""

import platform
import time
from pathlib import Path

import filelock

from envs.settings import InputError
from runners.storage.folder import RunFolder
from runners.sweep.folder import LOCK
from runners.sweep.job import Job
from runners.sweep.process import TrainerProcess

_POLL_SECONDS = 0.5
_LOCK_WAIT_SECONDS = 300  # NFS frees a dead client's locks when its lease ends, by default after 90 s


def storage_fault(probe: Path) -> str | None:
    """Returns why this node cannot share the sweep folder, or None. The sweep holds its lock, and has made `probe`."""
    if not probe.is_dir():
        return "does not see the same folder at that path"
    try:
        (probe / platform.node()).write_bytes(b"written")
        with filelock.FileLock(probe.parent / LOCK, blocking=False):
            return "does not see this machine's file locks, which keep two nodes out of one run"
    except filelock.Timeout:
        return None
    except OSError as error:
        return f"cannot write or lock files there ({error.strerror})"


class JobActor:
    """The Ray actor that holds one job's resources and process. If the actor dies, the process saves and stops."""

    def __init__(self, job: Job, flags: list[str], cwd: Path) -> None:
        self._job = job
        self._flags = flags
        self._cwd = cwd
        self._process: TrainerProcess | None = None
        self._deadline = time.monotonic() + _LOCK_WAIT_SECONDS

    def poll(self, stop: bool) -> tuple[str, int | None]:
        """Returns this node's name, and the exit status once there is one. The first call starts the run."""
        if self._process is None:
            if stop:
                return platform.node(), 0
            if self._is_free() or time.monotonic() > self._deadline:
                cwd = self._cwd if self._cwd.is_dir() else self._job.sweep_dir
                self._process = TrainerProcess(self._job, self._flags, cwd)
        elif stop:
            self._process.stop()
        time.sleep(_POLL_SECONDS)
        status = self._process.poll() if self._process else None
        return platform.node(), status

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def _is_free(self) -> bool:
        """Returns whether the run is unlocked. Its last process may still be saving, on a node that Ray gave up."""
        folder = RunFolder(self._job.run_dir)
        try:
            if folder.path.exists():
                folder.lock()
        except InputError:
            return False
        folder.unlock()
        return True
