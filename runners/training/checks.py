"""Checks that any agent should pass, a user's own too: it learns a probe task, and it resumes exactly."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from agents import backend
from agents.config import Config
from agents.networks.builder import Network
from agents.registry import AGENTS, AUGMENTED, SWITCHES
from envs.settings import InputError, choose
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding
from runners.config.resolve import resolve
from runners.evaluation.play import Player, play
from runners.storage.checkpoints import Checkpoints
from runners.training.build import build_env, build_trainer
from runners.training.launch import LaunchOptions, launch_request
from runners.training.loop import Loop
from runners.training.request import Request
from runners.training.totals import Diverged, RunTotals

_DISCOUNT = 0.75
_SMALL = {
    "Experiment.steps": 3000,
    "Experiment.eval_episodes": 2,
    "Gym.num_envs": 8,
    "Network.hidden_units": (32,),
    "Optimizer.learning_rate": ((0, 0.01), ("100%", 0.001)),
    "Exploration.epsilon": ((0, 1.0), ("50%", 0.2)),
    "QLearning.target_period_steps": 64,
    "Replay.capacity": 400,
    "Replay.warmup_steps": 100,
    "Replay.steps_per_update": 8,
    "Replay.n_step": 2,
    "Rollout.length_steps": 4,
    "QuantileHead.quantiles": 8,
    **{f"IQN.{name}": 8 for name in ("fractions", "target_fractions", "acting_fractions", "cosines")},
    "Resets.period_steps": 1100,
    "Network.recurrent_units": 16,
    **{"R2D2.window_steps": 4, "R2D2.burn_in_steps": 1, "R2D2.period_steps": 2},
    "SAC.first_temperature": 0.1,
}
_PICTURES = {
    "Gym.wrappers": ("envs.probes.Drawn",),
    "Gym.frame_shape": (24, 24),
    "Network.torso": "small",
    "Network.width": 0.25,
    "Network.padding": "same",
    "Network.center_inputs": True,
    "Augmentation.shift_pixels": 2,
}
# These suit a config's own game and budget, so --check leaves them behind.
_TASK_PARTS = (
    *("Experiment", "Atari", "Gym", "Filters", "Network", "Optimizer", "Transfer"),
    *("Replay", "Rollout", "QLearning", "Exploration", "Augmentation"),
)
_TASK_FIELDS = (".discount", ".min_value", ".max_value")


class CheckFailed(AssertionError):
    pass


def probe_config(agent: str, game: str, bindings: dict[str, Any] | None = None) -> Config:
    """Returns a small config for a probe task. `bindings` that this agent does not use are dropped.

    The task is drawn as pictures if the agent needs them, or if `bindings` turn augmentation on.
    """
    recipe = AGENTS[choose("agent", agent, AGENTS)]
    recipe.check_loss(agent)
    continuous = "discrete" not in recipe.agent.action_spaces
    values = {**_SMALL, "Experiment.agent": agent, "Gym.game": game, "Gym.kwargs": {"continuous": continuous}}
    if recipe.agent.needs_pictures or (bindings or {}).get(AUGMENTED):
        values |= _PICTURES
    values |= {f"{part.__name__}.discount": _DISCOUNT for part in recipe.uses if "discount" in part.rules()}
    return resolve([Binding(name, value, inherited=True) for name, value in (values | (bindings or {})).items()])


def trained(config: Config, eager: bool = False) -> Loop:
    """Returns a loop that has trained for the config's steps. It writes no file."""
    loop, _ = build_trainer(config, eager=eager)
    totals = RunTotals()
    loop.start()
    while loop.step < config[Experiment].steps:
        totals.add(loop.step, *loop.iterate())
    totals.read_pending()  # a loss that is not finite is the cause to report, not the score that follows from it
    return loop


def check_learns(agent: str, bindings: dict[str, Any] | None = None, *, eager: bool = False) -> float:
    """Trains on a task with a cue and a late reward, and returns the score. 1 is best, and chance scores 0."""
    return _passing_score(probe_config(agent, "qcade/Delay-v0", bindings), "delayed-reward", eager)


