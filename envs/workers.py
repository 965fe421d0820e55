"""Gym.processes: envs in worker processes, each of which runs the ordinary simulator on its share of them.

Gymnasium's AsyncVectorEnv has a process for each env, cannot step only some of them, and outlives a killed parent.
"""

import contextlib
import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np

from envs.errors import EnvError
from envs.protocol import Outcome, Simulator
from envs.settings import InputError

_CLOSING_SECONDS = 5
# The workers share the cores already, and a pool of threads in each would spin against all the others.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_START = "import sys; sys.path.insert(0, sys.argv[1]); from envs.workers import serve; serve()"


class WorkerTraceback(Exception):
    """As text, since the env's own exception may not cross to another process."""


class WorkerSimulator:
    def __init__(self, name: str, make: Callable[[range], Simulator], num_envs: int, processes: int) -> None:
        """`make` runs in each worker, for the envs that it holds."""
        edges = np.linspace(0, num_envs, min(processes, num_envs) + 1).astype(int).tolist()
        self._name, self._shares = name, [range(*pair) for pair in itertools.pairwise(edges)]
        command = [sys.executable, "-c", _START, str(Path(__file__).parents[1])]
        self._workers = [
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | _ONE_THREAD)
            for _ in self._shares
        ]
        try:
            self._tell((sys.path, cloudpickle.dumps(make), share) for share in self._shares)
            self.pictures_per_second: float = self._answers()[0]
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: dict[int, int | None]) -> Outcome:
        self._tell(
            ("reset", {env - share.start: seeds[env] for env in seeds if env in share}) for share in self._shares
        )
        return self.receive()

    def send(self, actions: np.ndarray, active: np.ndarray | None = None) -> None:
        self._tell(("step", actions[share], None if active is None else active[share]) for share in self._shares)

    def receive(self) -> Outcome:
        *arrays, infos = zip(*self._answers(), strict=True)
        joined: list[Any] = [None if parts[0] is None else np.concatenate(parts) for parts in arrays]
        return Outcome(*joined)._replace(infos=infos[0] and [info for part in infos for info in part])

    def pictures(self) -> Sequence[np.ndarray]:
        self._tell([("pictures",)])
        return list(self._answers(count=1)[0])

    def close(self) -> None:
        self._tell([("close",)] * len(self._workers))
        while self._workers:
            worker = self._workers.pop()
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(_CLOSING_SECONDS)
            worker.kill()
            with contextlib.suppress(OSError):
                worker.communicate()

    def _tell(self, messages: Iterable[Any]) -> None:
        for worker, message in zip(self._workers, messages, strict=False):
            with contextlib.suppress(OSError):  # its death shows when it is to answer
                _write(worker.stdin, message)

    def _answers(self, count: int | None = None) -> list[Any]:
        """All are read before any error is raised, or the next call would get these."""
        answers = []
        for worker in self._workers[:count]:
            try:
                answers.append(pickle.load(worker.stdout))  # type: ignore[arg-type]
            except (EOFError, pickle.UnpicklingError):
                death = f"A worker of {self._name} died, with status {worker.wait()}. Any checkpoint is whole."
                answers.append((None, EnvError(death), ""))
        for _, error, text in answers:
            if error:
                raise error from WorkerTraceback(f"\n{text}") if text else None
        return [result for result, _, _ in answers]


def _write(pipe: IO[bytes] | None, message: Any) -> None:
    assert pipe
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def serve() -> None:
    """A worker's whole life."""
    # A terminal or Slurm sends these to every process, and the run needs its workers to finish a step and save.
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    orders, answers, inbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), queue.SimpleQueue[Any]()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what an env prints must not land among the answers

    def listen() -> None:
        """The pipe closes when the run dies, however it dies, and whatever the env is doing."""
        try:
            while True:
                inbox.put(pickle.load(orders))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    sys.path[:], maker, share = inbox.get()
    simulator: Any = None

    def start() -> float:
        nonlocal simulator
        sys.dont_write_bytecode = True  # no __pycache__ among a run's copies of the user's modules
        simulator = pickle.loads(maker)(share)
        return float(simulator.pictures_per_second)

    def step(*arguments: Any) -> Any:
        simulator.send(*arguments)
        return simulator.receive()

    own: dict[str, Callable[..., Any]] = {"start": start, "step": step}
    name, arguments = "start", list[Any]()
    while True:
        try:
            answer: Any = (own.get(name) or getattr(simulator, name))(*arguments), None, ""
        except InputError as error:
            answer = None, InputError(str(error)), ""
        except Exception as error:
            cause = error.__cause__ if isinstance(error, EnvError) and error.__cause__ else error
            answer = None, EnvError(str(error)), "".join(traceback.format_exception(cause))
        sys.stdout.flush()
        if name == "close":
            os._exit(0)
        _write(answers, answer)
        name, *arguments = inbox.get()
