"""Checks a request against what is on disk: it starts a run, continues one, or goes on from another's checkpoint."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agents.config import Config
from agents.networks.transfer import Transfer
from envs.game import Game
from envs.settings import InputError
from runners import migrations
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding
from runners.config.resolve import GAME_BINDINGS, layered, resolve, schedule_steps, with_schedule_steps
from runners.storage import risks, trust
from runners.storage.folder import RunFolder
from runners.storage.record import RunRecord, read_config
from runners.system.paths import shown
from runners.training.request import Request

# A run may differ in these from the one that it goes on from. They shape nothing that a checkpoint holds.
_FREE_AFTER_A_CHECKPOINT = (
    "Exploration.",
    "PolicyGradient.",
    "PPO.",
    "PQN.",
    "Munchausen.",
    "OrnsteinUhlenbeck.",
    "TD3.",
    "TwinCritics.",
    "SAC.target_entropy",
    "Optimizer.learning_rate",
    "Optimizer.epsilon",
    "Optimizer.max_gradient_norm",
    "Optimizer.weight_decay",
    "Optimizer.decay_biases",
    "Optimizer.adam_betas",
    "QLearning.discount",
    "Replay.batch_size",
    "Replay.priority_beta",
    "Rollout.epochs",
    "Rollout.minibatches",
    "Experiment.schedule_steps",
    "Transfer.run",
)
_NEEDED_TO_LEARN = ("Optimizer.learning_rate", "PPO.clip_range")
_UNUSED = "unused"


class RunConflict(InputError):
    """The request cannot continue the run in its folder. `reason` says why, without the advice."""

    def __init__(self, reason: str, more_advice: str = "") -> None:
        advice = "To start a new run, give another --run_dir, or add --fresh, which moves this one aside."
        super().__init__(f"{reason}{advice}{more_advice}")
        self.reason = reason


class Difference(NamedTuple):
    name: str
    before: Any
    now: Any

    def __str__(self) -> str:
        return f"{self.name} was {self.before!r}, now {self.now!r}"


def differences(
    saved: Config, requested: Config, neutral: bool | None = False, free: tuple[str, ...] = ()
) -> list[Difference]:
    """Returns the bindings that differ, but for names that start with one of `free`.

    By default, only those that affect learning count. A binding that only one config uses is left out where another
    difference explains it.
    """
    old, new = saved.bindings(neutral), requested.bindings(neutral)
    names = [name for name in old | new if old.get(name, ...) != new.get(name, ...) and not name.startswith(free)]
    causes = [name for name in names if (name in old and name in new) or name in GAME_BINDINGS]
    return [Difference(name, old.get(name, _UNUSED), new.get(name, _UNUSED)) for name in causes or names]


def listed(changes: Sequence[Difference]) -> str:
    return "".join(f"  {change}\n" for change in changes)


def trusted_bindings(folder: RunFolder, own: dict[str, Any]) -> list[Binding]:
    """Returns the run's saved bindings. Resolving them builds an env, so they may import only what `own` do.

    What the user has run or allowed before passes too.
    """
    bindings = read_config(folder.config).bindings
    theirs = risks.in_bindings({binding.name: binding.value for binding in bindings})
    risk = trust.untrusted(theirs, own=risks.in_bindings(own))
    if risk:
        raise RunConflict(f"{shown(folder.path)} holds a run with other settings: it {risk.text}. ")
    return bindings


def old_reading(saved: Sequence[Binding]) -> list[Binding]:
    """Returns those of a run's bindings that keep an earlier release's way of reading observations."""
    return [binding for binding in saved if migrations.OLD_READING.get(binding.name, ...) == binding.value]


def over_saved_config(
    saved: Sequence[Binding], files: Sequence[Binding], overrides: Sequence[Binding], own_before: Collection[str] = ()
) -> list[Binding]:
    """Returns `files` with a run's saved bindings in place of the shipped ones, which may have changed since.

    A name in `own_before` was once set by the user. It stays the command's to decide, so leaving it out is a change.
    """
    own = {name for name, binding in layered(files, overrides).items() if not binding.inherited}
    own |= {*own_before, "Experiment.wandb"}  # a saved file never decides that logs are sent
    if not own.isdisjoint(GAME_BINDINGS):
        own |= set(GAME_BINDINGS)
    from_run = [binding for binding in saved if binding.name not in own]
    from_command = [binding for binding in files if binding.name in own]
    return from_run + from_command


def check_against_saved_run(request: Request, fresh: bool = False, allow_changed_code: bool = False) -> Request:
    """Returns the request with the span of its schedules, and with the record of any run that it continues."""
    folder = RunFolder(request.run_dir)
    record = folder.read_record()
    # A run that was killed before it wrote its config holds nothing yet.
    if record and not fresh and (record.step or folder.config.exists()):
        return _check_continuation(request, folder, record, allow_changed_code)
    parent = request.config[Transfer].run
    if parent:
        return _check_branch(request, RunFolder(Path(parent)))
    return with_schedule_span(request, request.config[Experiment].steps)


def with_schedule_span(request: Request, default_steps: int) -> Request:
    """Returns the request with Experiment.schedule_steps set, to `default_steps` if it has none."""
    steps = request.config[Experiment].schedule_steps or default_steps
    return dataclasses.replace(request, config=with_schedule_steps(request.config, steps))


def is_past_budget(config: Config, step: int) -> bool:
    """A run ends at the first multiple of its envs that reaches its budget. Only a larger budget takes it further."""
    return step >= config[Experiment].steps + config[Game].num_envs


def is_done(config: Config, record: RunRecord) -> bool:
    """Returns whether a launch with `config` has nothing to add to the run that `record` describes."""
    has_ended = config[Experiment].is_finished(record.step, record.episodes, record.recent_score)
    return (has_ended and record.status == "finished") or is_past_budget(config, record.step)


def _check_continuation(request: Request, folder: RunFolder, record: RunRecord, allow_changed_code: bool) -> Request:
    """Refuses any change that would affect learning. The run keeps the span of its schedules."""
    if not folder.config.exists():
        raise RunConflict(f"{folder.config} is missing, so there is no telling what this run is. ")
    saved = resolve(trusted_bindings(folder, request.config.bindings()))
    saved = with_schedule_steps(saved, schedule_steps(saved))
    request = with_schedule_span(request, schedule_steps(saved))
    changes = differences(saved, request.config)
    if changes:
        raise RunConflict(f"{folder.path} holds a run with other settings:\n{listed(changes)}")

    logged_info = saved.bindings().get("Gym.logged_info")
    if logged_info != request.config.bindings().get("Gym.logged_info"):
        raise RunConflict(f"The logs in {folder.path} have their columns: Gym.logged_info was {logged_info}. ")

    before, now = record.modules, request.code.hashes
    changed_modules = sorted(name for name in before | now if before.get(name) != now.get(name))
    if changed_modules and not allow_changed_code:
        raise RunConflict(
            f"Your code has changed since {folder.path} was trained: {', '.join(changed_modules)}. "
            "Add --allow_changed_code to continue with it. "
        )

    steps = request.config[Experiment].steps
    spent = _spent_schedule(request.config, record.step)
    if spent and steps > max(saved[Experiment].steps, record.step):
        raise RunConflict(
            f"{spent} has reached 0 in {folder.path}, so Experiment.steps = {steps:,} would teach it nothing more. ",
            f" Transfer.run can start it from this run's checkpoint, and Experiment.schedule_steps = {steps:_} then "
            "stretches the schedules.",
        )
    return dataclasses.replace(request, previous=record)


def _check_branch(request: Request, parent: RunFolder) -> Request:
    """Checks Transfer.run. The new run takes the parent's span of schedules and its reading of observations."""
    origin = f"Transfer.run = {request.config[Transfer].run!r}"
    record = parent.read_record() if parent.config.is_file() else None
    if not record or not record.step:
        raise InputError(f"{origin}: there is no trained run in that folder.")
    saved = trusted_bindings(parent, request.config.bindings())
    parent_config = resolve(saved)
    if old_reading(saved):
        bindings = [Binding(name, value, inherited=True) for name, value in request.config.bindings().items()]
        request = dataclasses.replace(request, config=resolve([*bindings, *old_reading(saved)]))
    request = with_schedule_span(request, schedule_steps(parent_config))
    changes = differences(parent_config, request.config, free=_FREE_AFTER_A_CHECKPOINT)
    if changes:
        raise InputError(
            f"{origin}: its checkpoint does not fit these changes:\n{listed(changes)}"
            "Transfer.policy takes the weights alone."
        )
    steps = request.config[Experiment].steps
    if steps <= record.step:
        raise InputError(f"{origin} is at step {record.step:,} already. Give a larger Experiment.steps.")
    spent = _spent_schedule(request.config, record.step)
    if spent:
        raise InputError(
            f"{origin}: {spent} is 0 from its step {record.step:,} on, so this run would learn nothing. Give "
            f"another, or Experiment.schedule_steps = {steps:_} to stretch the schedules."
        )
    return request


def _spent_schedule(config: Config, step: int) -> str | None:
    """Returns the name of a schedule that learning needs, if it has fallen to 0 for the rest of the run."""
    span, end = schedule_steps(config), config[Experiment].steps
    for name in _NEEDED_TO_LEARN:
        part, _, field = name.partition(".")
        schedule = getattr(config.parts.get(part), field, None)
        if schedule is None or len(schedule.points) == 1:  # a constant 0 is meant
            continue
        corners = [int(corner) for corner in schedule.steps(span) if step < corner < end]
        if not any(schedule.at(corner, span) for corner in (step, *corners, end)):
            return name
    return None
