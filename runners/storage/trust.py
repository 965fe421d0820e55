"""Which imports this user has run or allowed. That is kept outside every run, so no file can vouch for itself."""

import contextlib
import hashlib
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from envs.literals import loosened
from envs.settings import InputError


class Risk(NamedTuple):
    """Something in a file that would import a module, run code or touch a file."""

    key: tuple[Any, ...]  # what is remembered
    text: str

    @property
    def mark(self) -> Path:
        """The empty file that shows that this risk is trusted. With one for each, the runs of a sweep need no lock."""
        digest = hashlib.sha256(json.dumps(loosened(self.key), sort_keys=True, default=repr).encode()).hexdigest()
        return platformdirs.user_data_path("qcade", appauthor=False) / "trusted" / digest

    @property
    def is_trusted(self) -> bool:
        return (self.key[0] == "import" and self.key[1] in sys.modules) or self.mark.exists()


def remember(risks: Iterable[Risk]) -> None:
    for risk in risks:
        with contextlib.suppress(OSError):  # a home that cannot be written only means being asked again
            risk.mark.parent.mkdir(parents=True, exist_ok=True)
            risk.mark.touch()


def untrusted(risks: Iterable[Risk], own: Iterable[Risk] = ()) -> Risk | None:
    """Returns the first risk that the user has neither run, nor allowed, nor just asked for as their `own`."""
    marks = {risk.mark for risk in own}
    return next((risk for risk in risks if not risk.is_trusted and risk.mark not in marks), None)


def require(risks: Iterable[Risk], origin: object, allow_imports: bool) -> None:
    """Refuses any risk that is not trusted. With `allow_imports`, all of them become trusted."""
    if allow_imports:
        remember(risks)
        return
    risk = untrusted(risks)
    if risk:
        raise InputError(
            f"{origin} {risk.text}. If you trust whoever made it, add --allow_imports once "
            "(in Python, allow_imports=True)."
        )
