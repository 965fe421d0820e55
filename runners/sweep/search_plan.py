"""From the flags of a search to the jobs of any trial. What can be refused is refused before a trial starts."""

import argparse
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envs.settings import InputError
from runners.config.gin_files import Binding
from runners.sweep import sampling
from runners.sweep.arguments import MAX_RUNS
from runners.sweep.axes import SEED, Axes, read_axes, subject
from runners.sweep.job import Job
from runners.sweep.objective import Objective
from runners.sweep.planning import Planner, config_names, with_saved_bindings
from runners.sweep.space import ORIGIN, Choices, read_space
from runners.sweep.trials import SEARCH_FILE, History, Trial

_EXAMPLES = 30  # draws in which every binding must take effect at least once


class SearchPlan:
    def __init__(self, arguments: argparse.Namespace, sweep_dir: Path) -> None:
        self.space = read_space(arguments.search)
        self._combinations = math.prod(one.size for one in self.space.values())
        self.trials = int(min(arguments.trials, self._combinations))
        self._axes = read_axes(arguments, times=self.trials)
        self._check_axes(arguments)
        offered = {name: one.values for name, one in self.space.items() if isinstance(one, Choices)}
        choices = [Binding(name, value, ORIGIN) for name, values in offered.items() for value in values]
        choices += itertools.chain(self._axes.fixed, *self._axes.varied)
        self._planner = Planner(config_names(arguments, sweep_dir)[0], choices, arguments, sweep_dir)
        self.history = self._history(sweep_dir / SEARCH_FILE)
        self.example = self._example()
        self.objective = Objective([job.game for job in self.example])
        self.history.objective = self.objective.description
        first = 1 + max(job.seed for job in self.example)
        self.fresh_seeds = range(first, first + arguments.final_seeds)
        self.notices = list(dict.fromkeys(self._planner.plan.notices))
        if self.trials < arguments.trials:
            self.notices.append(f"These values have only {self.trials:,} combinations, so each is tried once.")
        if self.objective.mixes_scales:
            self.notices.append("No human scores are known for these games, so the largest scores weigh the most.")
        if not arguments.no_pruning and any(job.eval_period_steps >= job.steps for job in self.example):
            self.notices.append("Runs are pruned at evaluations. Lower Experiment.eval_period_steps to have some.")

    def jobs(self, values: dict[str, Any], prefix: str, seeds: Sequence[int] = ()) -> list[Job]:
        """Seed by seed, and in the same order for every trial. `seeds` replace the search's own."""
        axes = self._axes
        if seeds:
            others = [choices for choices in axes.varied if choices[0].name != SEED]
            axes = Axes(axes.fixed, [*others, [Binding(SEED, seed, "--final_seeds") for seed in seeds]])
        drawn = [Binding(name, value, ORIGIN) for name, value in values.items()]
        jobs = {job.name: job for point in axes.points() for job in [self._planner.job([*point, *drawn], prefix)]}
        return sorted(jobs.values(), key=lambda job: job.seed)

    def _check_axes(self, arguments: argparse.Namespace) -> None:
        for binding in (*self._axes.fixed, *(choices[0] for choices in self._axes.varied)):
            if binding.name in self.space and binding.origin != "--suite":
                raise InputError(f"{binding.origin} and --search both set {binding.name}. Drop one.")
        games = math.prod(len(choices) for choices in self._axes.varied if choices[0].name != SEED)
        if (runs := games * min(arguments.finalists, self.trials) * arguments.final_seeds) > MAX_RUNS:
            raise InputError(f"The fresh seeds make {runs:,} runs, and a sweep takes {MAX_RUNS:,} at most.")

    def _history(self, path: Path) -> History:
        """Scores compare only under one config, so a search keeps the bindings that it began with."""
        files, axes = self._planner.files, self._axes
        held = {b.name: repr(b.value) for b in (*files.bindings, *axes.fixed) if not b.inherited}
        held |= {subject(choices[0]): ", ".join(repr(b.value) for b in choices) for choices in axes.varied}
        held["the config"] = "+".join(files.names)
        space = {name: str(one) for name, one in self.space.items()}
        if not path.exists():
            return History(
                space, held, [(b.name, b.value, b.inherited) for b in files.bindings], modules=files.code.hashes
            )
        history = History.read(path)
        old, new = history.held | history.space, held | space
        if changed := [name for name in old | new if old.get(name) != new.get(name)]:
            lines = "".join(f"  {n} was {old.get(n, 'not given')}, now {new.get(n, 'not given')}\n" for n in changed)
            raise InputError(f"{path.parent} holds another search:\n{lines}To start anew, give another --sweep_dir.")
        if history.modules != files.code.hashes and not self._planner.arguments.allow_changed_code:
            raise InputError(
                f"Your code has changed since the search in {path.parent} began. Add --allow_changed_code to "
                "continue with it, or give another --sweep_dir."
            )
        for trial in history.trials:
            choices = [(one.values, trial.values.get(n)) for n, one in self.space.items() if isinstance(one, Choices)]
            if trial.values.keys() != self.space.keys() or any(value not in values for values, value in choices):
                raise InputError(f"{path} is damaged: trial {trial.number} has values that the search does not offer.")
        bindings = [Binding(name, value, str(path), shipped) for name, value, shipped in history.first_bindings]
        self._planner.files = with_saved_bindings(files, bindings, path)
        return history

    def _example(self) -> list[Job]:
        """The jobs of some trial. Single draws may be refused, or leave a binding unused, but not all of them."""
        drawn: list[Trial] = []
        jobs: list[Job] = []
        refusals = []
        while len(drawn) < min(_EXAMPLES, self._combinations) and (not jobs or self._planner.plan.unfitted):
            drawn.append(Trial(len(drawn), sampling.suggest(self.space, drawn, _EXAMPLES)))
            try:
                jobs = self.jobs(drawn[-1].values, "trial-")
            except InputError as error:
                refusals.append(error)
        if not jobs:
            raise refusals[0]
        self._planner.plan.refuse_unfitted()
        return jobs
