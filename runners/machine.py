"""What this machine really offers, container limits included."""

import contextlib
import math
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from agents import backend
from envs.settings import InputError, choose
from runners import importing

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# Keras and TensorFlow import these if they can, for helpers that Qcade never calls. That is a third of their import.
_OPTIONAL_IMPORTS = {"jax", "matplotlib", "scipy.signal"}


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, in version 1 or 2. Any of them may hold the limit."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (CGROUPS / (controller if controllers else "") / part for part in (group, *group.parents))


def _read(*paths: Path) -> str:
    return " ".join(path.read_text().strip() for path in paths if os.access(path, os.R_OK))


def usable_cores() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroup_folders("cpu"):
        words = _read(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us").split()
        if len(words) == 2 and words[0].isdigit():
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits)


def available_memory_bytes() -> int:
    limits = [psutil.virtual_memory().available]
    for folder in _cgroup_folders("memory"):
        limit = _read(folder / "memory.max", folder / "memory.limit_in_bytes")
        if limit.isdigit():
            usage = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
            limits.append(int(limit) - int(usage.get("anon") or usage.get("total_rss") or 0))  # caches can be evicted
    return min(limits)


def cpu_name() -> str:
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def show_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(1, size / 1e6):.0f} MB"


def start_backend(name: str | None, threads: int, gpu: int | None = None, own_process: bool = True) -> None:
    """Imports Keras. This must come before anything else imports it. In a user's process, it takes no shortcuts."""
    name = choose("--backend", name or os.environ.get("KERAS_BACKEND") or "tensorflow", backend.BACKENDS)
    backend.prepare(name, threads, gpu)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        with importing.native_output_hidden(), contextlib.ExitStack() as shortcuts:
            if own_process and "keras" not in sys.modules:
                shortcuts.enter_context(importing.collector_spared())
                shortcuts.enter_context(importing.modules_hidden(_OPTIONAL_IMPORTS - {name}))
            found = backend.current().gpus()
    except ModuleNotFoundError as error:
        extra = 'pip install ".[jax]"' if name == "jax" else "pip install ."
        raise InputError(f"--backend={name} needs {error.name}. In Qcade's folder, run: {extra}") from None
    if gpu is not None and gpu >= 0 and not found:
        raise InputError(f"--gpu={gpu}: {name} finds no such GPU. Leave the flag out to use what there is.")
