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
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np

from envs.errors import EnvError
from envs.protocol import Outcome, Simulator
from envs.settings import InputError

_CLOSING_SECONDS = 120  # an env may have a video or a trace to write
_CLOSE_FAILED = 3  # a worker's exit status
# The workers share the cores already, and a pool of threads in each would spin against all the others.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_START = "import sys; sys.path.insert(0, sys.argv[1]); from envs.workers import serve; serve()"


class WorkerTraceback(Exception):
    """The traceback of an error in a worker, as text, since the env's own exception may not be picklable."""


class WorkerSimulator:
    """A Simulator that divides its envs among worker processes."""

    def __init__(self, name: str, make: Callable[[range], Simulator], num_envs: int, processes: int) -> None:
        """`make` runs in each worker, and returns a simulator of the envs whose indices it is given."""
        edges = np.linspace(0, num_envs, min(processes, num_envs) + 1).astype(int).tolist()
        self._name = name
        self._shares = [range(*pair) for pair in itertools.pairwise(edges)]
        self._workers = [_start_worker() for _ in self._shares]
        try:
            self._send_to_workers((sys.path, cloudpickle.dumps(make), share) for share in self._shares)
            self.pictures_per_second: float = self._receive_from_workers()[0]
        except BaseException:
            with contextlib.suppress(EnvError):  # the first error is the one to show
                self.close()
            raise

    def reset(self, seeds: dict[int, int | None]) -> Outcome:
        self._send_to_workers(
            ("reset", {env - share.start: seeds[env] for env in seeds if env in share}) for share in self._shares
        )
        return self.receive()

    def send(self, actions: np.ndarray, active: np.ndarray | None = None) -> None:
        self._send_to_workers(
            ("step", actions[share], None if active is None else active[share]) for share in self._shares
        )

    def receive(self) -> Outcome:
        *arrays, infos = zip(*self._receive_from_workers(), strict=True)
        joined: list[Any] = [None if parts[0] is None else np.concatenate(parts) for parts in arrays]
        outcome = Outcome(*joined)
        if infos[0]:
            outcome = outcome._replace(infos=[info for part in infos for info in part])
        return outcome

    def pictures(self) -> Sequence[np.ndarray]:
        self._send_to_workers([("pictures",)])
        return list(self._receive_from_workers(count=1)[0])

    def close(self) -> None:
        self._send_to_workers([("close",)] * len(self._workers))
        workers = self._workers
        self._workers = []
        deadline = time.monotonic() + _CLOSING_SECONDS
        try:
            for worker in workers:
                assert worker.stdout
                worker.stdout.close()  # or an answer that nobody reads any more would hold it up
            statuses = [worker.wait(max(0, deadline - time.monotonic())) for worker in workers]
        except subprocess.TimeoutExpired:
            raise EnvError(f"The env {self._name} did not close in {_CLOSING_SECONDS} s, so it was killed.") from None
        finally:
            for worker in workers:
                _end_worker(worker)
        if _CLOSE_FAILED in statuses:
            raise EnvError(f"The env {self._name} failed to close, with the error above.")

    def _send_to_workers(self, messages: Iterable[Any]) -> None:
        """Sends the first message to the first worker, and so on. There may be fewer messages than workers."""
        for worker, message in zip(self._workers, messages, strict=False):
            with contextlib.suppress(OSError):  # its death shows when it is to answer
                _write(worker.stdin, message)

    def _receive_from_workers(self, count: int | None = None) -> list[Any]:
        """Returns the results of the first `count` workers, or of all, or raises the first error among them.

        Every answer is read before an error is raised, or the next call would get what was left.
        """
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


def _start_worker() -> subprocess.Popen[bytes]:
    """Starts a worker in its own process group, which holds whatever it starts, and which Ctrl-C does not reach."""
    return subprocess.Popen(
        # With -P, nothing is imported from the working directory.
        [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[1])],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | _ONE_THREAD,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _end_worker(worker: subprocess.Popen[bytes]) -> None:
    _kill_group(worker.pid)
    worker.kill()
    worker.wait()
    assert worker.stdin
    with contextlib.suppress(OSError):
        worker.stdin.close()


def _kill_group(leader: int) -> None:
    """Kills a worker's process group, with whatever its envs started and left behind. Windows has no such call."""
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def _survive_stop_signals(pipes: Sequence[int]) -> None:
    """Makes this worker ignore stop signals: Slurm signals every process, and the run needs its envs to save.

    The env's own children must heed those signals, and must not hold the `pipes` that tell of this worker's death.
    A handler that does nothing is not passed on to another program, as SIG_IGN would be. A fork gets the old ones back.
    """
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.signal(number, lambda *_: None) for number in numbers}

    def in_fork() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)
        nowhere = os.open(os.devnull, os.O_RDWR)
        for pipe in pipes:
            os.dup2(nowhere, pipe, inheritable=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(  # a signal that comes before the fork has its handlers back must wait for them
            before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, numbers),
            after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers),
            after_in_child=in_fork,
        )


def _write(pipe: IO[bytes] | None, message: Any) -> None:
    assert pipe
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def serve() -> None:
    """Runs a worker: builds its simulator, and answers the run's commands until it is told to close."""
    commands = os.fdopen(os.dup(0), "rb")
    answers = os.fdopen(os.dup(1), "wb")
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    _survive_stop_signals([commands.fileno(), answers.fileno()])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what an env prints must not land among the answers

    def listen() -> None:
        """Queues the commands, and ends this worker when the pipe closes, as it does however the run dies."""
        try:
            while True:
                inbox.put(pickle.load(commands))
        finally:
            _kill_group(os.getpid())
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    sys.path[:], pickled_make, share = inbox.get()
    simulator: Any = None

    def start() -> float:
        nonlocal simulator
        sys.dont_write_bytecode = True  # no __pycache__ among a run's copies of the user's modules
        simulator = pickle.loads(pickled_make)(share)
        return float(simulator.pictures_per_second)

    def step(*arguments: Any) -> Any:
        simulator.send(*arguments)
        return simulator.receive()

    own: dict[str, Callable[..., Any]] = {"start": start, "step": step}
    name = "start"
    arguments: list[Any] = []
    while name != "close":
        try:
            answer: Any = (own.get(name) or getattr(simulator, name))(*arguments), None, ""
        except InputError as error:
            answer = None, InputError(str(error)), ""
        except Exception as error:
            cause = error.__cause__ if isinstance(error, EnvError) and error.__cause__ else error
            answer = None, EnvError(str(error)), "".join(traceback.format_exception(cause))
        sys.stdout.flush()
        with contextlib.suppress(OSError):  # the run has stopped listening, and its command to close comes next
            _write(answers, answer)
        name, *arguments = inbox.get()
    os._exit(_close(simulator))


def _close(simulator: Simulator | None) -> int:
    """Closes the simulator, and returns the worker's exit status."""
    try:
        if simulator:
            simulator.close()
    except Exception as error:
        traceback.print_exception(error.__cause__ or error)
        return _CLOSE_FAILED
    finally:
        sys.stdout.flush()
    return 0
