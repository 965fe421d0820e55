"""The tables that a sweep or a search ends with, on stdout."""

import math
from collections.abc import Sequence
from pathlib import Path

from envs.scores import reference_scores
from runners.cli.parser import shell_command
from runners.sweep.axes import short_names
from runners.sweep.display import show_score, tally
from runners.sweep.job import Job, JobState
from runners.sweep.run_files import read_evaluations, saved_progress
from runners.sweep.trials import BEST_FILE, History, Trial, TrialOutcome


def show_number(score: float | None) -> str:
    if score is None:
        return ""
    if abs(score) >= 10:
        return f"{score:,.1f}"
    return f"{score:,.3f}"


def show_fresh_scores(trial: Trial) -> str:
    return ", ".join("diverged" if score is None else show_number(score) for score in trial.fresh_scores)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """Prints two columns of text and then numbers. A row is never wrapped, so that grep finds all of it."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = [
            cell.ljust(widths[index]) if index < 2 else cell.rjust(widths[index]) for index, cell in enumerate(row)
        ]
        print("  ".join(cells).rstrip())


def summarise_sweep(jobs: Sequence[Job], sweep_dir: Path) -> None:
    """Prints the runs game by game, the best evaluation first.

    Training scores do not decide the order, since exploration lowers them, and they lag the policy.
    """
    progress = {job: saved_progress(job.run_dir) for job in jobs}
    scores = {}
    capped = []
    for job in jobs:
        saved = [one for one in read_evaluations(job.run_dir) if one.step <= progress[job].step]
        if saved:
            scores[job] = saved[-1].score
            if saved[-1].is_capped and job.game in reference_scores():  # many other tasks always end at their limit
                capped.append(job.name)

    def rank(job: Job) -> tuple[str, float]:
        score = scores.get(job, math.nan)
        return job.game, -score if math.isfinite(score) else math.inf

    rows = [
        [job.name, job.state, f"{progress[job].step:,}", show_number(scores.get(job)), show_score(progress[job])]
        for job in sorted(jobs, key=rank)
    ]
    print_table(["run", "state", "step", "evaluation", "training"], rows)
    if capped:
        print(f"\nScored on episodes that hit the cap: {', '.join(capped)}.")
    _print_failures(jobs, sweep_dir)
    total = f"{tally(jobs)}."
    if any(job.state is not JobState.FINISHED for job in jobs):
        total += " Run the same command to continue."
    print(f"\n{total}")
    if any(progress[job].step for job in jobs):
        print(f"Compare them: {shell_command('qcade', 'report', sweep_dir)}")


def summarise_search(history: History, has_ended: bool, failed: Sequence[Job], sweep_dir: Path) -> None:
    """Prints the trials, the best first, and then the finalists and what to do next."""
    rows = []
    for trial in history.having(*TrialOutcome):
        values = [str(trial.values[name]) for name in history.space]
        rows.append([str(trial.number), trial.outcome, f"{trial.steps:,}", show_number(trial.score), *values])
    print_table(["trial", "outcome", "steps", "score", *short_names(list(history.space))], rows)
    _print_failures(failed, sweep_dir)
    print(f"\n{history.tally}. A score is {history.objective}.")
    if history.finalists:
        print("\nThe best few again. Their scores in the search are biased upwards; those on fresh seeds choose.")
        finalists = [history.trials[number] for number in history.finalists]
        rows = [
            [str(trial.number), show_fresh_scores(trial), show_number(trial.fresh_score), show_number(trial.score)]
            for trial in finalists
        ]
        print_table(["trial", "fresh seeds", "mean", "in the search"], rows)
        print(f"\nTrain trial {finalists[0].number}: {shell_command('qcade', f'--gin_file={sweep_dir / BEST_FILE}')}")
        if not has_ended:
            print("That winner is from an earlier launch. Run the same command to continue.")
    elif history.having(TrialOutcome.FINISHED, TrialOutcome.OPEN, TrialOutcome.FAILED):
        print("Run the same command to continue.")
    else:
        print(f"No trial finished, so there is no {BEST_FILE}. Search other values, or raise --trials.")
    if any(trial.steps for trial in history.trials):
        print(f"See the history: {shell_command('qcade', 'report', sweep_dir)}")


def _print_failures(jobs: Sequence[Job], sweep_dir: Path) -> None:
    for job in jobs:
        if job.state is JobState.FAILED:
            print(f"\n{job.name} failed: {job.failure}\n  Its log: {sweep_dir / job.log.relative_to(job.sweep_dir)}")
