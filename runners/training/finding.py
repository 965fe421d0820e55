"""Finds the config and the run that a command means. A run that has begun continues under its own config.gin."""

import contextlib
import dataclasses
import glob
import re
from collections.abc import Sequence
from pathlib import Path

from envs import retro
from envs.game import Game
from envs.settings import InputError
from runners.config import shipped
from runners.config.gin_files import Binding, GinFiles, read_gin_files
from runners.config.resolve import cleaned, layered, resolve
from runners.storage import risks, trust
from runners.storage.folder import RunFolder
from runners.storage.record import RunRecord
from runners.system.paths import fixed, shown
from runners.training.continuation import (
    Difference,
    RunConflict,
    differences,
    listed,
    old_reading,
    over_saved_config,
    trusted_bindings,
)
from runners.training.request import Request, could_be_named, make_request

_MOST_SHOWN = 6
_SET_AT_LAUNCH = ("Experiment.schedule_steps",)


def read_source(
    gin_files: Sequence[str | Path],
    run_dir: Path | None = None,
    overrides: Sequence[Binding] = (),
    allow_imports: bool = False,
    keep_loaded: bool = False,
) -> GinFiles:
    """Reads the gin files that are named, or else the config of the run in `run_dir`, or else what flags imply."""
    if gin_files:
        return read_gin_files(gin_files)
    record = RunFolder(run_dir).read_record() if run_dir else None
    if run_dir and record:
        files = RunFolder(run_dir).open_config(allow_imports, keep_loaded)
        overridden = {binding.name for binding in overrides}
        in_force = {binding.name: binding.value for binding in files.bindings if binding.name not in overridden}
        trust.require(risks.in_training(in_force), shown(fixed(run_dir)), allow_imports)
        return dataclasses.replace(files, names=[record.name])
    return _implied_config(overrides, run_dir)


def _implied_config(overrides: Sequence[Binding], run_dir: Path | None) -> GinFiles:
    """Reads the shipped config that --agent or --game stands for, where no file is named."""
    flags = {binding.origin: binding.value for binding in overrides}
    if str(flags.get("--game")).startswith(retro.PREFIX) and flags.get("--agent") in (None, "ppo"):
        return read_gin_files(["retro"])
    if "--agent" not in flags:
        raise InputError("Say what to train, as in --gin_file=gin/pong_ddqn.gin. --list shows the shipped configs.")
    paper = read_gin_files([flags["--agent"]] if flags["--agent"] in shipped.CONFIGS else [])  # a typo is refused later
    if paper.names == ["ppo"] and any(binding.name == "Gym.game" for binding in overrides):
        request = make_request(paper, overrides, run_dir)
        has_begun = not run_dir and fixed(request.run_dir).exists()  # such a run keeps its settings
        if suits_mujoco_ppo(request.config[Game]) and not has_begun:
            return read_gin_files(["mujoco_ppo"])
    return paper


def suits_mujoco_ppo(game: Game) -> bool:
    """ppo.gin has the paper's settings for Atari, and the paper has others for continuous actions with no screen."""
    return game.spec().action_kind == "continuous" and not game.spec().is_image


def find_request(
    files: GinFiles, overrides: Sequence[Binding], run_dir: Path | None = None, fresh: bool = False
) -> Request:
    """Returns the request that continues the run which this command began, or that starts one if there is none."""
    if fresh:
        return make_request(files, overrides, run_dir)
    new_run = None
    with contextlib.suppress(InputError):  # the flags may make sense only under a run's own config
        new_run = make_request(files, overrides, run_dir)
    usual_dir = new_run.run_dir if new_run else run_dir

    for path in _candidate_folders(files, usual_dir, search=run_dir is None):
        with contextlib.suppress(InputError):
            request, conflicts = _continuing(files, overrides, path)
            is_ours = path == usual_dir or could_be_named(path.name, request, layered(files.bindings, overrides))
            if is_ours and not conflicts:
                return _with_note(request, new_run)
    if usual_dir and RunFolder(usual_dir).config.is_file():
        return _continuing(files, overrides, usual_dir)[0]  # the launch refuses it, and names what the user changed
    return new_run or make_request(files, overrides, run_dir)


def _candidate_folders(files: GinFiles, usual_dir: Path | None, search: bool) -> list[Path]:
    """Returns the run folders that the command may have made.

    A default folder is named after the flags that changed a shipped config, so a new release may name it otherwise.
    """
    folders = [usual_dir] if usual_dir else []
    if search and files.shipped_names:
        first_word = re.split(r"\W", files.names[0].lstrip("_"))[0][:100]
        others = fixed("runs").glob(f"{glob.escape(first_word)}*")
        folders += sorted(map(shown, others), key=lambda path: (-len(path.name), path))
    return [path for path in dict.fromkeys(folders) if RunFolder(path).config.is_file()]


def _continuing(files: GinFiles, overrides: Sequence[Binding], path: Path) -> tuple[Request, list[Difference]]:
    """Returns the command's request for the run in `path`, and the bindings in which the two disagree."""
    folder = RunFolder(path)
    record = folder.read_record()
    command = layered(files.bindings, overrides)
    saved = trusted_bindings(folder, {name: binding.value for name, binding in command.items()})
    if record and _began_from(record, files):
        bindings = over_saved_config(saved, files.bindings, overrides, record.own_bindings)
    else:  # all that the command says, or leaves to a default, is the user's own choice
        bindings = [*old_reading(saved), *files.bindings]
    try:
        request = make_request(dataclasses.replace(files, bindings=bindings), overrides, path)
    except InputError:
        _refuse_plain_conflicts(saved, layered(bindings, overrides), folder)
        raise
    return request, differences(resolve(saved), request.config, free=_SET_AT_LAUNCH)


def _began_from(record: RunRecord, files: GinFiles) -> bool:
    """Returns whether the run began from the shipped configs that `files` name."""
    if not files.shipped_names:
        return False
    if record.shipped_configs is None:
        return record.name == "+".join(files.names)
    return record.shipped_configs == list(dict.fromkeys(files.shipped_names))


def _refuse_plain_conflicts(saved: Sequence[Binding], bindings: dict[str, Binding], folder: RunFolder) -> None:
    """Another agent or game may not go with the run's settings at all. The cause to name is then that change."""
    changes = []
    for old in saved:
        new = bindings.get(old.name)
        if new and old.name in ("Experiment.agent", "Atari.game", "Gym.game") and cleaned(new) != old.value:
            changes.append(Difference(old.name, old.value, new.value))
    if changes:
        raise RunConflict(f"{folder.path} holds a run with other settings:\n{listed(changes)}")


def _with_note(request: Request, new_run: Request | None) -> Request:
    """Adds a note if a new run of the same command would have other settings."""
    details = ""
    if new_run:
        free = (*_SET_AT_LAUNCH, "Gym.scale_bytes")
        changes = [str(change) for change in differences(request.config, new_run.config, neutral=None, free=free)]
        if not changes:
            return request
        if len(changes) > _MOST_SHOWN:
            changes = [*changes[:_MOST_SHOWN], "and more"]
        details = f" ({'; '.join(changes)})"
    note = (
        f"What this command means has changed since the run began{details}. The run continues under its own "
        "config.gin. To train with today's settings, add --fresh."
    )
    return dataclasses.replace(request, notices=(*request.notices, note))