def check_remembers(agent: str, bindings: dict[str, Any] | None = None, *, eager: bool = False) -> float:
    """Trains on a task whose cue is hidden when the answer is due, and returns the score. That needs recurrence."""
    task = {"Gym.kwargs": {"delay": 3}, "Experiment.steps": 6000, "Rollout.length_steps": 8, "Rollout.epochs": 4}
    return _passing_score(probe_config(agent, "qcade/Recall-v0", task | (bindings or {})), "memory", eager)


def _passing_score(config: Config, probe: str, eager: bool) -> float:
    agent = config[Experiment].agent
    with contextlib.closing(trained(config, eager)) as loop, contextlib.closing(build_env(config, 8, 1, False)) as env:
        score = play(env, Player.of_agent(loop.agent, loop.step), 200, [0]).mean_score
    if not score >= 0.9:
        raise CheckFailed(f"{agent} scores {score:.2f} on the {probe} probe; 1 is best and 0.9 passes")
    return score


def check_bootstraps(agent: str, bindings: dict[str, Any] | None = None, *, eager: bool = False) -> float:
    """Returns the learned value of an endless reward of 1. Treating the time limit as an end would give about 2."""
    with contextlib.closing(trained(probe_config(agent, "qcade/Forever-v0", bindings), eager)) as loop:
        value, discount = float(loop.agent.assess(loop.env.observation)[1][0]), loop.agent.discount
    expected = 1 / (1 - discount) if discount < 1 else np.nan
    if not abs(value - expected) <= 0.1 * expected:
        raise CheckFailed(f"{agent} values an endless reward at {value:.2f} under a time limit, not {expected:g}")
    return value


def check_resumes(agent: str, bindings: dict[str, Any] | None = None, *, eager: bool = False) -> None:
    """Checks that a run that stops in mid-episode and mid-rollout ends with the variables of an unbroken one."""
    if backend.current().gpus():
        raise InputError(
            "check_resumes needs the CPU: a GPU's kernels do not repeat bit for bit. "
            "Set CUDA_VISIBLE_DEVICES to an empty string before the import."
        )
    endings = []
    with tempfile.TemporaryDirectory() as folder:
        for name, stops in (("unbroken", [904]), ("broken", [520, 904])):
            for steps in stops:
                limits = {"Experiment.steps": steps, "Experiment.schedule_steps": 904, "Resets.period_steps": 300}
                config = probe_config(agent, "qcade/Delay-v0", (bindings or {}) | limits)
                launch_request(Request(config, name, Path(folder, name)), LaunchOptions(eager=eager, quiet=True))
            state = Checkpoints(Path(folder, name, "checkpoints"), 2).newest(print)
            if state is None:
                raise CheckFailed(f"{agent} leaves no checkpoint that can be read back")
            endings.append(state["agent"]["variables"])
    for group, arrays in endings[0].items():
        if not all(map(np.array_equal, arrays, endings[1][group])):
            raise CheckFailed(
                f"{agent}'s {group} variables differ after a resume: keep all state in variables or progress"
            )


def check_command(config: Config, eager: bool = False) -> int:
    """Runs --check, and returns its exit status.

    The checks keep the config's agent and switches, and the settings of its head, its target and the user's parts.
    """
    agent = config[Experiment].agent
    own = {
        name: value
        for name, value in config.bindings().items()
        if name in (*SWITCHES, "Network.recurrent")
        or not (name in _SMALL or name.endswith(_TASK_FIELDS) or name.split(".")[0] in _TASK_PARTS)
    }
    print(f"Checking {agent} on probe tasks, on the CPU. The config's game, network and optimizer are not checked.")
    checks: list[Callable[..., object]] = [check_learns, check_bootstraps]
    if config[Network].state_size:
        checks.append(check_remembers)
    status = 0
    for check in (*checks, check_resumes):
        try:
            check(agent, own, eager=eager)
            print(f"{check.__name__}: passed", flush=True)
        except (CheckFailed, Diverged, FloatingPointError) as failure:
            print(f"{check.__name__}: FAILED: {failure}", flush=True)
            status = 1
    return status
