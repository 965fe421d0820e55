"""Whether a request may continue the run that is already in its folder."""

import dataclasses
from typing import Any

from agents.config import Config
from agents.parts.updates import Optimizer
from envs.game import Game
from envs.settings import InputError
from runners.config.experiment import Experiment
from runners.config.request import Request
from runners.config.resolve import schedule_steps, with_schedule_steps
from runners.requests import NEW_RUN, differences, saved_config
from runners.storage.folder import RunFolder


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


def continued(request: Request, folder: RunFolder, record: dict[str, Any], allow_changed_code: bool) -> Request:
    """The request under the run's own schedules. Refuses any change that would affect learning."""
    if not folder.config.exists():
        raise InputError(f"{folder.config} is missing, so there is no telling what this run is. {NEW_RUN}")
    saved = saved_config(folder, request.config)
    request = frozen(request, schedule_steps(saved))
    if changes := differences(with_schedule_steps(saved, schedule_steps(saved)), request.config):
        raise InputError(f"{folder.path} holds a run with other settings:\n" + "".join(changes) + NEW_RUN)
    before, now = record["modules"], request.code.hashes
    changed = sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))
    if changed and not allow_changed_code:
        raise InputError(
            f"Your code has changed since {folder.path} was trained: {', '.join(changed)}. "
            f"Add --allow_changed_code to continue with it. {NEW_RUN}"
        )
    steps, rate, span = request.config[Experiment].steps, request.config[Optimizer].learning_rate, schedule_steps(saved)
    later = [record["step"], *(step for step in rate.steps(span) if step > record["step"])]
    if steps > max(saved[Experiment].steps, record["step"]) and not any(rate.at(int(step), span) for step in later):
        raise InputError(
            f"Optimizer.learning_rate has reached 0 in {folder.path}, so Experiment.steps = {steps:,} would teach it "
            f"nothing more. {NEW_RUN} Transfer.policy can start it from this run's latest.keras."
        )
    return request
