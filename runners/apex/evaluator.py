"""Evaluation in a process of its own, while the learner goes on."""

import functools
import time
from collections.abc import Callable

import ray

from agents.base import Agent
from runners.apex.post import POLL_SECONDS, Lost, Post
from runners.apex.roles import weights_of
from runners.apex.worker_config import WorkerConfig
from runners.evaluation.play import Interrupted
from runners.storage.atomic import write_bytes
from runners.training.evaluator import Evaluation, Evaluator


class RemoteEvaluator(Evaluator):
    def __init__(self, agent: Agent, worker_config: WorkerConfig) -> None:
        super().__init__(agent.config, worker_config.threads)
        # It asks for no core: on a cluster full of actors it would never start, and the run would never finish.
        self._post = Post("evaluator", 0, lambda: (worker_config, "Judge"))
        self._asked_at = 0.0

    def begin(self, agent: Agent, step: int) -> None:
        self._order = step, weights_of(agent)
        self._reference = self._post.ask(*self._order)

    def finish(self, should_stop: Callable[[], bool], wait: bool) -> Evaluation | None:
        while wait or time.monotonic() - self._asked_at >= POLL_SECONDS:  # asking Ray costs more than a step does
            self._asked_at = time.monotonic()
            if ray.wait([self._reference], timeout=POLL_SECONDS * wait)[0]:
                try:
                    levels, policy_file = self._post.answer(self._reference)
                    return Evaluation(levels, functools.partial(write_bytes, content=policy_file))
                except Lost:
                    self._reference = self._post.ask(*self._order)
            if wait and should_stop():
                raise Interrupted
        return None
