"""What a Run needs of the things that it drives."""

from typing import Protocol, runtime_checkable

from agents.base import Agent
from agents.experience import Lesson, Memory
from agents.memory.replay import ReplayMemory
from agents.memory.streams import Streams
from envs.protocol import Episode, State
from runners.storage.checkpoints import Checkpoints


class Trainer(Protocol):
    """Gathers experience and learns from it: the single-process Loop, or Ape-X's Learner."""

    agent: Agent
    step: int

    @property
    def memory(self) -> Memory: ...

    def start(self) -> None: ...

    def iterate(self) -> tuple[list[Episode], list[Lesson]]:
        """Afterwards nothing is in flight."""

    def take_metrics(self) -> dict[str, float]:
        """Figures of its own, since the last call."""

    def state(self) -> State: ...

    def restore(self, state: State) -> str | None:
        """In place of `start`. If the games could not be brought back, this says why."""

    def close(self) -> None: ...


@runtime_checkable
class Streamed(Protocol):
    """A memory whose rows are too many for its `state`. Checkpoints save them in chunks, each row once."""

    streams: Streams


def streams_of(memory: Memory) -> Streams | None:
    return memory.streams if isinstance(memory, Streamed) else None


def restore_trainer(trainer: Trainer, state: State, checkpoints: Checkpoints) -> str | None:
    """Its agent, its memory and its games, from a checkpoint. If the games could not be brought back, this says why."""
    trainer.agent.restore(state["agent"])
    if state["memory"] is not None:
        trainer.memory.restore(state["memory"])
    if streams := streams_of(trainer.memory):
        checkpoints.load_replay(state, streams)
    if state["lost_chunks"] and isinstance(trainer.memory, ReplayMemory):
        trainer.memory.go_on_with_what_is_left()
    return trainer.restore(state["loop"])
