"""Keeps a machine's folders out of what is shared: exports, reports and W&B. A path is cut down to its last name."""

import ast
import contextlib
import os
import re
from pathlib import PureWindowsPath
from typing import Any

from envs.literals import literal, mapped
from runners.system.paths import fixed

_FILE_BINDINGS = ("Transfer.policy", "Transfer.run", "Replay.warmup_policy", "Replay.demonstrations")
_WORD = r"""(?:[^/\\\s"'<>|,;=:?*]|=(?![/\\~]))++"""
_PATH = re.compile(
    rf"""(?:(?<![\w/\\.~<)\]-])(?<!:(?=//))|(?<=://)|(?<=:///)|(?<=\ -\w)|(?<=^-\w))  # not inside a word or a URL
    (?P<root>~\w*|\.\.?|[A-Za-z]:(?!//)|\\(?=\\))?
    [/\\]+(?:{_WORD}(?:\ (?![-~]){_WORD})*[/\\]+)*  # folders, whose names may hold spaces
    {_WORD}[/\\]*""",
    re.VERBOSE,
)
_URL = re.compile(r"\w\w+://[^/\s]\S*$")
_HOMES = ("home", "Users", "root")


def _is_local(path: re.Match[str]) -> bool:
    """Returns whether a match is a path on a machine. A ROS topic such as /camera/rgb is none, nor is a device."""
    if path["root"] is not None:
        return True
    first, *rest = re.split(r"[/\\]+", path[0].strip("/\\"))
    if not path[0].startswith("/") or not rest or first == "dev":
        return False
    # A path of another machine shows by its home or by its file's suffix.
    return first in _HOMES or os.path.isdir(f"/{first}") or bool(PureWindowsPath(rest[-1]).suffix)


class LocalPaths:
    """Cuts paths down to their last name, and remembers those that it has cut."""

    def __init__(self) -> None:
        self.found: dict[str, str] = {}  # what stands for each

    def text(self, text: str) -> str:
        """Returns `text` with every path in it cut, wherever it stands."""

        def shared(path: re.Match[str]) -> str:
            if not _is_local(path):
                return path[0]
            follows_scheme = text.endswith("://", 0, path.start())  # as in sqlite:///maps.db
            return f"/{self._cut(path[0])}" if follows_scheme else self._cut(path[0])

        return _PATH.sub(shared, text)

    def binding(self, name: str, value: Any) -> Any:
        """Returns a binding's value with the paths cut in all of its texts and keys."""
        if name == "Gym.game":
            return value
        return mapped(value, lambda item: self._item(item, name in _FILE_BINDINGS) if isinstance(item, str) else item)

    def bindings(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.binding(name, value) for name, value in values.items()}

    def config(self, text: str) -> str:
        """Returns the text of a config.gin with its paths cut, and without its W&B project."""
        text = re.sub(r"^Experiment\.wandb *=.*\n", "", text, flags=re.MULTILINE)  # its author's account
        for name, written in re.findall(r"^([\w.]+) *= *(.*)", text, re.MULTILINE):
            with contextlib.suppress(ValueError, SyntaxError):
                value = ast.literal_eval(written)
                shared = self.binding(name, value)
                if shared != value:
                    text = text.replace(written, literal(shared))
        return text

    def run_name(self, name: str) -> str:
        """Returns a run's name without the folders found so far. It is made of bindings, with `_` for each slash."""
        folders = {folder for path in self.found for folder in PureWindowsPath(path).parents if folder.name}
        for folder in sorted(map(str, folders), key=len, reverse=True):
            for unsafe in (r"[^\w.=+-]+", r"[^A-Za-z0-9_.=+-]+"):  # of a lone run, and of a sweep's
                spelled = re.escape(re.sub(unsafe, "_", folder).strip("_"))
                name = re.sub(rf"(?<=[=_]){spelled}_", "", name)
        return name

    def _item(self, text: str, names_a_file: bool) -> str:
        if _URL.match(text) or PureWindowsPath(text).name in (text, ""):
            return text
        return self._cut(text) if names_a_file or _is_relative_path(text) else self.text(text)

    def _cut(self, path: str) -> str:
        return self.found.setdefault(path, PureWindowsPath(path).name)


def _is_relative_path(text: str) -> bool:
    return not os.path.isabs(text) and not text.startswith("~") and os.path.exists(fixed(text))
