"""Carries out the sweep command: it plans the jobs, runs them or lists them, and sums up."""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import keras

from agents.backend import visible_gpus
from envs.errors import Failure
from envs.settings import InputError
from runners.cli.parser import shell_command
from runners.config.suites import SUITES
from runners.storage.atomic import write_bytes
from runners.sweep import slurm
from runners.sweep.axes import read_axes
from runners.sweep.display import Display, tally
from runners.sweep.folder import SweepFolder
from runners.sweep.job import Job, JobState
from runners.sweep.local import Capacity, LocalPlacement
from runners.sweep.planning import SweepPlan, plan_sweep
from runners.sweep.space import read_space
from runners.sweep.summary import print_table, summarise_search, summarise_sweep
from runners.sweep.supervision import Placement, supervise
from runners.system import cluster, hardware, startup
from runners.system.hardware import free_disk_bytes, show_bytes
from runners.system.paths import fixed

if TYPE_CHECKING:
    from runners.sweep.search import Search


def sweep_command(arguments: argparse.Namespace) -> int:
    """Runs a sweep or a search, and returns the exit status."""
    sweep_dir = arguments.sweep_dir or _default_folder(arguments)
    folder = SweepFolder(Path(os.path.normpath(fixed(sweep_dir))), arguments.suite)
    if arguments.slurm:
        slurm.check_destination(arguments.slurm)
    if arguments.ray_address:
        cluster.split_address(arguments.ray_address)
        cluster.require_ray()
    search = None
    if arguments.search:
        search = _search(arguments, folder)
        plan = SweepPlan(search.jobs, search.plan.notices)
        to_run = search.plan.example
    else:
        plan = plan_sweep(arguments, folder.path)
        to_run = [job for job in plan.jobs if job.state is JobState.WAITING]
    capacity = _capacity(arguments)  # measured after planning, which takes RAM itself
    distributed = [job.name for job in to_run if job.has_actors]
    if arguments.ray_address and distributed:
        raise InputError(f"{distributed[0]} spreads over a cluster by itself: give --ray_address to runners.train.")
    if not arguments.dry_run and not arguments.ray_address:
        capacity.refuse_oversized(to_run)
    for notice in [*plan.notices, *_notices(arguments, to_run, folder)]:
        _notice(notice)
    try:
        if arguments.dry_run:
            _dry_run(arguments, to_run if search else plan.jobs, to_run, folder, capacity)
            if search:
                print(f"That is one trial. {_describe(search, arguments)}")
            return 0
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(folder.locked())
            placement: Placement = LocalPlacement(capacity, {} if arguments.ray_address else _gpus(arguments))
            if arguments.ray_address and to_run:
                cleanup.enter_context(cluster.connect(arguments.ray_address))
                placement = _on_ray(arguments, to_run, folder)
            folder.prepare(plan.jobs)
            display = cleanup.enter_context(contextlib.closing(Display(plan.jobs)))
            display.say(_describe(search, arguments) if search else f"{tally(plan.jobs)}, in {sweep_dir}")
            stopped_by = supervise(plan.jobs, placement, display, search.steer if search else None)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failure(f"{error}. Mend the cause, then run the same command to continue.") from None
    if search:
        summarise_search(search.summary(), search.has_ended, search.failed, sweep_dir)
        paused = any(job.state is JobState.STOPPED for job in plan.jobs)  # by Experiment.max_minutes
        failed = bool(search.failed) or not (search.has_ended or paused)
    else:
        summarise_sweep(plan.jobs, sweep_dir)
        failed = any(job.state is JobState.FAILED for job in plan.jobs)
    if stopped_by:
        return 128 + stopped_by
    return 1 if failed else 0


def _capacity(arguments: argparse.Namespace) -> Capacity:
    return Capacity(hardware.usable_cores(), hardware.available_memory_bytes(), arguments.jobs)


def _gpus(arguments: argparse.Namespace) -> dict[int, int]:
    """Returns the free bytes of the GPUs that --gpus names, or of all that the backend finds."""
    numbers = arguments.gpus or range(startup.usable_gpus(keras.backend.backend()))
    free = dict(enumerate(hardware.free_gpu_bytes(visible_gpus()))) if numbers else {}
    return {number: free.get(number, 0) for number in numbers}


