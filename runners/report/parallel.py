"""Shares a long list of jobs among the machine's cores."""

import multiprocessing
import signal
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from runners.system.hardware import usable_cores

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_MOST_WORKERS = 8


def in_shares(
    work: Callable[[dict[str, _Job]], dict[str, _Result]], jobs: Mapping[str, _Job], useful_workers: int
) -> dict[str, _Result]:
    """`work` turns some of the jobs into their results. A worker takes seconds to start, hence `useful_workers`."""
    workers = min(useful_workers, usable_cores(), len(jobs), _MOST_WORKERS)
    if workers < 2:
        return work(dict(jobs))
    shares = [dict(list(jobs.items())[start::workers]) for start in range(workers)]
    # On Ctrl-C the workers end at once, and print nothing.
    quiet = (signal.SIGINT, signal.SIG_DFL)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), signal.signal, quiet) as pool:
        results = {name: result for share in pool.map(work, shares) for name, result in share.items()}
    return {name: results[name] for name in jobs}
