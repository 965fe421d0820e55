"""A request beside what is on disk: it starts a run, continues one, or goes on from another's checkpoint."""

import dataclasses
from pathlib import Path
from typing import Any

from agents.config import Config
from agents.networks.transfer import Transfer
from envs.game import Game
from envs.gym import Gym
from envs.settings import InputError
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding, read_gin_files
from runners.config.resolve import GAME_BINDINGS, resolve, schedule_steps, with_schedule_steps
from runners.storage import risks, trust
from runners.storage.folder import RunFolder
from runners.system.paths import shown
from runners.training.request import Request

NEW_RUN = "To start a new run, give another --run_dir, or add --fresh, which moves this one aside."
# A run may differ in these from the one that it goes on from. They shape nothing that a checkpoint holds.
_FREE_AFTER_A_CHECKPOINT = (
    *("Exploration.", "PolicyGradient.", "PPO.", "PQN.", "Munchausen.", "OrnsteinUhlenbeck.", "Transfer.run"),
    *("TD3.", "SAC.target_entropy", "TwinCritics."),
    *(f"Optimizer.{name}" for name in ("learning_rate", "epsilon", "max_gradient_norm", "weight_decay", "adam_betas")),
    *("QLearning.discount", "Replay.batch_size", "Replay.priority_beta", "Rollout.epochs", "Rollout.minibatches"),
    *("Experiment.schedule_steps", "Optimizer.decay_biases"),
)
_RATES = ("Optimizer.learning_rate", "PPO.clip_range")


def settled(request: Request, fresh: bool = False, allow_changed_code: bool = False) -> Request:
    """Fit to launch: with the span of its schedules, and the record of any run that it continues."""
    folder = RunFolder(request.run_dir)
    record = folder.read_record()
    # A run that was killed before it wrote its config holds nothing yet.
    if record and not fresh and (record["step"] or folder.config.exists()):
        return dataclasses.replace(_continued(request, folder, record, allow_changed_code), previous=record)
    if parent := request.config[Transfer].run:
        return _branched(request, RunFolder(Path(parent)))
    return frozen(request, request.config[Experiment].steps)


def saved_bindings(folder: RunFolder) -> list[Binding]:
    return [binding._replace(inherited=True) for binding in read_gin_files([folder.config], run_imports=False).bindings]


def saved_config(folder: RunFolder, asked: Config) -> Config:
    """Resolving a config builds its env, so this one may import only what `asked` does, or what the user trusts."""
    bindings = saved_bindings(folder)
    theirs = risks.in_bindings({binding.name: binding.value for binding in bindings})
    if risk := trust.untrusted(theirs, own=risks.in_bindings(asked.bindings())):
        raise InputError(f"{shown(folder.path)} holds a run with other settings: it {risk.text}. {NEW_RUN}")
    return resolve(bindings)


def differences(
    saved: Config, requested: Config, neutral: bool | None = False, free: tuple[str, ...] = ()
) -> list[str]:
    """A line for each binding whose name starts with none of `free`. By default, only those that affect learning."""
    old, new = saved.bindings(neutral), requested.bindings(neutral)
    names = [name for name in old | new if old.get(name, ...) != new.get(name, ...) and not name.startswith(free)]
    causes = [name for name in names if (name in old and name in new) or name in GAME_BINDINGS]  # the rest follow
    return [f"  {name} was {old.get(name, 'unused')!r}, now {new.get(name, 'unused')!r}\n" for name in causes or names]


def is_past_budget(config: Config, step: int) -> bool:
    """A run ends at the first multiple of its envs that reaches its budget. Only a larger one takes it further."""
    return step >= config[Experiment].steps + config[Game].num_envs


def is_done(config: Config, record: dict[str, Any]) -> bool:
    """Whether a launch with `config` has nothing to add to the run that `record` describes."""
    has_ended = config[Experiment].is_finished(record["step"], record["episodes"], record["recent_score"])
    return (has_ended and record["status"] == "finished") or is_past_budget(config, record["step"])