def _search(arguments: argparse.Namespace, folder: SweepFolder) -> "Search":
    startup.require_extra("tune", "optuna", "--search")
    from runners.sweep.search import Search

    return Search(arguments, folder, _capacity(arguments))


def _describe(search: "Search", arguments: argparse.Namespace) -> str:
    trials = f"{search.plan.trials:,}"
    if search.trials_begun:
        trials += f", of which {search.trials_begun:,} have begun"
    finalists = min(arguments.finalists, search.plan.trials)
    return f"Trials: {trials}. Then the best {finalists} again, on fresh seeds: {arguments.final_seeds} each."


def _on_ray(arguments: argparse.Namespace, jobs: Sequence[Job], folder: SweepFolder) -> Placement:
    from runners.sweep.on_ray import RayPlacement  # Ray is an optional extra

    placement = RayPlacement(arguments.gpus_per_run or 0, arguments.jobs)
    placement.check(jobs, folder.path)
    return placement


def _default_folder(arguments: argparse.Namespace) -> Path:
    names = [Path(name).name.removesuffix(".gin") for name in arguments.gin_file] or arguments.agents
    parts = ["+".join(names)[:150]]
    if arguments.suite:
        parts.append(arguments.suite)
    if arguments.search:
        parts.append("search")
    return Path("sweeps", "-".join(parts))


def _notices(arguments: argparse.Namespace, to_run: Sequence[Job], folder: SweepFolder) -> list[str]:
    """Returns notes on flags that depart from the suite, and on a disk that may be too small."""
    notices = []
    suite = SUITES.get(arguments.suite)
    if suite:
        own = {binding.name for binding in read_axes(arguments).bindings() if binding.origin != "--suite"}
        own.update(read_space(arguments.search))
        changed = [name for name in suite.protocol if name in own]
        if any(job.steps != suite.steps for job in to_run):
            changed.append("the steps")
        if changed:
            notices.append(f"Your flags set {', '.join(changed)}; the report lists departures from {arguments.suite}.")
    needed = sum(job.disk_bytes for job in to_run)
    free = free_disk_bytes(folder.path)
    if needed > free:
        notices.append(
            f"The runs need {show_bytes(needed)} of disk before compression, and {show_bytes(free)} is free. "
            "Experiment.drop_replay_when_finished = True frees most of it as they finish."
        )
    return notices


def _dry_run(
    arguments: argparse.Namespace, jobs: Sequence[Job], to_run: Sequence[Job], folder: SweepFolder, capacity: Capacity
) -> None:
    """Lists `jobs`, and what those in `to_run` need. With --slurm, it writes their script."""
    rows = [
        [job.name, job.state, f"{job.steps:,}", show_bytes(job.memory_bytes), show_bytes(job.disk_bytes)]
        for job in jobs
    ]
    print_table(["run", "state", "steps", "memory", "disk"], rows)
    print(f"\n{tally(jobs)}, in {folder.path}")
    if not to_run:
        print("Nothing is left to run.")
        return
    memory = max(job.memory_bytes for job in to_run)
    disk = sum(job.disk_bytes for job in to_run)
    print(f"Memory: up to {show_bytes(memory)} a run.")
    print(f"Disk:   {show_bytes(disk)} in all before compression; {show_bytes(free_disk_bytes(folder.path))} is free.")
    if arguments.slurm:
        _write_slurm_script(arguments, to_run, folder)
    elif not arguments.ray_address:
        room = f"{capacity.cores} cores and {show_bytes(capacity.memory_bytes)}"
        print(f"Here:   {len(capacity.admit([], to_run))} at once, with {room}.")
        try:
            capacity.refuse_oversized(to_run)
        except InputError as error:
            _notice(str(error))


def _write_slurm_script(arguments: argparse.Namespace, jobs: Sequence[Job], folder: SweepFolder) -> None:
    with folder.locked():
        folder.prepare(jobs)
    write_bytes(fixed(arguments.slurm), slurm.array_script(jobs, arguments.jobs, bool(arguments.gpus_per_run)).encode())
    if len(jobs) > slurm.DEFAULT_MAX_ARRAY_SIZE:
        _notice(f"By default Slurm takes arrays of {slurm.DEFAULT_MAX_ARRAY_SIZE:,} tasks. Split the sweep by --seeds.")
    print(f"Submit: {shell_command('sbatch', '--time=24:00:00', arguments.slurm)}")


def _notice(message: str) -> None:
    print(f"Note: {message}", file=sys.stderr)
