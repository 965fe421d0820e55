"""A worker as the learner sees it: a post that is filled again whenever its holder dies."""

import sys
from collections.abc import Callable
from typing import Any

import ray

from runners.apex.worker import Worker
from runners.system.cluster import WorkerFailed

POLL_SECONDS = 0.1  # the longest wait, so that a request to stop is soon heard
_MOST_DEATHS_IN_A_ROW = 5


class Lost(Exception):
    """The worker died, and all that was asked of it is lost. The next call starts another."""


class Post:
    def __init__(self, name: str, cpus: int, arguments: Callable[[], tuple[Any, ...]]) -> None:
        """`arguments` gives those of each new Worker."""
        self.name, self._cpus, self._arguments = name, cpus, arguments
        self._worker: Any = None
        self._deaths_in_a_row = 0

    def ask(self, *arguments: Any) -> Any:
        """Returns at once, with a reference for `ray.wait` and `answer`."""
        if self._worker is None:
            # Ray could restart it, but with the same seed, and without telling us that its games were cut short.
            options = {"num_cpus": self._cpus, "scheduling_strategy": "SPREAD", "max_restarts": 0}
            self._worker = ray.remote(Worker).options(**options).remote(*self._arguments())
        return self._worker.work.options(name=self.name).remote(*arguments)

    def answer(self, reference: Any) -> Any:
        try:
            result = ray.get(reference)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, FloatingPointError):
                raise error.cause from None
            if not isinstance(error.cause, ray.exceptions.RayError):
                raise WorkerFailed(f"Ape-X's {self.name} failed:\n{error}") from None
            raise self._bury(error) from None
        except ray.exceptions.RayError as error:
            raise self._bury(error) from None
        self._deaths_in_a_row = 0
        return result

    def _bury(self, error: Exception) -> Exception:
        ray.kill(self._worker)  # if only its answer was lost, it would keep its cores
        self._worker = None
        self._deaths_in_a_row += 1
        if self._deaths_in_a_row >= _MOST_DEATHS_IN_A_ROW:
            return WorkerFailed(
                f"Ape-X's {self.name} died {self._deaths_in_a_row} times in a row. Each node needs this version of "
                f"Qcade, and enough memory. Ray says: {error}"
            )
        print(
            f"Note: {self.name} was lost ({type(error).__name__}), and is being replaced.", file=sys.stderr, flush=True
        )
        return Lost()
