"""A search: it starts trials as places come free, prunes weak ones, and runs its best few again on fresh seeds."""

import argparse
from collections.abc import Callable, Sequence
from hashlib import sha256

from envs.settings import InputError
from runners.config.user_code import SAVED_FOLDER
from runners.storage.atomic import write_bytes
from runners.sweep import sampling
from runners.sweep.folder import SweepFolder
from runners.sweep.job import Job, State
from runners.sweep.objective import Objective, steps_scored
from runners.sweep.readings import Evaluations, read_evaluations, saved_record
from runners.sweep.search_plan import SearchPlan
from runners.sweep.summary import show_number
from runners.sweep.supervision import Placement
from runners.sweep.trials import BEST_FILE, SEARCH_FILE, Outcome, Trial

_MOST_FAILURES_IN_A_ROW = 5  # then the cause is the machine's or the env's, and more trials would fail alike
_UNSETTLED = (State.WAITING, State.RUNNING)


class Search:
    """Every decision is saved before it is acted on, so a kill at any moment loses none."""

    def __init__(self, arguments: argparse.Namespace, folder: SweepFolder) -> None:
        self._arguments, self._folder = arguments, folder
        self.plan = SearchPlan(arguments, folder.path)
        self.history = self.plan.history
        self._open: dict[int, list[Job]] = {}  # by trial, like the next two
        self._finals: dict[int, list[Job]] | None = None
        self._finished_runs: dict[int, list[Evaluations]] = {}
        self._failures_in_a_row = 0
        self._say: Callable[[str], None] = print
        self.has_ended = False  # in this launch. Until then, the winner of an earlier one stands
        self._retried = {trial.number for trial in self.history.having(Outcome.FAILED)}
        for trial in self.history.having(Outcome.OPEN, Outcome.FAILED):
            trial.outcome, trial.reason = Outcome.OPEN, ""
            self._open[trial.number] = self.plan.jobs(trial.values, _prefix(trial))
        self.jobs = [job for jobs in self._open.values() for job in jobs]  # of this launch; it grows

    @property
    def failed(self) -> list[Job]:
        """To diverge is a result, not a failure."""
        return [job for job in self.jobs if job.state is State.FAILED and not _diverged(job)]

    def steer(self, placement: Placement, say: Callable[[str], None]) -> bool:
        """Called between polls of the runs. Returns whether it should be called again though none is running."""
        self._say = say
        for number, jobs in list(self._open.items()):
            self._judge(self.history.trials[number], jobs, placement)
        if len(self.history.trials) < self.plan.trials:
            if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
                return False
            if all(job.state is not State.WAITING for job in self.jobs) and placement.has_room(self.plan.example[0]):
                self._begin_trial(placement)
            return True
        if not self._open and not self.has_ended:
            self._run_finals()
        return False

    def _begin_trial(self, placement: Placement) -> None:
        trials = self.history.trials
        values = sampling.suggest(self.plan.space, trials, random_trials=min(10, max(3, self.plan.trials // 3)))
        trials.append(trial := Trial(len(trials), values))
        try:
            jobs = self.plan.jobs(values, _prefix(trial))
            placement.check(jobs)
        except InputError as error:
            self._close(trial, Outcome.REFUSED, reason=str(error))
            return
        trial.runs, self._open[trial.number] = [job.name for job in jobs], jobs
        self._add(jobs)

    def _add(self, jobs: Sequence[Job]) -> None:
        self._folder.prepare(jobs)
        self._save()
        self.jobs += jobs

    def _judge(self, trial: Trial, jobs: list[Job], placement: Placement) -> None:
        objective, runs = self.plan.objective, [read_evaluations(job.run_dir) for job in jobs]
        trial.score, trial.steps = objective.score(runs), steps_scored(runs)
        if diverged := next(filter(_diverged, jobs), None):
            self._close(trial, Outcome.DIVERGED, diverged.failure)
        elif all(job.state is State.FINISHED for job in jobs):
            if trial.score is None:
                self._close(trial, Outcome.DIVERGED, "its last evaluation is not a finite number")
            else:
                self._close(trial, Outcome.FINISHED)
        elif all(job.state not in _UNSETTLED for job in jobs):
            if failed := next((job for job in jobs if job.state is State.FAILED), None):
                self._close(trial, Outcome.FAILED, failed.failure)
        elif not self._arguments.no_pruning and objective.is_weak(runs, sum(j.steps for j in jobs), self._rivals()):
            self._close(trial, Outcome.PRUNED)
        if trial.outcome is not Outcome.OPEN:
            for job in (job for job in jobs if job.state in _UNSETTLED):
                job.pruned = True
                placement.stop(job)
                job.state = State.PRUNED if job.state is State.WAITING else job.state

    def _rivals(self) -> list[list[Evaluations]]:
        for trial in self.history.having(Outcome.FINISHED):
            if trial.number not in self._finished_runs:
                self._finished_runs[trial.number] = [read_evaluations(self._folder.path / name) for name in trial.runs]
        return list(self._finished_runs.values())

    def _close(self, trial: Trial, outcome: Outcome, reason: str = "") -> None:
        trial.outcome, trial.reason = outcome, reason
        if outcome not in (Outcome.FINISHED, Outcome.PRUNED):
            trial.score = None
        self._open.pop(trial.number, None)
        if outcome is not Outcome.FAILED:
            self._failures_in_a_row = 0
        elif trial.number not in self._retried:  # an old failure that repeats says nothing about new values
            self._failures_in_a_row += 1
        self.history.importances = sampling.importances(self.plan.space, self.history.trials)
        self._save()
        result = reason or f"{show_number(trial.score)} after {trial.steps:,} steps"
        self._say(f"Trial {trial.number} {outcome}: {result} ({_bindings(trial, ', ')})")

    def _run_finals(self) -> None:
        """The best score of many is partly luck, so new seeds choose the winner."""
        trials = self.history.trials
        if self._finals is None:
            self._finals = {}
            for trial in self.history.having(Outcome.FINISHED)[: self._arguments.finalists]:
                jobs = self._finals[trial.number] = self.plan.jobs(trial.values, _prefix(trial), self.plan.fresh_seeds)
                trial.fresh_runs = list(dict.fromkeys([*trial.fresh_runs, *(job.name for job in jobs)]))
                self._add(jobs)
        finals = [job for jobs in self._finals.values() for job in jobs]
        if not finals or not all(job.state is State.FINISHED or _diverged(job) for job in finals):
            return
        for number, jobs in self._finals.items():
            trials[number].fresh_scores = [
                _fresh_score([job for job in jobs if job.seed == seed]) for seed in self.plan.fresh_seeds
            ]
        self.history.finalists = sorted(self._finals, key=lambda number: trials[number].fresh_rank)
        self.has_ended = True
        self._write_best(trials[self.history.finalists[0]])
        self._save()

    def _write_best(self, trial: Trial) -> None:
        job = self.plan.jobs(trial.values, _prefix(trial))[0]
        scores = ", ".join(show_number(score) or "diverged" for score in trial.fresh_scores)
        header = (
            f"# Trial {trial.number}, the best of a search of {len(self.history.trials)}.\n"
            f"# Score on fresh seeds, as {self.history.objective}: {scores}.\n"
            f"# The search chose:\n#   {_bindings(trial, chr(10) + '#   ')}\n\n"
        )
        for name, source in job.sources.items():
            self._write_unless_edited(f"{SAVED_FOLDER}/{name}", source)
        self._write_unless_edited(BEST_FILE, (header + job.config_text).encode())

    def _write_unless_edited(self, name: str, content: bytes) -> None:
        path, digest, written = self._folder.path / name, sha256(content).hexdigest(), self.history.written
        if not path.exists() or sha256(path.read_bytes()).hexdigest() in (digest, written.get(name)):
            written[name] = digest
        else:
            path = path.with_stem(f"{path.stem}.new")
            self._say(f"{name} is not as the search wrote it, so it stays. The search's own is in {path.name}.")
        write_bytes(path, content)

    def _save(self) -> None:
        self.history.write(self._folder.path / SEARCH_FILE)


def _prefix(trial: Trial) -> str:
    return f"trial{trial.number:03}-"


def _bindings(trial: Trial, separator: str) -> str:
    return separator.join(f"{name} = {value!r}" for name, value in trial.values.items())


def _diverged(job: Job) -> bool:
    record = saved_record(job.run_dir) if job.state is State.FAILED else None
    return record is not None and record.failure == "Diverged"


def _fresh_score(jobs: Sequence[Job]) -> float | None:
    if any(job.state is not State.FINISHED for job in jobs):
        return None
    return Objective([job.game for job in jobs]).score([read_evaluations(job.run_dir) for job in jobs])
