"""Cuts a run at a budget of steps or core-minutes, so that runs of unlike lengths can be compared."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from runners.report.logs import Series, read_training
from runners.report.options import Options
from runners.report.runs import Run
from runners.report.text import number
from runners.storage.record import DamagedRun


def cut_runs(runs: Mapping[str, Run | str], options: Options) -> dict[str, Run | str]:
    """By name: the run as if it had ended at the budget, or why it cannot be scored there."""
    results = dict(runs)
    for name, run in runs.items():
        if isinstance(run, Run) and (options.at_steps or options.at_minutes):
            try:
                results[name] = _cut(run, _last_evaluation(run, options), options)
            except DamagedRun as error:
                results[name] = str(error)
    return results


def _last_evaluation(run: Run, options: Options) -> int:
    if options.at_steps:
        if (index := run.evaluation_at(options.at_steps)) is None:
            raise DamagedRun(f"it has no evaluation at step {options.at_steps:,}")
        return index
    minutes = options.at_minutes or 0
    spent = max(run.core_minutes, run.evaluation_minutes.max(initial=0))
    if not run.finished and spent < minutes:
        raise DamagedRun(f"it is {run.status} after {number(spent)} of the {minutes:g} core-minutes")
    if not len(within := np.flatnonzero(run.evaluation_minutes <= minutes)):
        raise DamagedRun(f"it has no evaluation within {minutes:g} core-minutes")
    return int(within[-1])


def _cut(run: Run, last: int, options: Options) -> Run:
    step = int(run.evaluations.x[last])

    def until(series: Series) -> Series:
        return Series(series.x[series.x <= step], series.y[series.x <= step])

    return dataclasses.replace(
        run,
        status="finished",
        step=step,
        budget_steps=options.at_steps or step,
        # Read again: what was kept of the episodes is only a sample.
        training=read_training(run.folder / "episodes.csv", options.window, step, until_step=step),
        evaluations=until(run.evaluations),
        evaluation_minutes=run.evaluation_minutes[run.evaluations.x <= step],
        unscored_steps=[at for at in run.unscored_steps if at <= step],
        core_minutes=float(run.evaluation_minutes[last]),
        metrics={name: until(series) for name, series in run.metrics.items()},
    )
