"""A sweep from the command line: flags in, exit status out."""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from envs.settings import InputError
from runners import cluster, machine
from runners.machine import show_bytes
from runners.storage.atomic import write_bytes
from runners.suites import SUITES
from runners.sweep import slurm
from runners.sweep.display import Display, show_score, tally
from runners.sweep.folder import SweepFolder
from runners.sweep.job import Job, State
from runners.sweep.local import Capacity, LocalPlacement
from runners.sweep.planning import plan_sweep
from runners.sweep.readings import saved_reading
from runners.sweep.supervision import Placement, supervise
from runners.training.command import shell_command


def sweep_command(arguments: argparse.Namespace) -> int:
    sweep_dir = arguments.sweep_dir or _default_folder(arguments)
    folder = SweepFolder(Path(os.path.abspath(sweep_dir)), arguments.suite)
    if arguments.slurm:
        slurm.check_destination(arguments.slurm)
    if arguments.ray_address:
        cluster.split_address(arguments.ray_address)
        cluster.require_ray()
    plan = plan_sweep(arguments, folder.path)
    to_run = [job for job in plan.jobs if job.state is State.WAITING]
    capacity = Capacity(machine.usable_cores(), machine.available_memory_bytes(), arguments.jobs)
    if arguments.ray_address and (distributed := [job.name for job in to_run if job.actor_cores]):
        raise InputError(f"{distributed[0]} spreads over a cluster by itself: give --ray_address to runners.train.")
    if not arguments.dry_run and not arguments.ray_address:
        capacity.refuse_oversized(to_run)
    for notice in [*plan.notices, *_notices(arguments, to_run, folder)]:
        _notice(notice)
    try:
        if arguments.dry_run:
            _dry_run(arguments, plan.jobs, to_run, folder, capacity)
            return 0
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(folder.locked())
            placement: Placement = LocalPlacement(capacity, arguments.gpus or ())
            if arguments.ray_address and to_run:
                cleanup.enter_context(cluster.connect(arguments.ray_address))
                placement = _on_ray(arguments, to_run, folder)
            folder.prepare(plan.jobs)
            display = cleanup.enter_context(contextlib.closing(Display(plan.jobs)))
            display.say(f"{tally(plan.jobs)}, in {sweep_dir}")
            stopped_by = supervise(plan.jobs, placement, display)
    except BrokenPipeError:
        raise
    except OSError as error:
        print(f"Error: {error}. Mend the cause, then run the same command to continue.", file=sys.stderr)
        return 1
    _summarise(plan.jobs, sweep_dir)
    return 128 + stopped_by if stopped_by else int(any(job.state is State.FAILED for job in plan.jobs))


def _on_ray(arguments: argparse.Namespace, jobs: Sequence[Job], folder: SweepFolder) -> Placement:
    from runners.sweep.on_ray import RayPlacement  # Ray is an optional extra

    placement = RayPlacement(arguments.gpus_per_run or 0, arguments.jobs)
    placement.check(jobs, folder.path)
    return placement


def _default_folder(arguments: argparse.Namespace) -> Path:
    names = [Path(name).name.removesuffix(".gin") for name in arguments.gin_file] or arguments.agents
    return Path("sweeps", "-".join(filter(None, ["+".join(names)[:150], arguments.suite])))


def _notices(arguments: argparse.Namespace, to_run: Sequence[Job], folder: SweepFolder) -> list[str]:
    notices = []
    if suite := SUITES.get(arguments.suite):
        changed = [name for name in suite.protocol for text in arguments.gin_param + arguments.grid if name in text]
        if changed := [*changed, *(["the steps"] if any(job.steps != suite.steps for job in to_run) else [])]:
            notices.append(f"Your flags set {', '.join(changed)}; the report lists departures from {arguments.suite}.")
    needed, free = sum(job.disk_bytes for job in to_run), folder.free_bytes()
    if needed > free:
        notices.append(
            f"The runs need {show_bytes(needed)} of disk before compression, and {show_bytes(free)} is free. "
            "Experiment.drop_replay_when_finished = True frees most of it as they finish."
        )
    return notices


def _dry_run(
    arguments: argparse.Namespace, jobs: Sequence[Job], to_run: Sequence[Job], folder: SweepFolder, capacity: Capacity
) -> None:
    rows = [
        [job.name, job.state, f"{job.steps:,}", show_bytes(job.memory_bytes), show_bytes(job.disk_bytes)]
        for job in jobs
    ]
    _print_table(["run", "state", "steps", "memory", "disk"], rows)
    print(f"\n{tally(jobs)}, in {folder.path}")
    if not to_run:
        print("Nothing is left to run.")
        return
    memory, disk = max(job.memory_bytes for job in to_run), sum(job.disk_bytes for job in to_run)
    print(f"Memory: up to {show_bytes(memory)} a run.")
    print(f"Disk:   {show_bytes(disk)} in all before compression; {show_bytes(folder.free_bytes())} is free.")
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
    write_bytes(arguments.slurm, slurm.array_script(jobs, arguments.jobs, bool(arguments.gpus_per_run)).encode())
    if len(jobs) > slurm.DEFAULT_MAX_ARRAY_SIZE:
        _notice(f"By default Slurm takes arrays of {slurm.DEFAULT_MAX_ARRAY_SIZE:,} tasks. Split the sweep by --seeds.")
    print(f"Submit: {shell_command('sbatch', '--time=24:00:00', arguments.slurm)}")


def _summarise(jobs: Sequence[Job], sweep_dir: Path) -> None:
    readings = {job: saved_reading(job.run_dir) for job in jobs}
    rows = [[job.name, job.state, f"{reading.step:,}", show_score(reading)] for job, reading in readings.items()]
    _print_table(["run", "state", "step", "recent score"], rows)
    for job in jobs:
        if job.state is State.FAILED:
            print(f"\n{job.name} failed: {job.failure}\n  Its log: {sweep_dir / job.log.relative_to(job.sweep_dir)}")
    again = " Run the same command to continue." if any(job.state is not State.FINISHED for job in jobs) else ""
    print(f"\n{tally(jobs)}.{again}")
    if any(reading.step for reading in readings.values()):
        print(f"Compare them: {shell_command('python', '-m', 'runners.report', sweep_dir)}")


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    """One line a run, never wrapped, so that grep finds it."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = (f"{cell:{'<' if index < 2 else '>'}{widths[index]}}" for index, cell in enumerate(row))
        print("  ".join(cells).rstrip())


def _notice(message: str) -> None:
    print(f"Note: {message}", file=sys.stderr)
