"""How long a run will take on this machine. Finding out leaves the agent as it was."""

import contextlib
import copy
import dataclasses
import math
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
_EPISODE_STEPS = {"Atari": 2000, "Gym": 200}  # a guess, for evaluations
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def run_seconds(agent: Agent, random_play: RandomPlayStats, threads: int) -> float:
    """Returns a rough time for the whole run: its updates, its acting, its envs and its evaluations."""
    config = agent.config
    envs = config[Game].num_envs
    experiment, replay, rollout = config[Experiment], config.get(Replay), config.get(Rollout)
    acting, forward = _forward_seconds(agent, random_play.held_out, [envs, batch_size(config)])
    updates = at_once = 0.0  # in the whole run, and in one call
    if replay:
        updates = max(0, experiment.steps - replay.warmup_steps) / replay.steps_per_update
        at_once = envs / replay.steps_per_update
    elif rollout:
        updates = experiment.steps * rollout.epochs / batch_size(config)
        at_once = rollout.epochs * rollout.minibatches
    update = agent.passes_per_sample() * forward
    # On a GPU, and for a small network, the cost is in calls, and passes say little about it.
    if updates and not agent.blueprint.eager and (backend.current().gpus() or update * at_once < _QUICK_SECONDS):
        update = _rehearsed_update_seconds(agent, random_play.held_out)
    evaluations = math.ceil(experiment.steps / experiment.eval_period_steps) * (1 + len(experiment.eval_levels))
    evaluation_steps = experiment.eval_episodes * _EPISODE_STEPS.get(type(config[Game]).__name__, 0)
    steps = experiment.steps + evaluations * min(evaluation_steps, experiment.eval_steps or evaluation_steps)
    return updates * update + steps * (acting / envs + _emulating_seconds(config, threads))


def resume_seconds(config: Config, saved_env: State, threads: int) -> float:
    """Returns the time to play the saved episodes again. The emulator steps every env as long as the longest."""
    steps = config[Game].num_envs * max(map(len, saved_env["actions"]))
    return steps * _emulating_seconds(config, threads) if steps > _UNTIMED_STEPS else 0


def show_seconds(seconds: float) -> str:
    """Returns a time to two digits, in the largest unit of which it has at least two."""
    unit, length = next((item for item in _UNITS.items() if seconds >= 2 * item[1]), ("second", 1))
    return f"{max(2, float(f'{seconds / length:.2g}')):,.0f} {unit}s"


def _fastest(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, number=1, repeat=3))  # the first call compiles


def _some(states: Observation, count: int) -> Observation:
    """Returns a batch of `count` of `states`, repeated if there are too few."""
    rows = np.arange(count) % len(states.array)
    return Observation(states.array[rows], None if states.mask is None else states.mask[rows])


def _forward_seconds(agent: Agent, states: Observation, sizes: list[int]) -> list[float]:
    """Returns the time of a forward pass at each batch size, from the line through two small batches."""
    call = _fastest(lambda: agent.assess(_some(states, 1)))
    many = _fastest(lambda: agent.assess(_some(states, _TIMED_STATES)))
    return [call + (size - 1) * max(0, many - call) / (_TIMED_STATES - 1) for size in sizes]


def _emulating_seconds(config: Config, threads: int) -> float:
    """Returns the time of one step of one env, with the envs shared among the threads."""
    game = config[Game]
    workers = game.num_envs if isinstance(game, Atari) else game.workers(game.num_envs)
    return _step_seconds(config) / max(1, min(threads, workers))


def _step_seconds(config: Config) -> float:
    """Times one step of one env in random play. It opens new envs, since one may keep state that no seed clears."""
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
    """Times real updates on a small replay or rollout of the held-out states, and then undoes them."""
    config = agent.config
    envs = config[Game].num_envs
    before = copy.deepcopy(agent.state())
    replay = config.get(Replay)
    if replay:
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
