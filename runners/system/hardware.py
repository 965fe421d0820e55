"""What this machine really offers, the limits of a container or a shell included."""

import math
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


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
    return min([*limits, *_left_under_ulimits()])


def _left_under_ulimits() -> Iterator[int]:
    """`ulimit -v` and `ulimit -d` count address space, which is more than what is resident. Linux enforces them."""
    if psutil.LINUX:
        process = psutil.Process()
        usage = process.memory_info()
        for kind, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield max(0, limit - used)


def cpu_name() -> str:
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def show_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(1, size / 1e6):.0f} MB"


def free_disk_bytes(path: Path) -> int:
    """Where `path` is, or will be."""
    return shutil.disk_usage(next(p for p in (path, *path.absolute().parents) if p.exists())).free


def has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None


def free_gpu_bytes(visible: list[str] | None) -> list[int]:
    """Of each GPU that `visible` names by number or UUID, or of all. A GPU that the driver does not list has 0."""
    try:
        query = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
        lines = subprocess.run(query, capture_output=True, text=True, timeout=30).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired):
        lines = []
    rows = [row for line in lines if len(row := line.split(", ")) == 3 and row[2].isdecimal()]
    names = [row[0] for row in rows] if visible is None else visible
    return [
        sum(int(free) << 20 for index, uuid, free in rows if name == index or uuid.startswith(name)) for name in names
    ]


def usable_threads(asked: int | None) -> int:
    return min(asked or usable_cores(), usable_cores())
