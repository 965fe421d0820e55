"""Shipped configs improve. This knows what they said when a run began."""

import ast
import csv
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from envs.settings import InputError
from runners.config import shipped
from runners.config.gin_files import Binding, GinFiles, read_gin_files
from runners.storage import risks, trust
from runners.storage.record import read_record

ShippedCopies = dict[str, dict[str, str]]  # for each shipped config, its bindings as literals; run.json keeps this
# Release 0.1.0 kept none of that in run.json. A column for each of its configs, with includes resolved.
_FIRST_RELEASE = Path(__file__).with_name("first_release.csv")


def todays_copies(names: Sequence[str]) -> ShippedCopies:
    files = {name: read_gin_files([shipped.CONFIG_FOLDER / f"{name}.gin"]) for name in names}
    return {name: {binding.name: repr(binding.value) for binding in file.bindings} for name, file in files.items()}


def copies_of(run_dir: Path, names: Sequence[str]) -> ShippedCopies | None:
    """As they were when the run in `run_dir` began. None if there is no run, or if it began from others."""
    try:
        copies = read_record(run_dir).get("recipes")
    except InputError:
        return None
    if copies is None:
        copies = {name: first_release()[name] for name in names if name in first_release()}
    return copies if isinstance(copies, dict) and copies and list(copies) == list(dict.fromkeys(names)) else None


def with_copies(files: GinFiles, copies: ShippedCopies) -> GinFiles:
    """The user's own bindings, with `copies` in place of the shipped ones."""
    try:
        old = [
            Binding(name, ast.literal_eval(literal), f"{copy}.gin, as the run began", inherited=True)
            for copy, bindings in copies.items()
            for name, literal in bindings.items()
        ]
    except (ValueError, SyntaxError, AttributeError):
        raise InputError(f"The saved copy of {' and '.join(copies)}.gin is damaged.") from None
    before = list(itertools.takewhile(lambda binding: not binding.inherited, files.bindings))
    after = [binding for binding in files.bindings[len(before) :] if not binding.inherited]
    return with_saved_bindings(files, [*before, *old, *after], f"The saved copy of {' and '.join(copies)}.gin")


def with_saved_bindings(files: GinFiles, bindings: list[Binding], origin: object) -> GinFiles:
    """`bindings` came from a folder that may be a stranger's, so they may import nothing that `files` do not."""
    if risk := trust.untrusted(_risks(bindings), own=_risks(files.bindings)):
        raise InputError(f"{origin} {risk.text}, and the config that you named does not.")
    return dataclasses.replace(files, bindings=bindings)


def _risks(bindings: Sequence[Binding]) -> Iterator[trust.Risk]:
    values = {binding.name: binding.value for binding in bindings}
    yield from risks.in_bindings(values, game="the env")
    yield from risks.in_training(values)


@functools.cache
def first_release() -> ShippedCopies:
    rows = list(csv.DictReader(_FIRST_RELEASE.read_text(encoding="utf-8").splitlines()))
    return {name: {row["binding"]: row[name] for row in rows if row[name]} for name in list(rows[0])[1:]}
