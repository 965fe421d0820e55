"""Builds a run's parts from its config. It writes nothing."""

import contextlib
import dataclasses
from typing import NamedTuple

import numpy as np

from agents import backend
from agents.base import Agent, Blueprint
from agents.config import Config
from agents.experience import Memory
from agents.memory.device import DeviceFrames
from agents.memory.replay import Replay, ReplayMemory
from agents.memory.rollout import RolloutMemory
from agents.networks.builder import Network
from agents.networks.scaling import Scaling, measure_scaling
from agents.networks.transfer import Transfer, check_input_scaling, scaling_of
from agents.registry import AGENTS
from envs.env import Env
from envs.filters import Filters
from envs.game import Game
from envs.protocol import Observation, State, random_actions
from envs.settings import InputError
from runners.config.experiment import Experiment
from runners.config.resolve import schedule_steps
from runners.evaluation.play import Player
from runners.storage.policies import SavedPolicy, load_policy
from runners.training.demonstrations import fill_replay
from runners.training.loop import Loop
from runners.training.memory_estimates import uses_device_store

_RANDOM_PLAY_ENVS, _RANDOM_PLAY_STEPS = 2, 1000


class RandomPlayStats(NamedTuple):
    """What random play showed, before any network was built. It never changes afterwards."""

    held_out: Observation  # states on which mean Q is logged
    scaling: Scaling | None  # the mean and scale of inputs, for Network.center_inputs

    @classmethod
    def from_state(cls, state: list) -> "RandomPlayStats":
        held_out, scaling = state
        return cls(Observation(*held_out), Scaling(*scaling) if scaling else None)


def build_env(config: Config, num_envs: int, threads: int, training: bool, game: Game | None = None) -> Env:
    filters = config.get(Filters)
    env = (game or config[Game]).build(num_envs, filters.chain(training) if filters else (), threads)
    if training:
        env.rules = dataclasses.replace(env.rules, max_idle_steps=config[Experiment].max_idle_steps)
    return env


def measure_random_play(config: Config, threads: int, source: SavedPolicy | None = None) -> RandomPlayStats:
    """Plays at random for a while, to hold out states and to measure inputs. `source` is Transfer.policy."""
    config[Game].check()
    experiment, spec = config[Experiment], config[Game].spec()
    random = np.random.default_rng([experiment.seed, *b"survey"])
    seen: list[Observation] = []
    with contextlib.closing(build_env(config, _RANDOM_PLAY_ENVS, threads, training=True)) as env:
        env.reset(experiment.seed, *b"survey games")
        while len(seen) * _RANDOM_PLAY_ENVS < max(_RANDOM_PLAY_STEPS, experiment.test_states):
            seen.append(env.observation)
            env.step(random_actions(spec, env.observation, random))
    arrays = np.concatenate([observation.array for observation in seen])
    chosen = random.choice(len(arrays), experiment.test_states, replace=False)
    masks = np.concatenate([o.mask for o in seen if o.mask is not None])[chosen] if spec.masked else None
    scaling = measure_scaling(spec, arrays.reshape(len(arrays), spec.history, *spec.frame_shape)[:, -1])
    centred = config[Network].center_inputs
    if source:  # its weights expect inputs as it had them; another game has another background
        inherited = scaling_of(source.model, spec)
        centred = inherited is not None
        scaling = inherited if inherited and source.card.game == config[Game].game else scaling
    return RandomPlayStats(Observation(arrays[chosen], masks), scaling if centred else None)


def build_agent(
    config: Config, scaling: Scaling | None, source: SavedPolicy | None = None, eager: bool = False
) -> Agent:
    experiment = config[Experiment]
    model = source.model if source else None
    blueprint = Blueprint(config, config[Game].spec(), experiment.seed, schedule_steps(config), scaling, model, eager)
    return AGENTS[experiment.agent].build_agent(blueprint)


def build_memory(agent: Agent, num_envs: int) -> Memory:
    config, blueprint = agent.config, agent.blueprint
    return AGENTS[config[Experiment].agent].memory(
        config,
        agent.spec,
        num_envs,
        discount=agent.discount,
        seed=blueprint.seed,
        schedule_steps=blueprint.schedule_steps,
    )


def place_frames(memory: Memory, config: Config) -> DeviceFrames | None:
    """Moves a built-in memory's frames to the device if its `store` says so, and returns that store."""
    if isinstance(memory, (ReplayMemory, RolloutMemory)) and uses_device_store(config):
        return memory.use_device(backend.current().Buffer)
    return None


def allow_policies(config: Config) -> None:
    """Trusts the layers of the policies that a run starts from. One that cannot be read is refused later."""
    for binding in ("Transfer.policy", "Replay.warmup_policy"):
        path = config.bindings().get(binding)
        if path:
            with contextlib.suppress(InputError):
                load_policy(path, binding, allow_imports=True)


def check_expert(expert: SavedPolicy, game: Game) -> None:
    expert.check_fits(game, "Replay.warmup_policy")
    if expert.state_size:
        raise InputError(
            f"Replay.warmup_policy cannot be recurrent, as {expert.path} is. --eval --record can keep its games."
        )


def prepare(
    config: Config, threads: int, eager: bool, saved: State | None
) -> tuple[Agent, RandomPlayStats, SavedPolicy | None]:
    """Returns the agent, what random play showed, and any policy that plays the warm-up.

    With `saved`, a checkpoint, there is no random play, and the files that the run no longer needs are not read.
    """
    game, replay, transfer = config[Game], config.get(Replay), config[Transfer]
    source = expert = None
    if transfer.policy and not saved:
        source = load_policy(transfer.policy, "Transfer.policy")
        source.check_fits(game, "Transfer.policy", same_game=False)
        check_input_scaling(source.model, game.spec(), transfer)
    if replay and replay.warmup_policy and (not saved or saved["loop"]["step"] < replay.warmup_steps):
        expert = load_policy(replay.warmup_policy, "Replay.warmup_policy")
        check_expert(expert, game)
    if saved:
        random_play = RandomPlayStats.from_state(saved["random_play"])
    else:
        random_play = measure_random_play(config, threads, source)
    return build_agent(config, random_play.scaling, source, eager), random_play, expert


def build_trainer(
    config: Config, threads: int = 1, eager: bool = False, saved: State | None = None
) -> tuple[Loop, RandomPlayStats]:
    """Returns the single-process loop, neither started nor restored, and what random play showed."""
    game, replay, name = config[Game], config.get(Replay), config[Experiment].agent
    if AGENTS[name].distributed:
        raise InputError(
            f"{name} needs its actors, so it can only be trained. Check or build the agent it learns with."
        )
    agent, random_play, expert = prepare(config, threads, eager, saved)
    memory = build_memory(agent, game.num_envs)
    device = place_frames(memory, config)
    if not saved:
        fill_replay(memory, config)
    env = build_env(config, game.num_envs, threads, training=True)
    warmup_steps = replay.warmup_steps if replay else 0
    return Loop(env, agent, memory, warmup_steps, Player.of(expert) if expert else None, device), random_play
