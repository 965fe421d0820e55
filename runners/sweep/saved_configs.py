"""Keeps a sweep on the shipped configs that it began with, so that runs added later compare with the first ones."""

import ast
import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

from envs.literals import literal
from envs.settings import InputError
from runners.config import shipped
from runners.config.gin_files import Binding, GinFiles, read_gin_files
from runners.storage import risks, trust
from runners.storage.folder import RunFolder
from runners.storage.record import read_config
from runners.sweep.job import JOBS_FOLDER, ShippedConfigs


def shipped_today(names: Sequence[str]) -> ShippedConfigs:
    """Returns the named configs as this Qcade ships them."""
    configs = {}
    for name in names:
        bindings = read_gin_files([shipped.CONFIG_FOLDER / f"{name}.gin"]).bindings
        configs[name] = {binding.name: literal(binding.value) for binding in bindings}
    return configs


def with_saved_copies(files: GinFiles, configs: ShippedConfigs, sweep_dir: Path) -> GinFiles:
    """Returns `files` with the sweep's own copies of the shipped `configs` in place of today's."""
    origin = f"The saved copy of {' and '.join(configs)}.gin in {sweep_dir}"
    try:
        saved = [
            Binding(name, ast.literal_eval(text), origin, inherited=True)
            for bindings in configs.values()
            for name, text in bindings.items()
        ]
    except (ValueError, SyntaxError, AttributeError):
        raise InputError(f"{origin} is damaged.") from None
    before = list(itertools.takewhile(lambda binding: not binding.inherited, files.bindings))
    after = [binding for binding in files.bindings[len(before) :] if not binding.inherited]
    return with_saved_bindings(files, [*before, *saved, *after], origin)


def with_saved_bindings(files: GinFiles, bindings: list[Binding], origin: object) -> GinFiles:
    """Returns `files` with `bindings` from a folder. The folder may be a stranger's, so they may add no risk."""

    def risks_of(some: Sequence[Binding]) -> list[trust.Risk]:
        values = {binding.name: binding.value for binding in some}
        return [*risks.in_bindings(values, game="the env"), *risks.in_training(values)]

    risk = trust.untrusted(risks_of(bindings), own=risks_of(files.bindings))
    if risk:
        raise InputError(f"{origin} {risk.text}, and the config that you named does not.")
    return dataclasses.replace(files, bindings=bindings)


def saved_job_config(sweep_dir: Path, job_name: str) -> tuple[Path, list[Binding]] | None:
    """Returns the path and bindings of the config that a job was planned with before, or None if there is none."""
    paths = [RunFolder(sweep_dir / job_name).config, *(sweep_dir / JOBS_FOLDER / job_name).glob("*.gin")]
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        return None
    try:
        return path, read_config(path).bindings
    except InputError:
        return None  # damage fails this run alone, with the reason in its log
