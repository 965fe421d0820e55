"""Ape-X's learner. A run logs, saves and stops it just as it does the single-process loop."""

import collections
import contextlib
import sys
import time

from agents.algorithms.apex import Apex
from agents.base import Agent, learn_and_maintain
from agents.experience import Lesson
from agents.memory.intake import Intake
from agents.memory.replay import ReplayMemory
from envs.game import Game
from envs.protocol import Episode, State
from runners.apex.remote import ActorPool
from runners.apex.roles import weights_of
from runners.apex.worker_config import WorkerConfig
from runners.system import cluster

_SILENCE_SECONDS = 120


class Learner:
    """A Trainer whose steps come from the actors.

    It stores a step only when no update is due, which keeps the configured ratio of steps to updates.
    """

    def __init__(
        self, agent: Agent, memory: ReplayMemory, worker_config: WorkerConfig, ray_address: str | None
    ) -> None:
        self.agent = agent
        self.memory = memory
        self.step = 0
        self._worker_config = worker_config
        self._address = ray_address
        self._apex = agent.config[Apex]
        self._num_envs = agent.config[Game].num_envs
        self._intake = Intake(memory, self._num_envs)
        self._cleanup = contextlib.ExitStack()
        self._actors_replaced = 0
        self._sums: dict[str, float] = collections.defaultdict(float)  # since the last row of metrics
        self._summed_since = time.monotonic()
        self._heard_at: dict[int, float] = {}  # when each actor last sent something

    def start(self) -> None:
        """Connects to Ray, and starts the actors with the current weights."""
        apex = self._apex
        self._cleanup.enter_context(cluster.connect(self._address, cpus=apex.num_actors * apex.actor_cpus))
        seed = [self.agent.blueprint.seed, self.step, *b"actors"]
        self._actors = ActorPool(apex, self._worker_config, seed, lambda: self.step)
        self._publish()
        self._actors.start()
        self._heard_at = dict.fromkeys(range(apex.num_actors), time.monotonic())

    def iterate(self) -> tuple[list[Episode], list[Lesson]]:
        """Stores one step of one actor's envs, and makes the updates that are due.

        Returns the episodes that ended and the results of the updates. Both are empty if nothing arrives in a short
        wait.
        """
        if self._intake.is_empty:
            self._receive()
        if self._intake.is_empty:
            return [], []
        episodes = self._intake.feed()
        lessons = []
        self.step += self._num_envs
        for batch in self.memory.due_batches(self.step):
            lessons.append(learn_and_maintain(self.agent, batch, self.step))
            self.memory.feedback(batch, lessons[-1])
            self._sums["updates"] += lessons[-1].updates
        return episodes, lessons

    def take_metrics(self) -> dict[str, float]:
        """Returns the rates and means since the last call."""
        now = time.monotonic()
        sums = self._sums
        seconds = max(now - self._summed_since, 1e-9)
        metrics = {
            "updates_per_second": sums["updates"] / seconds,
            "learner_waiting_share": sums["waiting_seconds"] / seconds,
            "actors_replaced": self._actors_replaced,
        }
        if sums["chunks"]:
            metrics["actor_steps_per_second"] = sums["steps"] / max(sums["actor_seconds"], 1e-9)
            metrics["weight_staleness_updates"] = sums["staleness"] / sums["chunks"]
        sums.clear()
        self._summed_since = now
        return {name: round(value, 3) for name, value in metrics.items()}

    def state(self) -> State:
        return {"step": self.step, "intake": self._intake.state(), "actors_replaced": self._actors_replaced}

    def restore(self, state: State) -> str | None:
        self.step = state["step"]
        self._actors_replaced = state["actors_replaced"]
        self._intake.restore(state["intake"])
        self.start()
        return None  # nothing to warn of: actors always start new episodes, and Ape-X is never bit-exact

    def close(self) -> None:
        self._cleanup.close()  # a cluster ends the workers of a learner that has left

    def _publish(self) -> None:
        self._actors.publish(self.memory.updates, weights_of(self.agent))
        self._published_step = self.step

    def _receive(self) -> None:
        """Publishes new weights if they are due, and passes any finished chunk to the intake."""
        is_due = self.step - self._published_step >= self._apex.publish_period_steps
        if is_due and self.memory.updates != self._actors.version:
            self._publish()
        started = time.monotonic()
        task = self._actors.receive()
        self._sums["waiting_seconds"] += time.monotonic() - started
        if task is None:
            self._warn_of_silent_actors()
            return
        self._heard_at[task.actor] = time.monotonic()
        if task.result is None:
            self._intake.close(task.actor)
            self._actors_replaced += 1
            return
        self._intake.extend(task.actor, task.result.chunk.unpack(self.agent.spec))
        self._sums["chunks"] += 1
        self._sums["steps"] += self._apex.chunk_steps * self._num_envs
        self._sums["actor_seconds"] += task.result.seconds
        self._sums["staleness"] += self.memory.updates - task.version

    def _warn_of_silent_actors(self) -> None:
        silent = [actor for actor, at in self._heard_at.items() if time.monotonic() - at > _SILENCE_SECONDS]
        for actor in silent:
            del self._heard_at[actor]  # so that each actor is mentioned once
        if silent:
            print(
                f"Note: {len(silent)} of {self._apex.num_actors} actors sent nothing for {_SILENCE_SECONDS} seconds. "
                f"On a cluster, each waits until a node has Apex.actor_cpus = {self._apex.actor_cpus} free.",
                file=sys.stderr,
                flush=True,
            )
