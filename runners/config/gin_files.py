"""Reads gin files with gin's own parser, into a list that says where each binding came from.

Nothing is registered with gin, so there is no global state, and a process can hold many configs.
"""

import dataclasses
import numbers
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from gin.config_parser import BindingStatement, ImportStatement, IncludeStatement

from envs.settings import InputError, nearest
from runners import migrations
from runners.config import shipped
from runners.config.gin_text import Macro, parse
from runners.config.other_names import binding_hint
from runners.config.user_code import UserCode, folders_beside
from runners.system.paths import fixed, shown, start_folder

MAX_FILE_BYTES = 1_000_000
MAX_FILES = 200
MAX_TOTAL_BYTES = 2_000_000  # a file counts each time that it is included
MAX_VALUES = 1_000_000  # with macros written out; text counts by its characters


class Binding(NamedTuple):
    name: str  # such as Replay.capacity
    value: Any
    origin: str = ""  # such as "my.gin, line 3"
    inherited: bool = False  # from a shipped config, so dropped where it does not apply


@dataclasses.dataclass
class GinFiles:
    """The bindings of some files, in order, and the user's modules that those files imported."""

    bindings: list[Binding] = dataclasses.field(default_factory=list)
    code: UserCode = dataclasses.field(default_factory=UserCode)
    names: list[str] = dataclasses.field(default_factory=list)
    notices: list[str] = dataclasses.field(default_factory=list)
    shipped_names: list[str] = dataclasses.field(default_factory=list)  # that the user named or included
    paths: list[Path] = dataclasses.field(default_factory=list)  # of the user's own files
    imports: dict[str, str] = dataclasses.field(default_factory=dict)  # where each module is named, run or not
    may_load_wrappers: bool = True  # a program imports its own


def read_gin_files(names: Iterable[str | Path], run_imports: bool = True) -> GinFiles:
    """Reads the named files in order, with their includes and macros. It imports their modules if `run_imports`."""
    reader = _Reader(run_imports)
    for name in names:
        path = _find(str(name), [start_folder()], "--gin_file")
        reader.files.names.append(path.stem)
        reader.read(path, ())
    reader.files.bindings = [b._replace(value=reader.expand(b.value, b.origin)) for b in reader.files.bindings]
    for name, origin in reader.unused_macros.items():  # most likely a binding that lacks its part
        hint = binding_hint(name) or " A binding names its part, as in Experiment.steps = 1e6."
        raise InputError(f"{origin}: nothing uses %{name}.{hint}")
    return reader.files


class _Reader:
    def __init__(self, run_imports: bool) -> None:
        self.files, self._run_imports = GinFiles(), run_imports
        self._macros: dict[str, Any] = {}
        self.unused_macros: dict[str, str] = {}  # where each was defined
        self._opened = self._bytes = self._values = 0

    def read(self, path: Path, including: tuple[Path, ...]) -> None:
        """Adds one file's bindings. `including` holds the files through whose includes it was reached."""
        if any(path.samefile(earlier) for earlier in including):
            circle = " -> ".join(str(shown(file)) for file in (*including, path))
            raise InputError(f"These gin files include each other: {circle}.")
        name = shown(path)
        self._opened += 1
        if self._opened > MAX_FILES or path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{name}: a config may have {MAX_FILES} files, of {MAX_FILE_BYTES:,} bytes each, at most.")
        self._bytes += path.stat().st_size
        if self._bytes > MAX_TOTAL_BYTES:
            raise InputError(f"{name}: a config's files may have {MAX_TOTAL_BYTES:,} bytes in all, at most.")
        inherited = shipped.is_config(path)
        statements = _statements(path)
        imported = set()
        if not inherited:
            self.files.paths.append(path)
        elif not (including and shipped.is_config(including[-1])):
            self.files.shipped_names.append(path.stem)
        if not statements:  # most likely not saved yet
            self.files.notices.append(f"{name} is empty, or all comments, so it changes nothing.")
        for statement in statements:
            origin = f"{name}, line {statement.location.line_num}"
            if isinstance(statement, IncludeStatement):
                folders = [shipped.CONFIG_FOLDER] if inherited else [path.parent]
                self.read(_find(statement.filename, folders, f"{origin}: include"), (*including, path))
            elif isinstance(statement, ImportStatement):
                module = statement.partial_path() if statement.is_from else statement.module
                self.files.imports.setdefault(module, origin)
                if self._run_imports and module not in imported:
                    imported.add(module)
                    self.files.code.load(module, folders_beside(path), origin)
            elif isinstance(statement, BindingStatement):
                part = "/".join(filter(None, (statement.scope, statement.selector)))
                binding = f"{part}.{statement.arg_name}"
                if not statement.arg_name:
                    self._macros[part] = self.expand(statement.value, origin)
                    self.unused_macros[part] = origin
                elif binding not in migrations.REMOVED_BINDINGS:
                    self.files.bindings.append(Binding(binding, statement.value, origin, inherited))

    def expand(self, value: Any, origin: str) -> Any:
        """Returns `value` with each macro replaced by what it stands for."""
        try:
            return self._expanded(value, origin)
        except RecursionError:
            raise InputError(f"{origin}: this value is nested too deeply.") from None
        except TypeError:
            raise InputError(f"{origin}: the key of a dict cannot be a list or a dict.") from None

    def _expanded(self, value: Any, origin: str) -> Any:
        """Copies `value` and counts its size, since macros that each use the last one twice would fill the RAM."""
        self._values += 1 + (len(value) if isinstance(value, (str, bytes)) else 0)
        if self._values > MAX_VALUES:
            raise InputError(f"{origin}: with its macros written out, a config may hold {MAX_VALUES:,} values at most.")
        if isinstance(value, Macro):
            return self._expanded(self._macro(value, origin), origin)
        if isinstance(value, dict):
            return {self._expanded(key, origin): self._expanded(item, origin) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(self._expanded(item, origin) for item in value)
        return value

    def _macro(self, macro: Macro, origin: str) -> Any:
        if macro.name not in self._macros:
            raise InputError(f"{origin}: %{macro.name} is not defined.{nearest(macro.name, self._macros)}")
        self.unused_macros.pop(macro.name, None)
        value = self._macros[macro.name]
        if macro.negated and (isinstance(value, bool) or not isinstance(value, numbers.Real)):
            raise InputError(f"{origin}: -%{macro.name} needs a number, and %{macro.name} is {value!r:.100}.")
        return -value if macro.negated else value


def _find(name: str, folders: list[Path], asked_by: str) -> Path:
    """Returns the file `name` from one of `folders`, or else from the shipped configs or the working directory."""
    path = Path(name.replace("\\", "/")).expanduser()
    for candidate in (*(folder / path for folder in folders), shipped.find(name, "gin", ".gin"), fixed(path)):
        if candidate and candidate.is_file():
            return candidate
    neighbours = [str(path.with_name(other.name)) for other in (folders[0] / path).parent.glob("*.gin")]
    choices = [*neighbours, *(f"gin/{config}.gin" if path.suffix else config for config in shipped.CONFIGS)]
    raise InputError(f"{asked_by} {name}: there is no such file.{nearest(name, choices)}")


def _statements(path: Path) -> list[Any]:
    try:
        # Only comments are likely to hold bytes that are not UTF-8; `parse` refuses them in a value.
        return parse(path.read_text(encoding="utf-8-sig", errors="replace"), str(shown(path)))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
