"""Which run a command means."""

import argparse
import contextlib
import dataclasses
import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from agents.config import Config
from envs.settings import InputError
from runners import shipped
from runners.config.command_line import overrides
from runners.config.gin_files import Binding, GinFiles, read_gin_files
from runners.config.released import keep_reading
from runners.config.request import Request, make_request
from runners.config.resolve import resolve
from runners.recipes import Recipes, recipes_of, todays_recipes, with_recipes
from runners.storage.folder import RunFolder

# Whether a folder's name needs a digest depends on which other bindings exist, and releases add some.
_DIGEST = re.compile(r"-[0-9a-f]{6}$")
_MOST_SHOWN = 6


def request_from(arguments: argparse.Namespace) -> Request:
    run_dir = Path(arguments.run_dir).expanduser() if arguments.run_dir else None
    if arguments.gin_file:
        files = read_gin_files(arguments.gin_file)
    elif run_dir and (record := RunFolder(run_dir).read_record()):
        files = read_gin_files([RunFolder(run_dir).config])
        files.names = [record["name"]]
    elif arguments.agent:  # its paper's settings; a misspelt name is refused with the bindings
        files = read_gin_files([arguments.agent] if arguments.agent in shipped.CONFIGS else [])
    else:
        raise InputError("Say what to train, as in --gin_file=gin/pong_ddqn.gin. --list shows the shipped configs.")
    command = _Command(files, overrides(arguments), run_dir)
    return command.today() if arguments.fresh or arguments.check or not files.recipes else command.meant()


def saved_config(folder: RunFolder) -> Config:
    bindings = read_gin_files([folder.config], run_imports=False).bindings
    return resolve([binding._replace(inherited=True) for binding in bindings])


def differences(saved: Config, requested: Config, neutral: bool | None = False) -> list[str]:
    """A line for each. By default, only those that affect learning."""
    old, new = saved.bindings(neutral), requested.bindings(neutral)
    names = [name for name in old | new if old.get(name, ...) != new.get(name, ...)]
    shared = [name for name in names if name in old and name in new]  # the rest follow from these
    return [f"  {name} was {old.get(name, 'unused')!r}, now {new.get(name, 'unused')!r}\n" for name in shared or names]


class _Command:
    """The user's files and flags. A run keeps the shipped configs that it began with, and so its default folder."""

    def __init__(self, files: GinFiles, flags: Sequence[Binding], run_dir: Path | None) -> None:
        self._files, self._flags, self._run_dir = files, flags, run_dir
        self._todays = todays_recipes(files.recipes)
        self._made: dict[str, Request] = {}

    def today(self) -> Request:
        return self._under(self._todays)

    def meant(self) -> Request:
        """The run that this command began, if there is one."""
        try:
            today = self.today()
        except InputError:  # its flags may have made sense under an older recipe
            if earlier := next((request for request in self._earlier(None) if not _misfits(request)), None):
                return _noted(earlier, None)
            raise
        best = today
        for request in self._earlier(today.run_dir):
            if not (misfits := _misfits(request)):
                return _noted(request, today)
            if request.run_dir == today.run_dir and misfits < _misfits(today):
                best = request  # its refusal will name only what the user changed
        return best

    def _under(self, recipes: Recipes) -> Request:
        if (key := repr(recipes)) not in self._made:
            files = self._files if recipes == self._todays else with_recipes(self._files, recipes)
            self._made[key] = dataclasses.replace(make_request(files, self._flags, self._run_dir), recipes=recipes)
        return self._made[key]

    def _earlier(self, first: Path | None) -> Iterator[Request]:
        """For each run whose folder this command would have chosen, the request that it would have made."""
        stem = re.split(r"\W", self._files.names[0].lstrip("_"))[0][:100]
        others = () if self._run_dir else sorted(Path("runs").glob(f"{glob.escape(stem)}*"))
        for folder in dict.fromkeys(filter(None, (self._run_dir, first, *others))):
            with contextlib.suppress(InputError):
                if recipes := recipes_of(folder, self._files.recipes):
                    request = self._under(recipes)
                    if _DIGEST.sub("", request.run_dir.name) == _DIGEST.sub("", folder.name):
                        yield dataclasses.replace(request, run_dir=folder)


def _misfits(request: Request) -> float:
    """How many settings keep `request` from continuing the run in its folder."""
    try:
        saved = saved_config(RunFolder(request.run_dir))
    except InputError:
        return float("inf")
    lines = differences(saved, keep_reading(saved, request.config))
    return sum("Experiment.schedule_steps" not in line for line in lines)  # a launch takes that from the run


def _noted(request: Request, today: Request | None) -> Request:
    lines = [line.strip() for line in differences(request.config, today.config, neutral=None)] if today else []
    if today and not lines:
        return request
    shown = "; ".join(lines[:_MOST_SHOWN]) + "; and more" * (len(lines) > _MOST_SHOWN)
    notice = (
        f"The shipped {' and '.join(f'{name}.gin' for name in request.recipes)} has changed since this run began"
        f"{shown and f' ({shown})'}. The run continues under its own config.gin. To train with today's, add --fresh."
    )
    return dataclasses.replace(request, notices=(*request.notices, notice))
