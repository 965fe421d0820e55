"""Keeps the checking of configs away from the GPUs, and one config's Python modules away from another's."""

import multiprocessing
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from envs.settings import InputError
from runners.system import startup
from runners.system.importing import environment
from runners.system.paths import anchored, start_folder
from runners.system.signals import exit_at_once_on_signals

_Result = TypeVar("_Result")
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def start_backend_without_gpu(name: str | None) -> None:
    """Starts Keras on the CPU in this process, and leaves the GPUs visible to those that it starts."""
    visible = os.environ.get(_VISIBLE_GPUS)
    startup.start_backend(name, threads=1, gpu=-1)
    del os.environ[_VISIBLE_GPUS]  # the backend has read it, and the runs must not inherit it
    if visible is not None:
        os.environ[_VISIBLE_GPUS] = visible


def in_fresh_process(what: str, function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Returns `function(*arguments)`, called in a new Python. `what` names the thing checked, should that crash."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    # Pickled here, so that the child imports nothing of the call before its backend is set up.
    process = context.Process(target=_answer, args=(sender, start_folder(), pickle.dumps((function, arguments))))
    with environment({"PYTHONSAFEPATH": "1"}):  # or its first imports would search the working directory
        process.start()
    sender.close()
    try:
        result = receiver.recv()
    except EOFError:
        raise InputError(f"Checking {what} crashed.") from None
    finally:
        receiver.close()
        process.join()
    if isinstance(result, InputError):
        raise result
    return result


def _answer(sender: Any, folder: Path, call: bytes) -> None:
    """Makes the pickled call in the new process, and sends back its result or its InputError."""
    os.chdir(folder)
    exit_at_once_on_signals()
    start_backend_without_gpu(None)
    function, arguments = pickle.loads(call)
    try:
        sender.send(anchored()(function)(*arguments))
    except InputError as error:
        sender.send(error)
