"""The user's own modules, which their gin files import."""

import dataclasses
import hashlib
import importlib
import sys
import traceback
from pathlib import Path

from envs.settings import InputError

SAVED_FOLDER = "modules"  # a run keeps copies here, beside its config.gin
_OURS = ("agents", "envs", "runners", "qcade", "__main__")


@dataclasses.dataclass
class UserCode:
    imports: list[str] = dataclasses.field(default_factory=list)
    sources: dict[str, bytes] = dataclasses.field(default_factory=dict)  # by path below the importing folder

    @property
    def hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(source).hexdigest() for name, source in sorted(self.sources.items())}

    def load(self, module: str, gin_file: Path, origin: str) -> None:
        """Imports `module` from beside `gin_file`, or from wherever Python finds it."""
        folders = [gin_file.resolve().parent, gin_file.resolve().parent / SAVED_FOLDER]
        sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path]
        importlib.invalidate_caches()
        try:
            importlib.import_module(module)
        except InputError:
            raise
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = "" if frame.filename.startswith("<") else f" ({frame.filename}, line {frame.lineno})"
            raise InputError(f"{origin}: import {module} fails: {type(error).__name__}: {error}{where}.") from None
        if module not in self.imports:
            self.imports.append(module)
        self._collect([*folders, Path.cwd()])

    def _collect(self, folders: list[Path]) -> None:
        """Every loaded module that was imported from one of `folders`, helpers included."""
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not file or name.partition(".")[0] in _OURS:
                continue
            stem = name.replace(".", "/")
            for relative in (f"{stem}.py", f"{stem}/__init__.py"):
                if any(Path(file) == folder / relative for folder in folders):
                    self.sources[relative] = Path(file).read_bytes()
