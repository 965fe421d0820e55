"""A sweep folder: whose it is, who is using it, and the files that its jobs start from."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from envs.settings import InputError
from runners import migrations
from runners.config.user_code import SAVED_FOLDER
from runners.storage.atomic import write_bytes
from runners.storage.record import RECORD
from runners.storage.risks import importable
from runners.sweep.job import LOGS_FOLDER, Job, JobState, ShippedConfigs

LOCK = ".sweep-lock"


class SweepFolder:
    """The folder of a sweep or a search, with its sweep.json."""

    def __init__(self, path: Path, suite: str | None) -> None:
        """Refuses a folder that belongs to something else."""
        self.path = path
        self._record = path / "sweep.json"
        for folder in (path, *path.parents):
            if folder.exists() and not folder.is_dir():
                raise InputError(f"--sweep_dir={path}: {folder} is a file, not a folder.")
        if (path / RECORD).exists():
            raise InputError(f"--sweep_dir={path} is the folder of one run. Choose another.")
        record = self._read()
        # Seeds that are added later must be comparable. None where the sweep's first configs are unknown.
        self.shipped_configs: ShippedConfigs | None = record.get("shipped_configs", {})
        earlier = record.get("suite")
        if suite and earlier and suite != earlier:
            raise InputError(f"{path} holds a sweep of {earlier}, not {suite}. Give another --sweep_dir.")
        self._suite = suite or earlier

    def _read(self) -> dict[str, Any]:
        if not self._record.exists():
            return {}
        try:
            record = migrations.sweep_record(json.loads(self._record.read_bytes()), self._record)
            configs = record["shipped_configs"]
            return {"suite": record["suite"], "shipped_configs": None if configs is None else dict(configs)}
        except (OSError, ValueError, TypeError, KeyError):
            raise InputError(
                f"{self._record} is not one that Qcade can read. Remove it, or give another --sweep_dir."
            ) from None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other sweeps out. If nothing is written meanwhile, the folders that this made go again."""
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        lock = filelock.FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another sweep is running in {self.path}. Stop it, or use another --sweep_dir.") from None
        except OSError as error:
            raise InputError(f"--sweep_dir={self.path} cannot be written: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()
            if not self._record.exists():
                with contextlib.suppress(OSError):
                    (self.path / LOCK).unlink(missing_ok=True)
                    for folder in made:
                        folder.rmdir()

    def prepare(self, jobs: Sequence[Job]) -> None:
        """Writes sweep.json, and the config and modules that each unfinished job starts from."""
        if self.shipped_configs is not None:
            for job in jobs:
                self.shipped_configs = job.shipped_configs | self.shipped_configs
        record = {"format": migrations.FORMAT, "suite": self._suite, "shipped_configs": self.shipped_configs}
        files = {self._record: json.dumps(record, indent=2).encode() + b"\n"}
        for job in jobs:
            if job.state is not JobState.FINISHED:
                files[job.gin_file] = job.config_text.encode()
                files |= {job.gin_file.parent / SAVED_FOLDER / name: source for name, source in job.sources.items()}
                for path in importable(job.gin_file.parent):  # a sweep's folder may have come from a stranger
                    if path not in files:
                        path.unlink()
        for path, content in files.items():
            if not path.exists() or path.read_bytes() != content:
                write_bytes(path, content)
        (self.path / LOGS_FOLDER).mkdir(exist_ok=True)
