"""Ape-X (Horgan et al. 2018): many actors feed one replay. This is the part that knows nothing of Ray."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np

from agents.algorithms.td3 import TD3
from agents.base import Agent
from agents.config import Config
from agents.memory.replay import Batch, Replay, ReplayMemory
from agents.parts.exploration import Exploration, OrnsteinUhlenbeck
from agents.schedules import Schedule
from envs.protocol import Spec
from envs.settings import Settings, setting


class Apex(Settings):
    num_actors: int = setting(8, "processes that play, each with num_envs envs", low=1, high=4096)
    lowest_rung: float = setting(
        0.0016384, "the last actor's exploration, as a share of the first's; the paper's is 0.4^7", low=1e-6, high=1
    )
    chunk_steps: int = setting(50, "steps of each env that an actor sends at once", low=1, high=1000)
    publish_period_steps: int = setting(400, "steps, over all actors, between new weights for them", low=1)
    actor_cpus: int = setting(1, "cores that each actor asks Ray for", low=1, high=256, neutral=True)

    def rung(self, actor: int) -> float:
        """The share of the configured exploration that `actor` uses: a geometric ladder, down from 1."""
        return float(self.lowest_rung ** (actor / max(1, self.num_actors - 1)))


class SharedReplay(ReplayMemory):
    """Replay with a stream for each env of each actor. `num_envs` counts those of one actor."""

    uses: ClassVar[tuple[type[Settings], ...]] = (Replay, Apex)

    def __init__(self, config: Config, spec: Spec, num_envs: int, **options: Any) -> None:
        super().__init__(config, spec, num_envs * config[Apex].num_actors, **options)

    @staticmethod
    def size_bytes(config: Config, spec: Spec, num_envs: int) -> int:
        return ReplayMemory.size_bytes(config, spec, num_envs * config[Apex].num_actors)


def _scaled(level: float, share: float, lowest: float) -> float:
    return max(level * share, lowest)


def on_rung(part: Settings, share: float) -> Settings:
    """`part` with its exploration scaled by `share`, if it has any: epsilon, a temperature or the noise's spread."""
    if not isinstance(part, (Exploration, OrnsteinUhlenbeck, TD3)):
        return part
    scaled: dict[str, Any] = {
        name: schedule.mapped(functools.partial(_scaled, share=share, lowest=rule.low))
        for name, rule in part.rules().items()
        if isinstance(schedule := getattr(part, name), Schedule)
    }
    return dataclasses.replace(part, **scaled)


def published_variables(agent: Agent) -> list[keras.Variable]:
    """What an actor needs of the learner. Seeds stay behind, or every actor would draw the same noise."""
    acts_on_target = agent.acting_network is not agent.network
    groups = [group for name, group in agent.model_variables().items() if name != "target" or acts_on_target]
    return [variable for group in groups for variable in group if "float" in variable.dtype]


def compile_errors(agent: Any) -> Callable[[Batch], np.ndarray]:
    """The errors that the agent's own `loss` reports, so that first priorities have the scale of later ones."""

    def errors(batch: Batch) -> Any:
        loss = agent.loss(batch)
        return loss.per_sample if loss.errors is None else loss.errors

    return agent.compile_forward(errors)
