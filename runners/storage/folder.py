"""A run folder: whose it is, who is using it, and its run.json."""

import datetime
import json
from pathlib import Path
from typing import Any

import filelock

from envs.settings import InputError
from runners.storage.atomic import PARTIAL, write_bytes

FORMAT = 1  # of run.json, checkpoints and policies
_LOCK = ".lock"
_HARMLESS = (_LOCK, PARTIAL, ".DS_Store", "Thumbs.db", "desktop.ini", ".ipynb_checkpoints")


def check_format(version: Any, path: Path) -> None:
    if not isinstance(version, int) or version > FORMAT:
        raise InputError(f"{path} has format {version}, and this Qcade reads up to format {FORMAT}. Upgrade Qcade.")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config, self.checkpoints = path / "config.gin", path / "checkpoints"
        self._lock = filelock.FileLock(path / _LOCK, blocking=False)  # the system frees it when its holder dies

    def read_record(self) -> dict[str, Any] | None:
        """run.json, or None if the folder is free. Refuses a folder that is not ours."""
        if blocker := next((p for p in (self.path, *self.path.parents) if p.exists() and not p.is_dir()), None):
            raise InputError(f"--run_dir={self.path}: {blocker} is a file, not a folder.")
        if not self.path.exists() or all(entry.name.startswith(_HARMLESS) for entry in self.path.iterdir()):
            return None
        try:
            record = json.loads((self.path / "run.json").read_bytes())
            check_format(record["format"], self.path / "run.json")
            record["status"], record["step"], record["protocol"]
        except (OSError, ValueError, TypeError, KeyError):
            raise InputError(
                f"{self.path} holds files, but no readable run.json of Qcade's, so it is left alone. "
                "Choose another --run_dir."
            ) from None
        return dict(record)

    def write_record(self, record: dict[str, Any]) -> None:
        write_bytes(self.path / "run.json", json.dumps({"format": FORMAT} | record, indent=2).encode() + b"\n")

    def lock(self) -> None:
        if self._lock.is_locked:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another process is training in {self.path}. Stop it, or use another --run_dir."
            ) from None
        except OSError as error:
            raise InputError(f"--run_dir={self.path} cannot be written: {error.strerror}.") from None

    def unlock(self) -> None:
        self._lock.release()

    def move_aside(self) -> Path:
        self.unlock()  # Windows cannot rename a folder that holds an open file
        here = self.path.resolve()
        return here.rename(here.with_name(f"{here.name}.old-{datetime.datetime.now():%Y%m%d-%H%M%S-%f}"))

    def remove_partial_files(self) -> None:
        """What a killed save left. videos/ is --eval's, which may be writing there now."""
        for folder in ("", "policies", "checkpoints", "checkpoints/replay"):
            for path in (self.path / folder).glob(f"{PARTIAL}*"):
                path.unlink()
