"""The learner's side of the Ray processes: a handle on one worker, the pool of actors, and the evaluator."""

import collections
import functools
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import ray

from agents.algorithms.apex import Apex
from agents.base import Agent
from runners.apex.roles import ActorResult, Weights, weights_of
from runners.apex.worker import Worker
from runners.apex.worker_config import WorkerConfig
from runners.evaluation.play import Interrupted
from runners.storage.atomic import write_bytes
from runners.system.cluster import WorkerFailed
from runners.training.evaluator import Evaluation, Evaluator

TASKS_PER_ACTOR = 2  # an actor plays one chunk while the other travels to the learner
_POLL_SECONDS = 0.1  # the longest wait, so that a request to stop is soon noticed
_MAX_DEATHS_IN_A_ROW = 5


class WorkerLost(Exception):
    """The worker died, and its unfinished tasks are lost. The next task starts another worker."""


class WorkerHandle:
    """Sends tasks to one worker process, and replaces the process when it dies."""

    def __init__(self, name: str, cpus: int, make_arguments: Callable[[], tuple[Any, ...]]) -> None:
        """`make_arguments` returns the constructor's arguments for each new Worker."""
        self.name = name
        self._cpus = cpus
        self._make_arguments = make_arguments
        self._worker: Any = None
        self._deaths_in_a_row = 0

    def submit(self, *arguments: Any) -> Any:
        """Starts a task without waiting for it. Returns a reference for `ray.wait` and `result`."""
        if self._worker is None:
            # Ray could restart it, but with the same seed, and without telling us that its episodes were cut short.
            options = {"num_cpus": self._cpus, "scheduling_strategy": "SPREAD", "max_restarts": 0}
            self._worker = ray.remote(Worker).options(**options).remote(*self._make_arguments())
        return self._worker.work.options(name=self.name).remote(*arguments)

    def result(self, reference: Any) -> Any:
        """Waits for a task's result. Raises WorkerLost if the worker died, and WorkerFailed if its code raised."""
        try:
            result = ray.get(reference)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, FloatingPointError):
                raise error.cause from None
            if not isinstance(error.cause, ray.exceptions.RayError):
                raise WorkerFailed(f"Ape-X's {self.name} failed:\n{error}") from None
            raise self._discard_worker(error) from None
        except ray.exceptions.RayError as error:
            raise self._discard_worker(error) from None
        self._deaths_in_a_row = 0
        return result

    def _discard_worker(self, error: Exception) -> Exception:
        """Lets go of a dead worker, and returns the exception to raise."""
        ray.kill(self._worker)  # if only its result was lost, it would keep its cores
        self._worker = None
        self._deaths_in_a_row += 1
        if self._deaths_in_a_row >= _MAX_DEATHS_IN_A_ROW:
            return WorkerFailed(
                f"Ape-X's {self.name} died {self._deaths_in_a_row} times in a row. Each node needs this version of "
                f"Qcade, and enough memory. Ray says: {error}"
            )
        print(
            f"Note: {self.name} was lost ({type(error).__name__}), and is being replaced.", file=sys.stderr, flush=True
        )
        return WorkerLost()


class FinishedTask(NamedTuple):
    """The end of one task of one actor."""

    actor: int
    result: ActorResult | None  # None if the actor died; its next result is then of new episodes
    version: int  # of the weights that the actor played with


