"""Finds the runs, the suites and the searches under the folders that a user named."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from envs.settings import InputError
from runners import migrations
from runners.config.suites import SUITES
from runners.report.text import printable
from runners.storage.folder import MOVED_ASIDE, RUN_FILES, RUN_SUBFOLDERS
from runners.storage.local_paths import LocalPaths
from runners.sweep.job import JOBS_FOLDER, LOGS_FOLDER
from runners.sweep.trials import SEARCH_FILE, History

_SWEEP_FILE = "sweep.json"


@dataclass
class FoundFolders:
    """What the folders hold. A name is a folder's path without the parents that all the folders share."""

    runs: dict[str, Path] = field(default_factory=dict)  # by name
    suites: dict[str, list[Path]] = field(default_factory=dict)  # the sweep folders of each suite
    searches: dict[str, History] = field(default_factory=dict)  # by name
    trials: dict[Path, str] = field(default_factory=dict)  # what its search calls each run folder
    problems: list[str] = field(default_factory=list)


def discover(folders: Sequence[Path]) -> FoundFolders:
    """Searches the folders at any depth. A folder that can be reached in two ways is found once."""
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give run folders, or folders that hold them.")
    roots = [Path(os.path.abspath(folder)) for folder in folders]
    on_one_drive = len({root.anchor for root in roots}) == 1
    shared_parent = Path(os.path.commonpath([root.parent for root in roots])) if on_one_drive else None
    found = FoundFolders()
    seen: set[Path] = set()
    for root in roots:
        for folder, kind in _walk(root, seen):
            shown = folder.relative_to(shared_parent) if shared_parent else folder
            name = printable(shown.as_posix())
            if kind == "sweep":
                _add_suite(folder, name, found)
                _add_search(folder, name, found)
            else:
                found.runs[name] = folder
    return found


def _walk(root: Path, seen: set[Path]) -> Iterator[tuple[Path, Literal["sweep", "run"]]]:
    """Yields each sweep and run folder. An empty or unreadable folder counts as a run, so that the report names it."""
    errors: list[OSError] = []
    for parent, children, files in os.walk(root, followlinks=True, onerror=errors.append):
        folder = Path(parent)
        real_path = folder.resolve()
        if real_path in seen:
            children.clear()
            continue
        seen.add(real_path)
        is_empty = not files and not children
        skipped: set[str] = set()
        if _SWEEP_FILE in files:
            skipped = {JOBS_FOLDER, LOGS_FOLDER}
            yield folder, "sweep"
        elif RUN_FILES.intersection(files) or RUN_SUBFOLDERS.intersection(children) or is_empty:
            skipped = {*RUN_SUBFOLDERS, "videos", "wandb"}
            yield folder, "run"
        children[:] = sorted(
            child for child in children if not (child in skipped or child.startswith(".") or MOVED_ASIDE.search(child))
        )
    for error in errors:
        yield Path(error.filename), "run"


def _add_suite(folder: Path, name: str, found: FoundFolders) -> None:
    path = folder / _SWEEP_FILE
    try:
        suite = migrations.sweep_record(json.loads(path.read_bytes()), path).get("suite")
    except (InputError, OSError, ValueError, TypeError, KeyError):
        found.problems.append(f"{name}/{_SWEEP_FILE} cannot be read, so its suite is unknown. Name one with --suite.")
        return
    if isinstance(suite, str) and suite in SUITES:
        found.suites.setdefault(suite, []).append(folder)
    elif suite:
        found.problems.append(f"{name}/{_SWEEP_FILE} names the suite {suite!r}, which this version does not have.")


def _add_search(folder: Path, name: str, found: FoundFolders) -> None:
    if not (folder / SEARCH_FILE).exists():
        return
    try:
        history = History.read(folder / SEARCH_FILE)
        _remove_local_paths(history)
    except InputError:
        found.problems.append(f"{name}/{SEARCH_FILE} cannot be read, so its trials are shown as plain runs.")
        return
    found.searches[name] = history
    for trial in history.trials:
        found.trials |= {folder / run: f"trial {trial.number}" for run in trial.runs}
        found.trials |= {folder / run: f"trial {trial.number}, fresh seeds" for run in trial.fresh_runs}


def _remove_local_paths(history: History) -> None:
    local_paths = LocalPaths()
    for trial in history.trials:
        trial.values = local_paths.bindings(trial.values)
        trial.reason = local_paths.text(trial.reason)
    history.space = {name: local_paths.text(offered) for name, offered in history.space.items()}
