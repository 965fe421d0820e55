"""Cuts runs at a budget of steps or core-minutes, so that runs of different lengths can be compared."""

import dataclasses
from collections.abc import Mapping

import pandas as pd

from runners.report.logs import read_training
from runners.report.options import ReportOptions
from runners.report.runs import LoggedRun
from runners.report.text import number
from runners.storage.record import DamagedRun


def cut_runs(runs: Mapping[str, LoggedRun | str], options: ReportOptions) -> dict[str, LoggedRun | str]:
    """Returns, by name, each run as if it had ended at the budget, or the reason why it cannot be scored there."""
    results = dict(runs)
    for name, run in runs.items():
        if isinstance(run, LoggedRun):
            try:
                if options.at_steps:
                    results[name] = _cut(run, _evaluation_at_step(run, options.at_steps), options)
                elif options.at_minutes:
                    results[name] = _cut(run, _last_evaluation_within(run, options.at_minutes), options)
            except DamagedRun as error:
                results[name] = str(error)
    return results


def _evaluation_at_step(run: LoggedRun, step: int) -> pd.Series:
    evaluation = run.evaluation_at(step)
    if evaluation is None:
        raise DamagedRun(f"it has no evaluation at step {step:,}")
    return evaluation


def _last_evaluation_within(run: LoggedRun, core_minutes: float) -> pd.Series:
    scored = run.evaluations.scored
    spent = max([run.core_minutes, *scored["core_minutes"]])
    if not run.finished and spent < core_minutes:
        raise DamagedRun(f"it is {run.status} after {number(spent)} of the {core_minutes:g} core-minutes")
    within = scored[scored["core_minutes"] <= core_minutes]
    if within.empty:
        raise DamagedRun(f"it has no evaluation within {core_minutes:g} core-minutes")
    return within.iloc[-1]


def _cut(run: LoggedRun, last_evaluation: pd.Series, options: ReportOptions) -> LoggedRun:
    step = int(last_evaluation["step"])
    return dataclasses.replace(
        run,
        status="finished",
        step=step,
        budget_steps=options.at_steps or step,
        # The episodes are read again, since only a sample of them was kept.
        training=read_training(run.folder, options.window, step, until_step=step),
        evaluations=run.evaluations.until(step),
        core_minutes=float(last_evaluation["core_minutes"]),
        series={tag: values[values.index <= step] for tag, values in run.series.items()},
    )