def frozen(request: Request, default_steps: int) -> Request:
    """The request with the span of its schedules settled."""
    steps = request.config[Experiment].schedule_steps or default_steps
    return dataclasses.replace(request, config=with_schedule_steps(request.config, steps))


def _continued(request: Request, folder: RunFolder, record: dict[str, Any], allow_changed_code: bool) -> Request:
    """The request under the run's own schedules. Refuses any change that would affect learning."""
    if not folder.config.exists():
        raise InputError(f"{folder.config} is missing, so there is no telling what this run is. {NEW_RUN}")
    saved = saved_config(folder, request.config)
    request = frozen(request, schedule_steps(saved))
    if changes := differences(with_schedule_steps(saved, schedule_steps(saved)), request.config):
        raise InputError(f"{folder.path} holds a run with other settings:\n" + "".join(changes) + NEW_RUN)
    logged = [config.bindings().get("Gym.logged_info") for config in (saved, request.config)]
    if logged[0] != logged[1]:
        raise InputError(f"The logs in {folder.path} have their columns: Gym.logged_info was {logged[0]}. {NEW_RUN}")
    before, now = record["modules"], request.code.hashes
    changed = sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))
    if changed and not allow_changed_code:
        raise InputError(
            f"Your code has changed since {folder.path} was trained: {', '.join(changed)}. "
            f"Add --allow_changed_code to continue with it. {NEW_RUN}"
        )
    steps = request.config[Experiment].steps
    if steps > max(saved[Experiment].steps, record["step"]) and (spent := _spent_rate(request.config, record["step"])):
        raise InputError(
            f"{spent} has reached 0 in {folder.path}, so Experiment.steps = {steps:,} would teach it nothing more. "
            f"{NEW_RUN} Transfer.run can start it from this run's checkpoint, and Experiment.schedule_steps = "
            f"{steps:_} then stretches the schedules."
        )
    return request


def _spent_rate(config: Config, step: int) -> str | None:
    """The name of a schedule that learning needs, if it is 0 from `step` to the end of the run."""
    span, end = schedule_steps(config), config[Experiment].steps
    for name in _RATES:
        part, _, field = name.partition(".")
        rate = getattr(config.parts.get(part), field, None)
        if rate and len(rate.points) > 1:  # a constant 0 is meant
            corners = [step, *(int(corner) for corner in rate.steps(span) if step < corner < end), end]
            if not any(rate.at(corner, span) for corner in corners):
                return name
    return None


def _branched(request: Request, parent: RunFolder) -> Request:
    """Under the parent's span of schedules, so that only what the user changed goes otherwise."""
    origin = f"Transfer.run = {request.config[Transfer].run!r}"
    if not (parent.config.is_file() and (record := parent.read_record()) and record["step"]):
        raise InputError(f"{origin}: there is no trained run in that folder.")
    theirs = saved_config(parent, request.config)
    request = frozen(request, schedule_steps(theirs))
    free: tuple[str, ...] = _FREE_AFTER_A_CHECKPOINT
    if (gym := theirs.get(Gym)) and not gym.has_byte_numbers:
        free = (*free, "Gym.scale_bytes")
    if changes := differences(theirs, request.config, free=free):
        raise InputError(
            f"{origin}: its checkpoint does not fit these changes:\n{''.join(changes)}"
            "Transfer.policy takes the weights alone."
        )
    if request.config[Experiment].steps <= record["step"]:
        raise InputError(f"{origin} is at step {record['step']:,} already. Give a larger Experiment.steps.")
    if spent := _spent_rate(request.config, record["step"]):
        raise InputError(
            f"{origin}: {spent} is 0 from its step {record['step']:,} on, so this run would learn nothing. Give "
            f"another, or Experiment.schedule_steps = {request.config[Experiment].steps:_} to stretch the schedules."
        )
    return request
