"""The tables that a sweep or a search ends with, on stdout."""

import math
from collections.abc import Sequence
from pathlib import Path

from runners.cli.parser import shell_command
from runners.sweep.display import show_score, tally
from runners.sweep.job import Job, State
from runners.sweep.readings import read_evaluations, saved_reading
from runners.sweep.trials import BEST_FILE, History, Outcome


def show_number(score: float | None) -> str:
    return "" if score is None else f"{score:,.{1 if abs(score) >= 10 else 3}f}"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """One line a run, never wrapped, so that grep finds it."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = (f"{cell:{'<' if index < 2 else '>'}{widths[index]}}" for index, cell in enumerate(row))
        print("  ".join(cells).rstrip())


def summarise_sweep(jobs: Sequence[Job], sweep_dir: Path) -> None:
    """Game by game, the best evaluation first. Training scores are lowered by exploration, and lag the policy."""
    readings, scores = {job: saved_reading(job.run_dir) for job in jobs}, {}
    for job, reading in readings.items():
        if saved := [one.score for one in read_evaluations(job.run_dir) if one.step <= reading.step]:
            scores[job] = saved[-1]

    def rank(job: Job) -> tuple[str, float]:
        score = scores.get(job, math.nan)
        return job.game, -score if math.isfinite(score) else math.inf

    rows = [
        [job.name, job.state, f"{readings[job].step:,}", show_number(scores.get(job)), show_score(readings[job])]
        for job in sorted(jobs, key=rank)
    ]
    print_table(["run", "state", "step", "evaluation", "training"], rows)
    _print_failures(jobs, sweep_dir)
    again = " Run the same command to continue." if any(job.state is not State.FINISHED for job in jobs) else ""
    print(f"\n{tally(jobs)}.{again}")
    if any(reading.step for reading in readings.values()):
        print(f"Compare them: {shell_command('qcade', 'report', sweep_dir)}")


def summarise_search(history: History, has_ended: bool, failed: Sequence[Job], sweep_dir: Path) -> None:
    fields = [name.partition(".")[2] for name in history.space]
    titles = [field if fields.count(field) == 1 else name for name, field in zip(history.space, fields, strict=True)]
    rows = [
        [str(t.number), t.outcome, f"{t.steps:,}", show_number(t.score), *(str(t.values[n]) for n in history.space)]
        for t in history.having(*Outcome)
    ]
    print_table(["trial", "outcome", "steps", "score", *titles], rows)
    _print_failures(failed, sweep_dir)
    print(f"\n{history.tally}. A score is {history.objective}.")
    if history.finalists:
        print("\nThe best few again. Their scores in the search are biased upwards; those on fresh seeds choose.")
        finalists = [history.trials[number] for number in history.finalists]
        seeds = [", ".join(show_number(score) or "diverged" for score in t.fresh_scores) for t in finalists]
        rows = [
            [str(t.number), each, show_number(t.fresh_score), show_number(t.score)]
            for t, each in zip(finalists, seeds, strict=True)
        ]
        print_table(["trial", "fresh seeds", "mean", "in the search"], rows)
        print(f"\nTrain trial {finalists[0].number}: {shell_command('qcade', f'--gin_file={sweep_dir / BEST_FILE}')}")
        if not has_ended:
            print("That winner is from an earlier launch. Run the same command to continue.")
    elif history.having(Outcome.FINISHED, Outcome.OPEN, Outcome.FAILED):
        print("Run the same command to continue.")
    else:
        print(f"No trial finished, so there is no {BEST_FILE}. Search other values, or raise --trials.")
    if any(trial.steps for trial in history.trials):
        print(f"See the history: {shell_command('qcade', 'report', sweep_dir)}")


def _print_failures(jobs: Sequence[Job], sweep_dir: Path) -> None:
    for job in jobs:
        if job.state is State.FAILED:
            print(f"\n{job.name} failed: {job.failure}\n  Its log: {sweep_dir / job.log.relative_to(job.sweep_dir)}")