class ActorPool:
    """All actors of a run. Each plays a chunk only when it is given a task, so no queue can grow."""

    def __init__(self, apex: Apex, worker_config: WorkerConfig, seed: list[int], step: Callable[[], int]) -> None:
        """`step` returns the learner's current step."""
        seeds = np.random.default_rng(seed)  # a replacement gets a new seed, so it repeats no earlier episodes

        def make_arguments(actor: int) -> tuple[Any, ...]:
            return worker_config, "Actor", actor, int(seeds.integers(2**53))

        self._handles = [
            WorkerHandle(f"actor {actor}", apex.actor_cpus, functools.partial(make_arguments, actor))
            for actor in range(apex.num_actors)
        ]
        self._step = step
        self._tasks: dict[Any, tuple[int, int]] = {}  # the actor and weights version of each reference, oldest first
        self._ready: collections.deque[Any] = collections.deque()
        self._sent_versions: dict[int, int] = {}  # the newest weights that each actor was sent

    def start(self) -> None:
        """Gives every actor its first tasks. Call `publish` before this."""
        for _ in range(TASKS_PER_ACTOR):
            for actor in range(len(self._handles)):
                self._submit(actor)

    def publish(self, version: int, weights: Weights) -> None:
        """Sets the weights for all later tasks. Ray stores them once, and each node fetches them once."""
        self._weights = ray.put(weights)
        self.version = version

    def receive(self) -> FinishedTask | None:
        """Returns the oldest finished task and gives its actor a new one, or returns None after a short wait."""
        if not self._ready:
            self._collect_finished()
        if not self._ready:
            return None
        reference = self._ready.popleft()
        actor, version = self._tasks.pop(reference)
        try:
            result = self._handles[actor].result(reference)
        except WorkerLost:
            self._replace(actor)
            return FinishedTask(actor, None, version)
        self._submit(actor)
        return FinishedTask(actor, result, version)

    def _collect_finished(self) -> None:
        """Queues the finished tasks, oldest first, so that every actor gets its turn and its chunks stay in order."""
        if not ray.wait(list(self._tasks), timeout=_POLL_SECONDS)[0]:
            return
        done = set(ray.wait(list(self._tasks), num_returns=len(self._tasks), timeout=0)[0])
        behind = set()  # actors with an earlier task still on its way
        for reference, (actor, _) in self._tasks.items():
            if reference in done and actor not in behind:
                self._ready.append(reference)
            else:
                behind.add(actor)

    def _submit(self, actor: int) -> None:
        weights = None if self._sent_versions.get(actor) == self.version else self._weights
        self._sent_versions[actor] = self.version
        reference = self._handles[actor].submit(self._step(), weights)
        self._tasks[reference] = (actor, self.version)

    def _replace(self, actor: int) -> None:
        """Drops the tasks of a dead actor, and gives new ones to its replacement."""
        self._tasks = {reference: task for reference, task in self._tasks.items() if task[0] != actor}
        self._ready = collections.deque(reference for reference in self._ready if reference in self._tasks)
        del self._sent_versions[actor]
        for _ in range(TASKS_PER_ACTOR):
            self._submit(actor)


class RemoteEvaluator(Evaluator):
    """Evaluates in a process of its own, while the learner goes on."""

    def __init__(self, agent: Agent, worker_config: WorkerConfig) -> None:
        super().__init__(agent.config, worker_config.threads)
        # It asks for no core: on a cluster full of actors it would never start, and the run would never finish.
        self._handle = WorkerHandle("evaluator", 0, lambda: (worker_config, "EvalWorker"))
        self._polled_at = 0.0

    def begin(self, agent: Agent, step: int) -> None:
        self._task_arguments = (step, weights_of(agent))
        self._reference = self._handle.submit(*self._task_arguments)

    def finish(self, should_stop: Callable[[], bool], wait: bool) -> Evaluation | None:
        while wait or time.monotonic() - self._polled_at >= _POLL_SECONDS:  # asking Ray costs more than a step does
            self._polled_at = time.monotonic()
            if ray.wait([self._reference], timeout=_POLL_SECONDS if wait else 0)[0]:
                try:
                    levels, policy_file = self._handle.result(self._reference)
                    return Evaluation(levels, functools.partial(write_bytes, content=policy_file))
                except WorkerLost:
                    self._reference = self._handle.submit(*self._task_arguments)
            if wait and should_stop():
                raise Interrupted
        return None
