"""Which run some gin files and bindings mean."""

import contextlib
import dataclasses
import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from envs import retro
from envs.game import Game
from envs.settings import InputError
from runners.config import shipped
from runners.config.gin_files import Binding, GinFiles, read_gin_files
from runners.config.released import old_behaviour
from runners.storage import risks, trust
from runners.storage.folder import RunFolder
from runners.system.paths import fixed, shown
from runners.training.continuation import differences, saved_bindings, saved_config
from runners.training.request import Request, make_request
from runners.training.shipped_copies import ShippedCopies, copies_of, todays_copies, with_copies

# Whether a folder's name needs a digest depends on which other bindings exist, and releases add some.
_DIGEST = re.compile(r"-[0-9a-f]{6}$")
_MOST_SHOWN = 6


def read_source(
    gin_files: Sequence[str | Path],
    run_dir: Path | None = None,
    overrides: Sequence[Binding] = (),
    allow_imports: bool = False,
    keep_loaded: bool = False,
) -> GinFiles:
    """The files that are named; or else the config of the run in `run_dir`; or else the one that suits `overrides`."""
    if gin_files:
        return read_gin_files(gin_files)
    if run_dir and (record := RunFolder(run_dir).read_record()):
        files = RunFolder(run_dir).open_config(allow_imports, keep_loaded)
        inherited = dict(binding[:2] for binding in files.bindings if all(binding.name != b.name for b in overrides))
        trust.require(risks.in_training(inherited), shown(fixed(run_dir)), allow_imports)
        # It may spell out a setting that has no effect, from a release that did not refuse that.
        bindings = [binding._replace(inherited=True) for binding in files.bindings]
        return dataclasses.replace(files, bindings=bindings, names=[record["name"]])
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
    """ppo.gin has the paper's settings for Atari, and the paper has others for these."""
    return game.spec().action_kind == "continuous" and not game.spec().is_image


def meant_request(
    files: GinFiles, overrides: Sequence[Binding], run_dir: Path | None = None, fresh: bool = False
) -> Request:
    """Of the run that these began, if there is one. `continuation.settled` then makes it fit to launch."""
    command = _Command(files, overrides, run_dir)
    return command.today() if fresh else command.meant()


class _Command:
    """The user's files and flags. A run keeps the shipped configs that it began with, and so its default folder."""

    def __init__(self, files: GinFiles, flags: Sequence[Binding], run_dir: Path | None) -> None:
        self._files, self._flags, self._run_dir = files, flags, run_dir
        self._todays = todays_copies(files.shipped_names)
        self._made: dict[str, Request] = {}

    def today(self) -> Request:
        return self._under(self._todays)

    def meant(self) -> Request:
        """The run that this command began, if there is one."""
        try:
            today = self.today()
        except InputError:  # its flags may have made sense under an older shipped config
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

    def _under(self, copies: ShippedCopies, kept: Sequence[Binding] = ()) -> Request:
        if (key := repr((copies, [binding[:2] for binding in kept]))) not in self._made:
            files = self._files if copies == self._todays else with_copies(self._files, copies)
            files = dataclasses.replace(files, bindings=[*kept, *files.bindings])
            self._made[key] = dataclasses.replace(make_request(files, self._flags, self._run_dir), copies=copies)
        return self._made[key]

    def _earlier(self, first: Path | None) -> Iterator[Request]:
        """For each run whose folder this command would have chosen, the request that it would have made."""
        stem = re.split(r"\W", "".join(self._files.names[:1]).lstrip("_"))[0][:100]
        others = () if self._run_dir else map(shown, sorted(fixed("runs").glob(f"{glob.escape(stem)}*")))
        for path in dict.fromkeys(filter(None, (self._run_dir, first, *others))):
            with contextlib.suppress(InputError):
                if (folder := RunFolder(path)).config.is_file():
                    copies = copies_of(folder.path, self._files.shipped_names) or self._todays
                    request = self._under(copies, old_behaviour(saved_bindings(folder)))
                    if _DIGEST.sub("", request.run_dir.name) == _DIGEST.sub("", path.name):
                        yield dataclasses.replace(request, run_dir=path)

    def _noted(self, request: Request, today: Request | None) -> Request:
        lines = [line.strip() for line in differences(request.config, today.config, neutral=None)] if today else []
        if request.copies == self._todays or (today and not lines):
            return request
        listed = "; ".join(lines[:_MOST_SHOWN]) + "; and more" * (len(lines) > _MOST_SHOWN)
        notice = (
            f"The shipped {' and '.join(f'{name}.gin' for name in request.copies)} has changed since this run began"
            f"{listed and f' ({listed})'}. The run continues under its own config.gin. "
            "To train with today's, add --fresh."
        )
        return dataclasses.replace(request, notices=(*request.notices, notice))


def _misfits(request: Request) -> float:
    """How many settings keep `request` from continuing the run in its folder."""
    try:
        saved = saved_config(RunFolder(request.run_dir), request.config)
    except InputError:
        return float("inf")
    return len(differences(saved, request.config, free=("Experiment.schedule_steps",)))  # a launch takes the run's
