"""The user's own modules, which their gin files import."""

import contextvars
import dataclasses
import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

from envs.settings import InputError
from runners.system.paths import start_folder

SAVED_FOLDER = "modules"  # a run keeps copies here, beside its config.gin
IMPORTING_SAVED_RUN = contextvars.ContextVar("importing_saved_run", default=False)
_OURS = ("agents", "envs", "runners", "qcade", "__main__")


@dataclasses.dataclass
class UserCode:
    """The names that a run imports, and the source of each of the user's modules, which the run keeps."""

    imports: list[str] = dataclasses.field(default_factory=list)
    sources: dict[str, bytes] = dataclasses.field(default_factory=dict)  # by path below the importing folder

    @property
    def hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(source).hexdigest() for name, source in sorted(self.sources.items())}

    def load(self, module: str, folders: list[Path], origin: str) -> None:
        """Imports `module` from one of `folders`, or from wherever Python finds it, or from the working directory."""
        _refuse_taken_name(module.partition(".")[0], folders, origin)
        sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path]
        if module not in sys.modules:
            search_working_directory()
        # No __pycache__: a refused command must change no file, and a stale one could hide an edit.
        wrote_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            importlib.import_module(module)
        except InputError as error:
            raise InputError(f"{origin}: import {module}: {error}") from None
        except Exception as error:
            if module.partition(".")[0] == "dopamine":
                raise InputError(
                    f"{origin}: this is a config for Dopamine. Delete its imports; docs/configs.md gives our names."
                ) from None
            where = _last_line_of_theirs(error, folders)
            raise InputError(f"{origin}: import {module} fails: {type(error).__name__}: {error}{where}.") from None
        finally:
            sys.dont_write_bytecode = wrote_no_bytecode
        self.note(module, folders)

    def load_saved(self, module: str, folders: list[Path], origin: str) -> None:
        """Imports a module of a saved run. Unlike new code, it may register a name that Qcade has taken since."""
        context = contextvars.copy_context()
        context.run(IMPORTING_SAVED_RUN.set, True)
        context.run(self.load, module, folders, origin)

    def note(self, module: str, folders: list[Path]) -> None:
        """Records that the run imports `module`, which is loaded, and keeps its source."""
        if module not in self.imports:
            self.imports.append(module)
        self.sources |= _loaded_from(folders)

    def load_if_theirs(self, module: str, gin_files: Iterable[Path], origin: str) -> None:
        """Imports a module that a value names, if it lies beside one of `gin_files`. The run keeps a copy of it."""
        if module in self.imports:
            return
        for gin_file in gin_files:
            if _holds(gin_file.resolve().parent, module):
                self.load(module, folders_beside(gin_file), origin)
                return


def folders_beside(gin_file: Path) -> list[Path]:
    """Returns the folders in which a gin file's imports are looked for."""
    return [gin_file.resolve().parent, gin_file.resolve().parent / SAVED_FOLDER]


def is_in_working_directory(module: str) -> bool:
    """Returns whether only the working directory has `module`.

    A file that is named like an installed module must not put the whole folder on Python's path.
    """
    top = module.partition(".")[0]
    return _holds(start_folder(), module) and top not in sys.modules and importlib.util.find_spec(top) is None


def search_working_directory() -> None:
    """Puts the working directory last on Python's path. Only an import that the user asked for does that."""
    if str(start_folder()) not in sys.path:
        sys.path.append(str(start_folder()))
    importlib.invalidate_caches()


def _holds(folder: Path, module: str) -> bool:
    return all(map(str.isidentifier, module.split("."))) and any(_sources_of(module, [folder]))


def _refuse_taken_name(name: str, folders: list[Path], origin: str) -> None:
    """Refuses a module such as envs.py, for which Python would hand back the one that it has loaded already."""
    theirs, loaded = next(_sources_of(name, folders), None), sys.modules.get(name)
    if theirs is None or loaded is None:
        return
    file = getattr(loaded, "__file__", None)
    if not (file and Path(file).is_file() and Path(file).read_bytes() == theirs[1]):
        raise InputError(
            f"{origin}: import {name} cannot load your {theirs[0]}: another module has that name "
            f"({file or 'built in'}). Rename yours."
        )


def _sources_of(name: str, folders: list[Path]) -> Iterator[tuple[str, bytes]]:
    """Yields the relative path and the source of each file in `folders` that could be the module `name`."""
    for folder in folders:
        for relative in _relative_paths(name):
            if (folder / relative).is_file():
                yield relative, (folder / relative).read_bytes()


def _relative_paths(name: str) -> tuple[str, str]:
    stem = name.replace(".", "/")
    return f"{stem}/__init__.py", f"{stem}.py"


def _loaded_from(folders: list[Path]) -> dict[str, bytes]:
    """Returns the source of each loaded module that lies in `folders` or the working directory, by relative path."""
    sources, roots = {}, [*folders, start_folder()]
    saved = {path.relative_to(at).as_posix() for at in folders if at.name == SAVED_FOLDER for path in at.rglob("*.py")}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not file or name.partition(".")[0] in _OURS or module is sys.modules["__main__"]:
            continue
        for relative in _relative_paths(name):
            if (relative in saved or any(file == str(root / relative) for root in roots)) and Path(file).is_file():
                sources[relative] = Path(file).read_bytes()
    return sources


def _last_line_of_theirs(error: Exception, folders: list[Path]) -> str:
    """Returns the file and line where the user's code failed. The deepest frame may lie in a library."""
    frames = [f for f in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in f.filename]
    theirs = [frame for frame in frames if Path(frame.filename).parent in folders] or frames
    return f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
