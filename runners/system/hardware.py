"""What this machine really offers, the limits of a container or a shell included."""

import math
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yields this process's cgroup and its ancestors, in version 1 or 2. Any of them may hold the limit."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (CGROUPS / (controller if controllers else "") / part for part in (group, *group.parents))


def _read(*paths: Path) -> str:
    """Returns the text of those files that can be read, joined by spaces."""
    return " ".join(path.read_text().strip() for path in paths if os.access(path, os.R_OK))


def usable_cores() -> int:
    """Returns the number of cores that this process's affinity and cgroups allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroup_folders("cpu"):
        words = _read(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us").split()
        if len(words) == 2 and words[0].isdigit():
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits)


def available_memory_bytes() -> int:
    """Returns the RAM that this process can still take, within its cgroups and ulimits."""
    limits = [psutil.virtual_memory().available]
    for folder in _cgroup_folders("memory"):
        limit = _read(folder / "memory.max", folder / "memory.limit_in_bytes")
        if limit.isdigit():
            usage = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
            limits.append(int(limit) - int(usage.get("anon") or usage.get("total_rss") or 0))  # caches can be evicted
    return min([*limits, *_left_under_ulimits()])


def _left_under_ulimits() -> Iterator[int]:
    """Yields the bytes left under `ulimit -v` and `ulimit -d`, on Linux. Both count address space, not RAM."""
    if psutil.LINUX:
        process = psutil.Process()
        usage = process.memory_info()
        for kind, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            limit = process.rlimit(kind)[0]
            if limit != psutil.RLIM_INFINITY:
                yield max(0, limit - used)


def cpu_name() -> str:
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def show_bytes(size: float) -> str:
    """Returns a size for a message, such as "1.5 GB" or "20 MB"."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(1, size / 1e6):.0f} MB"


def free_disk_bytes(path: Path) -> int:
    """Returns the free space on the disk where `path` is, or will be."""
    return shutil.disk_usage(next(p for p in (path, *path.absolute().parents) if p.exists())).free


def has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None


def free_gpu_bytes(visible: list[str] | None) -> list[int]:
    """Returns the free memory of each GPU that `visible` names by number or UUID, or of all; 0 for an unknown one."""
    try:
        query = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
        lines = subprocess.run(query, capture_output=True, text=True, timeout=30).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired):
        lines = []
    rows = [line.split(", ") for line in lines]
    rows = [row for row in rows if len(row) == 3 and row[2].isdecimal()]
    names = [row[0] for row in rows] if visible is None else visible
    return [
        sum(int(free) << 20 for index, uuid, free in rows if name == index or uuid.startswith(name)) for name in names
    ]


def usable_threads(asked: int | None) -> int:
    """Returns the number of threads to use: as many as asked, but no more than there are usable cores."""
    return min(asked or usable_cores(), usable_cores())
