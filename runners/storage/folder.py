"""A run folder: whose it is, who is using it, and the names in it."""

import contextlib
import datetime
import re
import sys
from pathlib import Path

import filelock

from envs.settings import InputError
from runners.config.gin_files import GinFiles
from runners.config.user_code import SAVED_FOLDER, UserCode
from runners.storage import risks, trust
from runners.storage.atomic import PARTIAL, write_bytes, writing
from runners.storage.record import CONFIG, RECORD, DamagedRun, RunRecord, read_bindings, read_config, read_record
from runners.storage.state_file import DAMAGE, checkpoint_paths, read_state
from runners.system.paths import fixed, shown

RUN_FILES = frozenset({RECORD, CONFIG, "episodes.csv", "evaluations.csv", "metrics.jsonl"})
RUN_SUBFOLDERS = frozenset({"checkpoints", "policies", "tensorboard"})
MOVED_ASIDE = re.compile(r"\.old-\d")
_LOCK = ".lock"
_HARMLESS = (_LOCK, PARTIAL, ".DS_Store", "Thumbs.db", "desktop.ini", ".ipynb_checkpoints")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = fixed(path)
        self.config = self.path / CONFIG
        self.checkpoints = self.path / "checkpoints"
        self._lock = filelock.FileLock(self.path / _LOCK, blocking=False)  # the system frees it when its holder dies

    def read_record(self) -> RunRecord | None:
        """Returns run.json, or None if the folder is free. Refuses a folder that is not ours."""
        for path in (self.path, *self.path.parents):
            if path.exists() and not path.is_dir():
                raise InputError(f"--run_dir={self.path}: {path} is a file, not a folder.")
        if not self.path.exists() or all(entry.name.startswith(_HARMLESS) for entry in self.path.iterdir()):
            return None
        try:
            return read_record(self.path)
        except DamagedRun as damage:
            with contextlib.suppress(DamagedRun):
                return self._rebuilt_record(str(damage))
        raise InputError(
            f"{self.path} holds files, but no readable run.json of Qcade's, so it is left alone. "
            "Choose another --run_dir."
        )

    def open_config(self, allow_imports: bool = False, keep_loaded: bool = False) -> GinFiles:
        """Reads config.gin, and runs its imports if the user trusts them.

        With `keep_loaded`, modules that the program has imported already stand in for the run's copies.
        """
        files = read_config(self.config)
        files.paths.clear()  # unlike a gin file that the user named, it vouches for no module beside it
        files.may_load_wrappers = not keep_loaded
        found = list(risks.in_bindings({binding.name: binding.value for binding in files.bindings}))
        must_import = bool(files.imports) and not (keep_loaded and files.imports.keys() <= sys.modules.keys())
        folders = [self.path.resolve() / SAVED_FOLDER]
        if must_import:
            # Users keep scripts of their own in a run's folder, so that is searched only if an import needs it.
            beside = {entry.name.partition(".")[0] for entry in self.path.iterdir()}
            if any(module.partition(".")[0] in beside for module in files.imports):
                folders.insert(0, self.path.resolve())
            found += risks.in_imports(files.imports)
            for folder in folders:
                found += risks.in_folder(folder)
        trust.require(found, shown(self.path), allow_imports)
        for module, origin in files.imports.items():
            if must_import:
                files.code.load_saved(module, folders, origin)
            else:
                files.code.note(module, folders)
        return files

    def write_record(self, record: RunRecord) -> None:
        write_bytes(self.path / RECORD, record.text().encode())

    def lock(self) -> None:
        if self._lock.is_locked:
            return
        try:
            self.path.resolve().mkdir(parents=True, exist_ok=True)  # a link may point to a folder yet to be made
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
        """Moves what is in the folder. The folder stays, since a link, a lock or somebody's shell may rest on it."""
        here = self.path.resolve()
        aside = here.with_name(f"{here.name}.old-{datetime.datetime.now():%Y%m%d-%H%M%S-%f}")
        # run.json goes last: while it is there, the folder is known to be ours.
        names = sorted({entry.name for entry in here.iterdir()} - {_LOCK}, key=lambda name: name == RECORD)
        try:
            with contextlib.ExitStack() as undo:
                aside.mkdir()
                undo.callback(aside.rmdir)
                for name in names:
                    undo.callback((here / name).rename(aside / name).rename, here / name)
                undo.pop_all()
        except OSError as error:
            raise InputError(
                f"--fresh cannot move the run in {self.path} to {aside}: {error.strerror}. Choose another --run_dir."
            ) from None
        return aside

    @writing()
    def remove_partial_files(self) -> None:
        """Deletes what a killed save left. It skips videos/, where --eval may be writing now."""
        for folder in ("", "policies", "checkpoints", "checkpoints/replay"):
            for path in (self.path / folder).glob(f"{PARTIAL}*"):
                path.unlink()

    def _rebuilt_record(self, damage: str) -> RunRecord:
        """Returns what config.gin and the newest whole checkpoint say: enough to continue, or to move the run aside."""
        bindings = read_bindings(self.path)
        modules = self.path / SAVED_FOLDER
        sources = {path.relative_to(modules).as_posix(): path.read_bytes() for path in modules.rglob("*.py")}
        fields = {
            "status": "stopped",
            "steps": bindings.get("Experiment.steps"),
            "seed": bindings.get("Experiment.seed"),
            "agent": bindings.get("Experiment.agent"),
            "game": bindings.get("Atari.game") or bindings.get("Gym.game"),
            "protocol": {},
            "name": self.path.resolve().name,
            "modules": UserCode(sources=sources).hashes,
            "damage": damage,
        }
        for path in checkpoint_paths(self.checkpoints):
            with contextlib.suppress(*DAMAGE, TypeError):
                state = read_state(path, arrays=False)
                recent = state["totals"]["recent"]
                progress = {
                    "step": state["loop"]["step"],
                    "episodes": state["totals"]["episodes"],
                    "seconds": state["seconds"],
                    "recent_score": sum(recent) / len(recent) if recent else None,
                }
                return RunRecord.from_fields(fields | progress)
        raise DamagedRun("it has no whole checkpoint")
