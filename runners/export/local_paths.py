"""Keeps the folders of this machine out of what is shared. A path is cut down to its last name."""

import ast
import contextlib
import dataclasses
import os
import re
import zipfile
from pathlib import Path, PureWindowsPath
from typing import Any

from runners.storage.hub import SCHEME
from runners.storage.policies import CARD, Card
from runners.system.paths import fixed

_FILE_BINDINGS = ("Transfer.policy", "Transfer.run", "Replay.warmup_policy", "Replay.demonstrations")
_ROOTED = re.compile(r"(file:|~\w*|\.\.?|[A-Za-z]:)?[/\\].*[^/\\]", re.DOTALL)


class LocalPaths:
    def __init__(self) -> None:
        self.found: dict[str, str] = {}  # what stands for each

    def value(self, value: Any, names_a_file: bool = False) -> Any:
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(map(self.value, value))
        if not isinstance(value, str) or value.startswith(SCHEME) or (name := PureWindowsPath(value).name) == value:
            return value
        if names_a_file or _ROOTED.match(value) or (name and os.path.exists(fixed(value))):
            return self.found.setdefault(value, name)
        return value

    def text(self, text: str) -> str:
        """With each path that was found so far replaced, where Python has quoted it."""
        for path, name in self.found.items():
            text = text.replace(repr(path), repr(name))
        return text

    def config(self, text: str) -> str:
        """Of a config.gin, which has one binding a line."""
        text = re.sub(r"^Experiment\.wandb *=.*\n", "", text, flags=re.MULTILINE)  # its author's account
        for name, literal in re.findall(r"^([\w.]+) *= *(.*)", text, re.MULTILINE):
            with contextlib.suppress(ValueError, SyntaxError):
                value = ast.literal_eval(literal)
                if name != "Gym.game" and (shared := self.value(value, name in _FILE_BINDINGS)) != value:
                    text = text.replace(literal, repr(shared))
        return text

    def card(self, card: Card) -> Card:
        return dataclasses.replace(
            card, bindings={name: v if name == "Gym.game" else self.value(v) for name, v in card.bindings.items()}
        )

    def policy(self, path: Path, card: Card) -> None:
        """Rewrites the file at `path`, if its `card` holds any."""
        if (shared := self.card(card)) == card:
            return
        with zipfile.ZipFile(path) as archive:
            members = [(member, archive.read(member)) for member in archive.infolist()]
        with zipfile.ZipFile(path, "w") as archive:
            for member, content in members:
                archive.writestr(member, shared.text() if member.filename == CARD else content)
