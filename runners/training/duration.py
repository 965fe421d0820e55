"""How long a run will take on this machine. Finding out leaves the agent as it was."""

import contextlib
import copy
import dataclasses
import time
import timeit
from collections.abc import Callable

import numpy as np

from agents import backend
from agents.algorithms.apex import SharedReplay
from agents.base import Agent
from agents.config import Config
from agents.memory.replay import Replay, ReplayMemory, reach_steps
from agents.memory.rollout import Rollout
from agents.registry import AGENTS
from envs.atari import Atari
from envs.game import Game
from envs.protocol import Observation, State, Transition, random_actions
from runners.config.experiment import Experiment
from runners.training.build import RandomPlayStats, build_env
from runners.training.memory_estimates import batch_size

_TIMED_STATES = 32
_TIMED_STEPS = 100
_UNTIMED_STEPS = 2000  # so few are played in little more than the time that it takes to time them
_QUICK_SECONDS = 0.3
_GAME_STEPS = {"Atari": 2000, "Gym": 200}  # a guess, for evaluations
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def run_seconds(agent: Agent, random_play: RandomPlayStats, threads: int) -> float:
    config, envs = agent.config, agent.config[Game].num_envs
    experiment, replay, rollout = config[Experiment], config.get(Replay), config.get(Rollout)
    acting, forward = _forward_seconds(agent, random_play.held_out, [envs, batch_size(config)])
    updates = experiment.steps * rollout.epochs / batch_size(config) if rollout else 0
    if replay:
        updates = max(0, experiment.steps - replay.warmup_steps) / replay.steps_per_update
    update = agent.passes_per_sample() * forward
    # On a GPU, and for a small network, the cost is in calls, and passes say little about it.
    at_once = rollout.epochs * rollout.minibatches if rollout else envs / replay.steps_per_update if replay else 0
    if updates and not agent.blueprint.eager and (backend.current().gpus() or update * at_once < _QUICK_SECONDS):
        update = _rehearsed_update_seconds(agent, random_play.held_out)
    evaluations = -(-experiment.steps // experiment.eval_period_steps) * (1 + len(experiment.eval_levels))
    evaluation_steps = experiment.eval_episodes * _GAME_STEPS.get(type(config[Game]).__name__, 0)
    steps = experiment.steps + evaluations * min(evaluation_steps, experiment.eval_steps or evaluation_steps)
    return updates * update + steps * (acting / envs + _emulating_seconds(config, threads))


def resume_seconds(config: Config, saved_env: State, threads: int) -> float:
    """To play the saved games again. The native emulator steps every env for as long as the longest log."""
    steps = config[Game].num_envs * max(map(len, saved_env["actions"]))
    return steps * _emulating_seconds(config, threads) if steps > _UNTIMED_STEPS else 0


def show_seconds(seconds: float) -> str:
    unit, length = next((item for item in _UNITS.items() if seconds >= 2 * item[1]), ("second", 1))
    return f"{max(2, float(f'{seconds / length:.2g}')):,.0f} {unit}s"


def _fastest(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, number=1, repeat=3))  # the first call compiles


def _some(states: Observation, count: int) -> Observation:
    rows = np.arange(count) % len(states.array)
    return Observation(states.array[rows], None if states.mask is None else states.mask[rows])


def _forward_seconds(agent: Agent, states: Observation, sizes: list[int]) -> list[float]:
    """For batches of these sizes, from the line through two small ones."""
    call, many = (_fastest(lambda n=n: agent.assess(_some(states, n))) for n in (1, _TIMED_STATES))  # type: ignore[misc]
    return [call + (size - 1) * max(0, many - call) / (_TIMED_STATES - 1) for size in sizes]


def _emulating_seconds(config: Config, threads: int) -> float:
    """Of a step, with the envs shared among the threads."""
    game = config[Game]
    workers = game.num_envs if isinstance(game, Atari) else game.workers(game.num_envs)
    return _step_seconds(config) / max(1, min(threads, workers))


def _step_seconds(config: Config) -> float:
    """Of one env, in random play. It is a copy, since an env may keep state that no seed clears."""
    random = np.random.default_rng(0)
    game = config[Game]  # several share the cost of a call, where they are quick to open and take turns
    count = 1 if isinstance(game, Atari) or game.workers(1) else min(game.num_envs, 16)
    with contextlib.closing(build_env(config, count, 1, training=True)) as env:
        env.reset(0)
        started, steps = time.perf_counter(), 0
        while steps < _TIMED_STEPS * count and time.perf_counter() - started < 1:
            env.step(random_actions(env.spec, env.observation, random))
            steps += count
        return (time.perf_counter() - started) / steps


def _rehearsed_update_seconds(agent: Agent, states: Observation) -> float:
    """Times real updates, on a small memory of the held-out states, and then takes them back."""
    config, envs, before = agent.config, agent.config[Game].num_envs, copy.deepcopy(agent.state())
    if replay := config.get(Replay):
        capacity = 3 * envs * (agent.spec.history + reach_steps(config) + 1)
        small = dataclasses.replace(replay, capacity=capacity, warmup_steps=0)
        config = Config({**config.parts, "Replay": small}.values())
    kind = AGENTS[config[Experiment].agent].memory
    kind = ReplayMemory if issubclass(kind, SharedReplay) else kind
    memory = kind(config, agent.spec, envs, discount=agent.discount, seed=0, schedule_steps=1)
    observation, no = _some(states, envs), np.zeros(envs, bool)
    while (batch := next(memory.due_batches(0), None)) is None:
        decision = agent.act(observation, 0)
        actions = decision.actions.astype(np.float32 if agent.spec.continuous else np.int32)  # as Env gives them back
        memory.add(observation, decision, Transition(actions, no, no.astype("f4"), no, no, no, observation, []))
    updates = agent.learn(batch, 0).updates
    seconds = _fastest(lambda: np.asarray(agent.learn(batch, 0).errors))
    agent.progress.clear()
    agent.restore(before)
    return seconds / updates
