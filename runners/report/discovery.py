"""Finds the run folders, and the suites that sweeps name, under the folders a user gave."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envs.settings import InputError
from runners.config.suites import SUITES
from runners.report.text import printable
from runners.storage.folder import MOVED_ASIDE, RUN_FILES, RUN_SUBFOLDERS
from runners.storage.local_paths import LocalPaths
from runners.sweep.job import JOBS_FOLDER, LOGS_FOLDER
from runners.sweep.trials import SEARCH_FILE, History


@dataclass
class Found:
    runs: dict[str, Path] = field(default_factory=dict)  # by display name, which leaves out the shared parent folders
    suites: dict[str, list[Path]] = field(default_factory=dict)  # the sweep folders of each suite
    searches: dict[str, History] = field(default_factory=dict)  # by display name
    trials: dict[Path, str] = field(default_factory=dict)  # what its search calls a run folder
    problems: list[str] = field(default_factory=list)


def discover(folders: Sequence[Path]) -> Found:
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give run folders, or folders that hold them.")
    roots = [Path(os.path.abspath(folder)) for folder in folders]
    one_drive = len({root.anchor for root in roots}) == 1
    shared = Path(os.path.commonpath([root.parent for root in roots])) if one_drive else None
    found = Found()
    seen: set[Path] = set()
    for root in roots:
        for folder, is_sweep in _walk(root, seen):
            name = printable((folder.relative_to(shared) if shared else folder).as_posix())
            if is_sweep:
                _note_suite(folder, name, found)
                _note_search(folder, name, found)
            else:
                found.runs[name] = folder
    return found


def _walk(root: Path, seen: set[Path]) -> Iterator[tuple[Path, bool]]:
    """Yields each sweep folder (True) and each folder that is, or should have been, a run (False)."""
    unreadable: list[OSError] = []
    for parent, children, files in os.walk(root, followlinks=True, onerror=unreadable.append):
        folder = Path(parent)
        if (real := folder.resolve()) in seen:
            children.clear()
            continue
        seen.add(real)
        skipped: set[str] = set()
        if "sweep.json" in files:
            skipped = {JOBS_FOLDER, LOGS_FOLDER}
            yield folder, True
        elif RUN_FILES.intersection(files) or RUN_SUBFOLDERS.intersection(children) or not (files or children):
            skipped = {*RUN_SUBFOLDERS, "videos", "wandb"}
            yield folder, False
        children[:] = sorted(
            child for child in children if not (child in skipped or child.startswith(".") or MOVED_ASIDE.search(child))
        )
    yield from ((Path(error.filename), False) for error in unreadable)


def _note_search(folder: Path, name: str, found: Found) -> None:
    if not (folder / SEARCH_FILE).exists():
        return
    try:
        found.searches[name] = _shared(History.read(folder / SEARCH_FILE))
    except InputError:
        found.problems.append(f"{name}/{SEARCH_FILE} cannot be read, so its trials are shown as plain runs.")
        return
    for trial in found.searches[name].trials:
        found.trials |= {folder / run: f"trial {trial.number}" for run in trial.runs}
        found.trials |= {folder / run: f"trial {trial.number}, fresh seeds" for run in trial.fresh_runs}


def _shared(history: History) -> History:
    """With no local path in what the report shows of it."""
    local = LocalPaths()
    for trial in history.trials:
        trial.values, trial.reason = local.bindings(trial.values), local.text(trial.reason)
    history.space = {name: local.text(offered) for name, offered in history.space.items()}
    return history


def _note_suite(folder: Path, name: str, found: Found) -> None:
    try:
        suite = json.loads((folder / "sweep.json").read_text(encoding="utf-8-sig")).get("suite")
    except (OSError, ValueError, AttributeError):
        found.problems.append(f"{name}/sweep.json cannot be read, so its suite is unknown. Name one with --suite.")
        return
    if isinstance(suite, str) and suite in SUITES:
        found.suites.setdefault(suite, []).append(folder)
    elif suite:
        found.problems.append(f"{name}/sweep.json names the suite {suite!r}, which this version does not have.")
