"""What an agent and its memory, a replay or a rollout, hand to each other."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

from agents.config import Config
from envs.protocol import Observation, Spec, State, Transition
from envs.settings import Settings

Tensor = Any  # whatever the backend computes with
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Decision(NamedTuple):
    """What `Agent.act` returns."""

    actions: np.ndarray  # [env], or [env, component] if continuous
    extras: Mapping[str, np.ndarray] = _NOTHING  # each [env, ...]; memory stores them unread


class Loss(NamedTuple):
    """What a loss function returns."""

    per_sample: Tensor  # [batch]
    errors: Tensor | None = None  # [batch], for priorities; the loss itself by default
    metrics: Mapping[str, Tensor] = _NOTHING  # logged by name, as means

    def plus(self, name: str, per_sample: Tensor, weight: float = 1.0) -> "Loss":
        """Returns this loss with an auxiliary one added, which is logged under `name`. Priorities stay as they were."""
        errors = self.per_sample if self.errors is None else self.errors
        return Loss(self.per_sample + weight * per_sample, errors, {**self.metrics, name: per_sample})


@runtime_checkable
class Weighted(Protocol):
    """A batch whose samples may count unequally in the loss."""

    @property
    def weights(self) -> Tensor | None: ...


class Lesson(NamedTuple):
    """What the updates of one `Agent.learn` reported. The tensors stay on the device until they are read."""

    updates: int
    metrics: dict[str, Tensor]
    errors: Tensor  # [update, batch]


class Memory(Protocol):
    """Keeps experience, and says what to learn from, and when."""

    uses: ClassVar[tuple[type[Settings], ...]]

    def __init__(
        self, config: Config, spec: Spec, num_envs: int, *, discount: float, seed: int, schedule_steps: int
    ) -> None: ...

    @staticmethod
    def size_bytes(config: Config, spec: Spec, num_envs: int) -> int:
        """Returns the bytes of RAM needed when full. Raises InputError for settings that cannot work with this env."""

    def add(self, observation: Observation, decision: Decision, transition: Transition) -> None:
        """Stores one step of every env."""

    def due_batches(self, step: int) -> Iterator[Any]:
        """Yields the batches that the agent should learn from now, if any."""

    def feedback(self, batch: Any, lesson: Lesson) -> None:
        """Takes what learning from `batch` reported, such as the errors that become priorities."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...
