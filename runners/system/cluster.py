"""Starts a private Ray on this machine, or joins a cluster. Ray is an optional extra, so it is imported late."""

import contextlib
import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from envs.errors import Failure
from envs.settings import InputError
from runners.system.hardware import usable_cores
from runners.system.importing import environment
from runners.system.startup import require_extra

_OBJECT_STORE_BYTES = 500_000_000  # Ray would claim 30% of the machine's memory
_CONNECT_TIMEOUT_SECONDS = 10
_START_ATTEMPTS = 3  # Ray's start has fixed deadlines, which a busy machine can miss
_LOCAL_TOKEN = secrets.token_hex(32)  # keeps out this machine's other users; Ray reads it once a process


class WorkerFailed(Failure, RuntimeError):
    """A process on Ray failed in a way that replacing it would not mend."""


def require_ray() -> None:
    """Raises InputError, with the command to install Ray, if it is missing."""
    require_extra("ray", "ray", "This")


def split_address(address: str) -> tuple[str, int]:
    """Returns the host and the port of --ray_address."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or not 1024 <= int(port) <= 65535:
        raise InputError(f"--ray_address={address}: expected the head node's HOST:PORT, as `ray start` prints it.")
    return host.strip("[]"), int(port)


@contextlib.contextmanager
def connect(address: str | None, cpus: int | None = None) -> Iterator[None]:
    """Connects to Ray for the block. Without `address`, it starts a local Ray with `cpus`, and ends it afterwards."""
    require_ray()
    with contextlib.ExitStack() as cleanup:
        if address is None:
            _start_local(cpus or usable_cores(), cleanup)
        else:
            _join(address, cleanup)
        yield


def _start_local(cpus: int, cleanup: contextlib.ExitStack) -> None:
    """Starts a Ray that listens only on loopback, and contacts nothing outside this machine."""
    # Even with statistics off, a head asks cloud metadata addresses who it is, unless its home holds this file.
    home = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="qcade-ray-"))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    homes = ("HOME", "USERPROFILE")
    own_homes = {name: os.environ[name] for name in homes if name in os.environ}
    inherited = {
        **dict.fromkeys(homes, home),
        "PYTHONUSERBASE": site.getuserbase(),  # which would move with the home
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "RAY_AUTH_TOKEN": _LOCAL_TOKEN,
        "RAY_worker_niceness": "0",  # at Ray's 15, any other work on this machine would starve them
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this is what binds Ray to loopback
    }
    with environment(inherited):
        from ray._private import ray_constants

        cleanup.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", True)
        ray_constants.ENABLE_RAY_CLUSTER = False  # it was read already if somebody imported Ray before us
        for attempts_left in reversed(range(_START_ATTEMPTS)):
            others = set(psutil.Process().children(recursive=True))
            try:
                return _init(
                    cleanup,
                    address="local",
                    num_cpus=cpus,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    runtime_env={"env_vars": own_homes},
                    _system_config={"enable_worker_prestart": False, "prestart_worker_first_driver": False},
                )
            except Exception as error:  # Ray gives this failure no class of its own
                if "timed out during startup" not in str(error):
                    raise
                for process in set(psutil.Process().children(recursive=True)) - others:  # the half-started node
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
                if not attempts_left:
                    raise WorkerFailed(
                        f"Ray timed out in {_START_ATTEMPTS} starts. Is this machine overloaded?"
                    ) from error


def _join(address: str, cleanup: contextlib.ExitStack) -> None:
    """Connects to the cluster at `address`, or raises InputError."""
    from ray.exceptions import AuthenticationError

    try:
        socket.create_connection(
            split_address(address), _CONNECT_TIMEOUT_SECONDS
        ).close()  # Ray would retry for minutes
        _init(cleanup, address=address)
    except (OSError, RuntimeError, ValueError, AuthenticationError) as error:
        raise InputError(
            f"--ray_address={address}: cannot join that cluster ({str(error).strip().rstrip('.')}). "
            "Run this command on one of its nodes, after `ray start`."
        ) from None


def _init(cleanup: contextlib.ExitStack, **options: Any) -> None:
    """Calls `ray.init`, keeps this process's SIGTERM handler, and leaves the shutdown to `cleanup`."""
    import ray

    if ray.is_initialized():
        raise InputError("This process is connected to Ray already. Call ray.shutdown() first.")
    on_terminate = signal.getsignal(signal.SIGTERM)
    cleanup.callback(ray.shutdown, wait_for_processes=True)
    try:
        with contextlib.chdir(Path(__file__).parents[2]):  # Ray has its workers import from the working directory
            ray.init(logging_level=logging.ERROR, **options)
    finally:
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray's own handler would exit without saving
