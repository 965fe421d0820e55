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


def in_parallel(
    work: Callable[[dict[str, _Job]], dict[str, _Result]], jobs: Mapping[str, _Job], useful_workers: int
) -> dict[str, _Result]:
    """Calls `work` on a share of the jobs in each of several processes, and returns all results in the jobs' order.

    A process takes seconds to start, so the caller says in `useful_workers` how many the jobs are worth.
    """
    workers = min(useful_workers, usable_cores(), len(jobs), _MOST_WORKERS)
    if workers < 2:
        return work(dict(jobs))
    shares = [dict(list(jobs.items())[start::workers]) for start in range(workers)]
    results: dict[str, _Result] = {}
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _end_quietly_on_ctrl_c) as pool:
        for share_results in pool.map(work, shares):
            results |= share_results
    return {name: results[name] for name in jobs}


def _end_quietly_on_ctrl_c() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
