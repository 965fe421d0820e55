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
from runners.config.released import old_behaviour
from runners.config.request import Request, make_request
from runners.config.resolve import resolve
from runners.paths import fixed, shown
from runners.recipes import Recipes, recipes_of, todays_recipes, with_recipes
from runners.storage import risks, trust
from runners.storage.folder import RunFolder

# Whether a folder's name needs a digest depends on which other bindings exist, and releases add some.
_DIGEST = re.compile(r"-[0-9a-f]{6}$")
_MOST_SHOWN = 6
NEW_RUN = "To start a new run, give another --run_dir, or add --fresh, which moves this one aside."


def request_from(arguments: argparse.Namespace) -> Request:
    run_dir = Path(arguments.run_dir).expanduser() if arguments.run_dir else None
    if arguments.gin_file:
        files = read_gin_files(arguments.gin_file)
    elif run_dir and (record := RunFolder(run_dir).read_record()):
        files = RunFolder(run_dir).open_config(arguments.allow_imports)
        files.names = [record["name"]]
    elif arguments.agent:  # its paper's settings; a misspelt name is refused with the bindings
        files = read_gin_files([arguments.agent] if arguments.agent in shipped.CONFIGS else [])
    else:
        raise InputError("Say what to train, as in --gin_file=gin/pong_ddqn.gin. --list shows the shipped configs.")
    return find_request(files, overrides(arguments), run_dir, anew=arguments.fresh or arguments.check)


def find_request(files: GinFiles, flags: Sequence[Binding], run_dir: Path | None, anew: bool) -> Request:
    command = _Command(files, flags, run_dir)
    return command.today() if anew else command.meant()


def saved_bindings(folder: RunFolder) -> list[Binding]:
    return [binding._replace(inherited=True) for binding in read_gin_files([folder.config], run_imports=False).bindings]


def saved_config(folder: RunFolder, asked: Config) -> Config:
    """Resolving a config builds its env, so this one may import only what `asked` does, or what the user trusts."""
    bindings = saved_bindings(folder)
    theirs = risks.in_bindings({binding.name: binding.value for binding in bindings})
    if risk := trust.untrusted(theirs, own=risks.in_bindings(asked.bindings())):
        raise InputError(f"{shown(folder.path)} holds a run with other settings: it {risk.text}. {NEW_RUN}")
    return resolve(bindings)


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
                return self._noted(earlier, None)
            raise
        best = today
        for request in self._earlier(today.run_dir):
            if not (misfits := _misfits(request)):
                return self._noted(request, today)
            if request.run_dir == today.run_dir and misfits < _misfits(today):
                best = request  # its refusal will name only what the user changed
        return best

    def _under(self, recipes: Recipes, kept: Sequence[Binding] = ()) -> Request:
        if (key := repr((recipes, [binding[:2] for binding in kept]))) not in self._made:
            files = self._files if recipes == self._todays else with_recipes(self._files, recipes)
            files = dataclasses.replace(files, bindings=[*kept, *files.bindings])
            self._made[key] = dataclasses.replace(make_request(files, self._flags, self._run_dir), recipes=recipes)
        return self._made[key]

    def _earlier(self, first: Path | None) -> Iterator[Request]:
        """For each run whose folder this command would have chosen, the request that it would have made."""
        stem = re.split(r"\W", "".join(self._files.names[:1]).lstrip("_"))[0][:100]
        others = () if self._run_dir else map(shown, sorted(fixed("runs").glob(f"{glob.escape(stem)}*")))
        for path in dict.fromkeys(filter(None, (self._run_dir, first, *others))):
            with contextlib.suppress(InputError):
                if (folder := RunFolder(path)).config.is_file():
                    recipes = recipes_of(folder.path, self._files.recipes) or self._todays
                    request = self._under(recipes, old_behaviour(saved_bindings(folder)))
                    if _DIGEST.sub("", request.run_dir.name) == _DIGEST.sub("", path.name):
                        yield dataclasses.replace(request, run_dir=path)

    def _noted(self, request: Request, today: Request | None) -> Request:
        lines = [line.strip() for line in differences(request.config, today.config, neutral=None)] if today else []
        if request.recipes == self._todays or (today and not lines):
            return request
        listed = "; ".join(lines[:_MOST_SHOWN]) + "; and more" * (len(lines) > _MOST_SHOWN)
        notice = (
            f"The shipped {' and '.join(f'{name}.gin' for name in request.recipes)} has changed since this run began"
            f"{listed and f' ({listed})'}. The run continues under its own config.gin. "
            "To train with today's, add --fresh."
        )
        return dataclasses.replace(request, notices=(*request.notices, notice))


def _misfits(request: Request) -> float:
    """How many settings keep `request` from continuing the run in its folder."""
    try:
        lines = differences(saved_config(RunFolder(request.run_dir), request.config), request.config)
    except InputError:
        return float("inf")
    return sum("Experiment.schedule_steps" not in line for line in lines)  # a launch takes that from the run
