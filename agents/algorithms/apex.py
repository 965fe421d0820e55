"""Ape-X (Horgan et al. 2018): many actors feed one replay. This is the part that knows nothing of Ray."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np

from agents.algorithms.td3 import TD3
from agents.base import Agent, model_variables
from agents.config import Config
from agents.memory.replay import Batch, Replay, ReplayMemory
from agents.parts.exploration import Exploration, OrnsteinUhlenbeck
from agents.schedules import Schedule
from envs.protocol import Spec
from envs.settings import Settings, setting


class Apex(Settings):
    num_actors: int = setting(8, "number of processes that act, each in num_envs envs", low=1, high=4096)
    lowest_rung: float = setting(
        0.0016384, "the last actor's exploration, as a share of the first's; the paper's is 0.4^7", low=1e-6, high=1
    )
    chunk_steps: int = setting(50, "steps of each env that an actor sends at once", low=1, high=1000)
    publish_period_steps: int = setting(400, "steps, over all actors, between sending them new weights", low=1)
    actor_cpus: int = setting(1, "cores that each actor asks Ray for", low=1, high=256, neutral=True)

    def rung(self, actor: int) -> float:
        """Returns the share of the configured exploration that `actor` uses. It falls geometrically from 1."""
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


def with_scaled_exploration(settings: Settings, share: float) -> Settings:
    """Returns `settings` with any epsilon, temperature or standard deviation of noise multiplied by `share`."""
    if not isinstance(settings, (Exploration, OrnsteinUhlenbeck, TD3)):
        return settings
    scaled: dict[str, Any] = {}
    for name, rule in settings.rules().items():
        value = getattr(settings, name)
        if isinstance(value, Schedule):
            scaled[name] = value.mapped(functools.partial(_scaled, share=share, lowest=rule.low))
    return dataclasses.replace(settings, **scaled)


def published_variables(agent: Agent) -> list[keras.Variable]:
    """Returns the variables that the learner sends to actors. Seeds are left out, or all would draw the same noise."""
    acts_on_target = agent.acting_network is not agent.network
    groups = [group for name, group in model_variables(agent).items() if name != "target" or acts_on_target]
    return [variable for group in groups for variable in group if "float" in variable.dtype]


def compile_errors(agent: Any) -> Callable[[Batch], np.ndarray]:
    """Returns a function from a batch to its `[batch]` errors, which an actor sends as first priorities.

    They come from the agent's own `loss`, so that first priorities have the scale of later ones.
    """

    def errors(batch: Batch) -> Any:
        loss = agent.loss(batch)
        return loss.per_sample if loss.errors is None else loss.errors

    return agent.compile_forward(errors)
