"""Turns the flags of a search into the jobs of any trial. What can be refused is refused before a trial starts."""

import argparse
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envs.settings import InputError
from runners.config.gin_files import Binding
from runners.sweep.arguments import MAX_RUNS
from runners.sweep.axes import SEED, SweepAxes, read_axes, subject
from runners.sweep.job import Job
from runners.sweep.objective import Objective
from runners.sweep.planning import Planner, config_names
from runners.sweep.saved_configs import with_saved_bindings
from runners.sweep.space import ORIGIN, Choices, read_space
from runners.sweep.study import random_values
from runners.sweep.trials import SEARCH_FILE, History

_EXAMPLES = 30  # draws in which every binding must take effect at least once


class SearchPlan:
    """A search's settings, checked against each other and against those that its folder was begun with."""

    def __init__(self, arguments: argparse.Namespace, sweep_dir: Path) -> None:
        self._arguments = arguments
        self.space = read_space(arguments.search)
        self._combinations = math.prod(offered.size for offered in self.space.values())
        self.trials = int(min(arguments.trials, self._combinations))
        self._axes = read_axes(arguments, times=self.trials)
        self._check_axes()
        self._planner = Planner(config_names(arguments, sweep_dir)[0], self._all_choices(), arguments, sweep_dir)
        self.history = self._open_history(sweep_dir / SEARCH_FILE)
        self.example = self._example()
        self.objective = Objective([job.game for job in self.example])
        self.history.objective = self.objective.description
        first_fresh_seed = 1 + max(job.seed for job in self.example)
        self.fresh_seeds = range(first_fresh_seed, first_fresh_seed + arguments.final_seeds)
        self.notices = self._notices()

    def jobs(self, values: dict[str, Any], prefix: str, seeds: Sequence[int] = ()) -> list[Job]:
        """Returns a trial's jobs, seed by seed, in the same order for every trial. `seeds` replace the search's own."""
        axes = self._axes
        if seeds:
            others = [choices for choices in axes.varied if choices[0].name != SEED]
            axes = SweepAxes(axes.fixed, [*others, [Binding(SEED, seed, "--final_seeds") for seed in seeds]])
        drawn = [Binding(name, value, ORIGIN) for name, value in values.items()]
        jobs = [self._planner.job([*point, *drawn], prefix) for point in axes.points()]
        distinct = {job.name: job for job in jobs}
        return sorted(distinct.values(), key=lambda job: job.seed)

    def _all_choices(self) -> list[Binding]:
        """Returns every binding that a trial may get, but for those drawn from a range."""
        choices = []
        for name, offered in self.space.items():
            if isinstance(offered, Choices):
                choices += [Binding(name, value, ORIGIN) for value in offered.values]
        return [*choices, *self._axes.bindings()]

    def _check_axes(self) -> None:
        for binding in self._axes.bindings():
            if binding.name in self.space and binding.origin != "--suite":
                raise InputError(f"{binding.origin} and --search both set {binding.name}. Drop one.")
        games = math.prod(len(choices) for choices in self._axes.varied if choices[0].name != SEED)
        runs = games * min(self._arguments.finalists, self.trials) * self._arguments.final_seeds
        if runs > MAX_RUNS:
            raise InputError(f"The fresh seeds make {runs:,} runs, and a sweep takes {MAX_RUNS:,} at most.")

    def _open_history(self, path: Path) -> History:
        """Returns search.json, or a new one. Scores compare only under one config, so a search keeps its first."""
        files = self._planner.files
        held = {}
        for binding in (*files.bindings, *self._axes.fixed):
            if not binding.inherited:
                held[binding.name] = repr(binding.value)
        for choices in self._axes.varied:
            held[subject(choices[0])] = ", ".join(repr(binding.value) for binding in choices)
        held["the config"] = "+".join(files.names)
        space = {name: str(offered) for name, offered in self.space.items()}
        first_bindings = [(binding.name, binding.value, binding.inherited) for binding in files.bindings]
        requested = History(space, held, first_bindings, modules=files.code.hashes)
        if not path.exists():
            return requested
        saved = History.read(path)
        self._check_continuation(saved, requested, path)
        bindings = [Binding(name, value, str(path), shipped) for name, value, shipped in saved.first_bindings]
        self._planner.files = with_saved_bindings(files, bindings, path)
        return saved

    def _check_continuation(self, saved: History, requested: History, path: Path) -> None:
        old = saved.held | saved.space
        new = requested.held | requested.space
        changes = "".join(
            f"  {name} was {old.get(name, 'not given')}, now {new.get(name, 'not given')}\n"
            for name in old | new
            if old.get(name) != new.get(name)
        )
        if changes:
            raise InputError(f"{path.parent} holds another search:\n{changes}To start anew, give another --sweep_dir.")
        if saved.modules != requested.modules and not self._arguments.allow_changed_code:
            raise InputError(
                f"Your code has changed since the search in {path.parent} began. Add --allow_changed_code to "
                "continue with it, or give another --sweep_dir."
            )
        for number, trial in enumerate(saved.trials):
            if trial.number != number:
                raise InputError(f"{path} is damaged: trial {number} is missing.")
            has_all_names = trial.values.keys() == self.space.keys()
            if not has_all_names or any(value not in self.space[name] for name, value in trial.values.items()):
                raise InputError(f"{path} is damaged: trial {number} has values that the search does not offer.")

    def _example(self) -> list[Job]:
        """Returns the jobs of some trial. Single draws may be refused, or leave a binding unused, but not all."""
        binding_use = self._planner.plan.binding_use
        jobs: list[Job] = []
        refusals = []
        for values in itertools.islice(random_values(self.space), int(min(_EXAMPLES, self._combinations))):
            try:
                jobs = self.jobs(values, "trial-")
            except InputError as error:
                refusals.append(error)
            if jobs and not binding_use.never_used:
                break
        if not jobs:
            raise refusals[0]
        binding_use.refuse_never_used()
        return jobs

    def _notices(self) -> list[str]:
        notices = list(dict.fromkeys(self._planner.plan.notices))
        if self.trials < self._arguments.trials:
            notices.append(f"These values have only {self.trials:,} combinations, so each is tried once.")
        if self.objective.mixes_scales:
            notices.append("No human scores are known for these games, so the largest scores weigh the most.")
        if not self._arguments.no_pruning and any(job.eval_period_steps >= job.steps for job in self.example):
            notices.append("Runs are pruned at evaluations. Lower Experiment.eval_period_steps to have some.")
        return notices
