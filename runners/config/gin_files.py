"""Reads gin files with gin's own parser, into a list that says where each binding came from.

Nothing is registered with gin, so there is no global state, and a process can hold many configs.
"""

import dataclasses
import io
import re
import tokenize
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from gin.config_parser import BindingStatement, ConfigParser, ImportStatement, IncludeStatement, ParserDelegate

from envs.settings import InputError, nearest
from runners import shipped
from runners.config.user_code import UserCode

MAX_FILE_BYTES = 1_000_000
MAX_FILES = 200
_COMMENT_OR_STRING = re.compile(r"""#.*|(\w*)(['"])(.*?)\2""")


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


class _Macro(NamedTuple):
    name: str


class _Delegate(ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Any:
        raise ValueError(f"@{scoped_configurable_name}: Qcade takes plain values, such as names in quotes")

    def macro(self, macro_name: str) -> _Macro:
        return _Macro(macro_name)


def read_gin_files(names: Iterable[str | Path], run_imports: bool = True) -> GinFiles:
    reader = _Reader(run_imports)
    for name in names:
        path = _find(str(name), [Path()], "--gin_file")
        reader.files.names.append(path.stem)
        reader.read(path, ())
    reader.files.bindings = [b._replace(value=reader.expand(b.value, b.origin)) for b in reader.files.bindings]
    for name, origin in reader.unused_macros.items():  # most likely a binding that lacks its part
        raise InputError(f"{origin}: nothing uses %{name}. A binding names its part, as in Experiment.steps = 1e6.")
    return reader.files


class _Reader:
    def __init__(self, run_imports: bool) -> None:
        self.files, self._run_imports = GinFiles(), run_imports
        self._macros: dict[str, Any] = {}
        self.unused_macros: dict[str, str] = {}  # where each was defined
        self._opened = 0

    def read(self, path: Path, including: tuple[Path, ...]) -> None:
        if any(path.samefile(earlier) for earlier in including):
            raise InputError(f"These gin files include each other: {' -> '.join(map(str, (*including, path)))}.")
        self._opened += 1
        if self._opened > MAX_FILES or path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: a config may have {MAX_FILES} files, of {MAX_FILE_BYTES:,} bytes each, at most.")
        inherited, statements = shipped.is_config(path), _statements(path)
        if not statements:  # most likely not saved yet
            self.files.notices.append(f"{path} is empty, or all comments, so it changes nothing.")
        for statement in statements:
            origin = f"{path}, line {statement.location.line_num}"
            if isinstance(statement, IncludeStatement):
                folders = [shipped.CONFIG_FOLDER] if inherited else [path.parent]
                self.read(_find(statement.filename, folders, f"{origin}: include"), (*including, path))
            elif isinstance(statement, ImportStatement) and self._run_imports:
                self.files.code.load(statement.partial_path() if statement.is_from else statement.module, path, origin)
            elif isinstance(statement, BindingStatement):
                name = "/".join(filter(None, (statement.scope, statement.selector)))
                if statement.arg_name:
                    self.files.bindings.append(
                        Binding(f"{name}.{statement.arg_name}", statement.value, origin, inherited)
                    )
                else:
                    self._macros[name], self.unused_macros[name] = self.expand(statement.value, origin), origin

    def expand(self, value: Any, origin: str) -> Any:
        if isinstance(value, _Macro):
            if value.name not in self._macros:
                raise InputError(f"{origin}: %{value.name} is not defined.{nearest(value.name, self._macros)}")
            self.unused_macros.pop(value.name, None)
            return self._macros[value.name]
        if isinstance(value, dict):
            return {key: self.expand(item, origin) for key, item in value.items()}
        return type(value)(self.expand(item, origin) for item in value) if isinstance(value, (list, tuple)) else value


def _find(name: str, folders: list[Path], asked_by: str) -> Path:
    """Beside the asker, then among the shipped configs, then in the working directory."""
    path = Path(name.replace("\\", "/")).expanduser()
    for candidate in (*(folder / path for folder in folders), shipped.find(name, "gin", ".gin"), path):
        if candidate and candidate.is_file():
            return candidate
    neighbours = [str(path.with_name(other.name)) for other in (folders[0] / path).parent.glob("*.gin")]
    choices = [*neighbours, *(f"gin/{config}.gin" if path.suffix else config for config in shipped.CONFIGS)]
    raise InputError(f"{asked_by} {name}: there is no such file.{nearest(name, choices)}")


def _statements(path: Path) -> list[Any]:
    try:
        # Only comments are likely to hold bytes that are not UTF-8; `parse` refuses them in a value.
        return parse(path.read_text(encoding="utf-8-sig", errors="replace"), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def parse(text: str, source: str) -> list[Any]:
    if "\0" in text:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.")
    # Gin reads indentation only inside `Part:` blocks, but Python's tokenizer would insist on it everywhere.
    if not re.search(r"^\s*[\w.]+\s*:\s*(#.*)?$", text, re.MULTILINE):
        text = re.sub(r"^[ \t]+", "", text, flags=re.MULTILINE)
    parser = None
    try:
        parser = ConfigParser(io.StringIO(_COMMENT_OR_STRING.sub(_as_meant, text) + "\n"), _Delegate())
        statements = []
        while statement := parser.parse_statement():  # iterating would take a file that ends too soon for a whole one
            statements.append(statement)
        return statements
    except (SyntaxError, tokenize.TokenError, ValueError, TypeError, RecursionError, StopIteration) as error:
        lines = text.split("\n")
        number = getattr(error, "lineno", None) or (parser.current_token.start[0] if parser else 1)
        number = min(number, len(text.rstrip().split("\n")))
        reason, hint = str(error.args[0] if error.args else error).partition("\n")[0].rstrip(".") or "it ends early", ""
        if "parse value" in reason or "malformed node" in reason:
            reason, hint = "the value cannot be read", " Text needs quotes, and True and False a capital."
        raise InputError(f"{source}, line {number}: {reason}, in: {lines[number - 1].strip()[:200]}.{hint}") from None


def _as_meant(match: re.Match[str]) -> str:
    """A lone backslash belongs to a Windows path: as an escape, it would silently become a control character."""
    if match[2] and "\ufffd" in match[3]:
        raise ValueError("a value is not UTF-8 text; save the file as UTF-8")
    is_path = match[2] and not match[1] and "\\" in match[3].replace("\\\\", "")
    return repr(match[3]) if is_path else match[0]
