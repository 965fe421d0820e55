"""A search: it starts trials as places come free, prunes weak ones, and runs its best few again on fresh seeds."""

import argparse
from collections.abc import Callable, Sequence
from hashlib import sha256

from envs.settings import InputError
from runners.config.user_code import SAVED_FOLDER
from runners.storage.atomic import write_bytes
from runners.sweep.folder import SweepFolder
from runners.sweep.job import Job, JobState
from runners.sweep.local import Capacity
from runners.sweep.objective import Objective, steps_scored
from runners.sweep.run_files import has_finished, read_evaluations, saved_record
from runners.sweep.search_plan import SearchPlan
from runners.sweep.study import STUDY_FILE, SearchStudy, importances
from runners.sweep.summary import show_fresh_scores, show_number
from runners.sweep.supervision import Placement
from runners.sweep.trials import BEST_FILE, SEARCH_FILE, History, Trial, TrialOutcome
from runners.training.totals import Diverged

_MOST_FAILURES_IN_A_ROW = 5  # then the cause is the machine's or the env's, and more trials would fail alike
_SHARE_BEFORE_PRUNING = 1 / 3  # of a trial's steps
_ACTIVE = (JobState.WAITING, JobState.RUNNING)


class Search:
    """Runs the trials of a study. Every decision is saved before it is acted on, so a kill at any moment loses none."""

    def __init__(self, arguments: argparse.Namespace, folder: SweepFolder, capacity: Capacity) -> None:
        """Opens the search in `folder`, or plans a new one. It writes nothing."""
        self._arguments = arguments
        self._folder = folder
        self.plan = SearchPlan(arguments, folder.path)
        self._history = self.plan.history
        self._study = self._open_study(capacity)
        self._say: Callable[[str], None] = print
        self._has_saved = False
        self._failures_in_a_row = 0
        self._open_trials: dict[int, tuple[Trial, list[Job]]] = {}  # by number
        self._finalist_jobs: dict[int, list[Job]] | None = None  # by number; None until the finalists are chosen
        self.has_ended = False  # in this launch. Until then, the winner of an earlier one stands
        self.jobs: list[Job] = []  # of this launch; it grows

        history = self.summary()
        self.trials_begun = len(history.trials)
        self._retried = {trial.number for trial in history.having(TrialOutcome.FAILED)}
        for trial in history.having(TrialOutcome.OPEN, TrialOutcome.FAILED):
            trial.outcome = TrialOutcome.OPEN
            trial.reason = ""
            self._open(trial, self._jobs_of(trial))

    @property
    def failed(self) -> list[Job]:
        """The jobs that failed. One that diverged is not among them, since that is a result."""
        return [job for job in self.jobs if job.state is JobState.FAILED and not _diverged(job)]

    def summary(self) -> History:
        """Returns the search's settings, with the trials and finalists as the study has them now."""
        self._history.trials = self._study.trials()
        self._history.finalists = self._study.finalists
        return self._history

    def steer(self, placement: Placement, say: Callable[[str], None]) -> bool:
        """Judges the open trials, and then begins another or the finals. Returns whether more trials are to come."""
        self._say = say
        if not self._has_saved:  # a kill may have left search.json one decision behind the study
            self._save()
        for trial, jobs in list(self._open_trials.values()):
            self._judge(trial, jobs, placement)
        if self.trials_begun < self.plan.trials:
            if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
                return False
            all_started = all(job.state is not JobState.WAITING for job in self.jobs)
            if all_started and placement.has_room(self.plan.example[0]):
                self._begin_trial(placement)
            return True
        if not self._open_trials and not self.has_ended:
            self._run_finals()
        return False

    def _open_study(self, capacity: Capacity) -> SearchStudy:
        """Returns the folder's study. A search that has no study yet brings its trials along in search.json."""
        path = self._folder.path / STUDY_FILE
        if path.exists() and not (self._folder.path / SEARCH_FILE).exists():
            raise InputError(f"{path} has lost its {SEARCH_FILE}. Put that back, or give another --sweep_dir.")
        if self._arguments.ray_address:
            runs_at_once = self._arguments.jobs or len(self.plan.example)
        else:
            runs_at_once = max(1, len(capacity.admit([], self.plan.example)))
        random_trials = min(10, max(3, self.plan.trials // 3))
        study = SearchStudy(path, self.plan.space, random_trials, runs_at_once)
        missing = self._history.trials[len(study.trials()) :]
        try:
            for trial in missing:
                self._add_to_study(study, trial)
        except (ValueError, TypeError, LookupError):
            raise InputError(f"{self._folder.path / SEARCH_FILE} is damaged at trial {trial.number}.") from None
        if missing:
            study.finalists = self._history.finalists
        return study

    def _add_to_study(self, study: SearchStudy, trial: Trial) -> None:
        study.ask(trial.values)
        run_dirs = [self._folder.path / name for name in trial.runs]
        finished = [has_finished(run_dir) for run_dir in run_dirs]
        runs = [read_evaluations(run_dir) for run_dir in run_dirs]
        curve = self.plan.objective.learning_curve(runs, finished, study.runs_at_once)
        study.report(trial.number, [point.score for point in curve])
        study.tell(trial)
        if trial.fresh_runs:
            study.tell_fresh_seeds(trial)

    def _jobs_of(self, trial: Trial, seeds: Sequence[int] = ()) -> list[Job]:
        return self.plan.jobs(trial.values, f"trial{trial.number:03}-", seeds)

    def _begin_trial(self, placement: Placement) -> None:
        trial = self._study.ask()
        self.trials_begun += 1
        try:
            jobs = self._jobs_of(trial)
            placement.check(jobs)
        except InputError as error:
            self._close(trial, TrialOutcome.REFUSED, reason=str(error))
            return
        self._open(trial, jobs)
        self._folder.prepare(jobs)
        self._save()

    def _open(self, trial: Trial, jobs: list[Job]) -> None:
        trial.runs = [job.name for job in jobs]
        self._study.tell(trial)
        self._open_trials[trial.number] = (trial, jobs)
        self.jobs += jobs

    def _judge(self, trial: Trial, jobs: list[Job], placement: Placement) -> None:
        """Reports an open trial's evaluations to the study, and closes the trial if it has an outcome."""
        objective = self.plan.objective
        runs = [read_evaluations(job.run_dir) for job in jobs]
        finished = [job.state is JobState.FINISHED for job in jobs]
        curve = objective.learning_curve(runs, finished, self._study.runs_at_once)
        trial.score = objective.score(runs)
        trial.steps = steps_scored(runs)
        self._study.report(trial.number, [point.score for point in curve])
        self._study.tell(trial)

        diverged = [job for job in jobs if _diverged(job)]
        failed = [job for job in jobs if job.state is JobState.FAILED]
        active = [job for job in jobs if job.state in _ACTIVE]
        if diverged:
            self._close(trial, TrialOutcome.DIVERGED, diverged[0].failure)
        elif all(finished) and trial.score is None:
            self._close(trial, TrialOutcome.DIVERGED, "its last evaluation is not a finite number")
        elif all(finished):
            self._close(trial, TrialOutcome.FINISHED)
        elif failed and not active:
            self._close(trial, TrialOutcome.FAILED, failed[0].failure)
        elif active and curve and self._may_prune(jobs, curve[-1].step) and self._study.should_prune(trial.number):
            self._close(trial, TrialOutcome.PRUNED)
        if trial.outcome is not TrialOutcome.OPEN:
            for job in active:
                job.pruned = True
                placement.stop(job)
                if job.state is JobState.WAITING:
                    job.state = JobState.PRUNED

    def _may_prune(self, jobs: Sequence[Job], steps_done: int) -> bool:
        """Returns whether a trial has had its fair share of steps, and has some left that pruning would save."""
        steps = sum(job.steps for job in jobs)
        return not self._arguments.no_pruning and _SHARE_BEFORE_PRUNING * steps <= steps_done < steps

    def _close(self, trial: Trial, outcome: TrialOutcome, reason: str = "") -> None:
        trial.outcome = outcome
        trial.reason = reason
        if outcome not in (TrialOutcome.FINISHED, TrialOutcome.PRUNED):
            trial.score = None
        self._study.tell(trial)
        self._save()
        self._open_trials.pop(trial.number, None)
        if outcome is not TrialOutcome.FAILED:
            self._failures_in_a_row = 0
        elif trial.number not in self._retried:  # an old failure that repeats says nothing about new values
            self._failures_in_a_row += 1
        result = reason or f"{show_number(trial.score)} after {trial.steps:,} steps"
        self._say(f"Trial {trial.number} {outcome}: {result} ({', '.join(_bindings(trial))})")

    def _run_finals(self) -> None:
        """Runs the best trials again, and lets fresh seeds choose the winner, since a best score is partly luck."""
        if self._finalist_jobs is None:
            self._finalist_jobs = self._begin_finals()
        all_jobs = [job for jobs in self._finalist_jobs.values() for job in jobs]
        if not all_jobs or not all(job.state is JobState.FINISHED or _diverged(job) for job in all_jobs):
            return
        trials = self._study.trials()
        for number, jobs in self._finalist_jobs.items():
            jobs_by_seed = [[job for job in jobs if job.seed == seed] for seed in self.plan.fresh_seeds]
            trials[number].fresh_scores = [_fresh_score(jobs_of_seed) for jobs_of_seed in jobs_by_seed]
            self._study.tell_fresh_seeds(trials[number])
        finalists = sorted(self._finalist_jobs, key=lambda number: trials[number].fresh_rank)
        self._study.finalists = finalists
        self.has_ended = True
        self._write_best(trials[finalists[0]])
        self._save()

    def _begin_finals(self) -> dict[int, list[Job]]:
        """Adds the jobs of the best trials on fresh seeds, and returns them by the trial's number."""
        finalist_jobs = {}
        for trial in self.summary().having(TrialOutcome.FINISHED)[: self._arguments.finalists]:
            jobs = self._jobs_of(trial, self.plan.fresh_seeds)
            trial.fresh_runs = list(dict.fromkeys([*trial.fresh_runs, *(job.name for job in jobs)]))
            self._study.tell_fresh_seeds(trial)
            self._folder.prepare(jobs)
            self.jobs += jobs
            finalist_jobs[trial.number] = jobs
        self._save()
        return finalist_jobs

    def _write_best(self, trial: Trial) -> None:
        job = self._jobs_of(trial)[0]
        header = (
            f"# Trial {trial.number}, the best of a search of {self.trials_begun}.\n"
            f"# Score on fresh seeds, as {self._history.objective}: {show_fresh_scores(trial)}.\n"
            "# The search chose:\n"
        )
        chosen = "".join(f"#   {binding}\n" for binding in _bindings(trial))
        for name, source in job.sources.items():
            self._write_unless_edited(f"{SAVED_FOLDER}/{name}", source)
        self._write_unless_edited(BEST_FILE, f"{header}{chosen}\n{job.config_text}".encode())

    def _write_unless_edited(self, name: str, content: bytes) -> None:
        path = self._folder.path / name
        digest = sha256(content).hexdigest()
        written = self._history.written
        if not path.exists() or sha256(path.read_bytes()).hexdigest() in (digest, written.get(name)):
            written[name] = digest
        else:
            path = path.with_stem(f"{path.stem}.new")
            self._say(f"{name} is not as the search wrote it, so it stays. The search's own is in {path.name}.")
        write_bytes(path, content)

    def _save(self) -> None:
        """Saves the study, and then its summary."""
        history = self.summary()
        history.importances = importances(self.plan.space, history.trials)
        path = self._folder.path / SEARCH_FILE
        if not self._study.path.exists():  # a study must never be left without the settings that it was made under
            history.write(path)
        self._study.save()
        history.write(path)
        self._has_saved = True


def _bindings(trial: Trial) -> list[str]:
    return [f"{name} = {value!r}" for name, value in trial.values.items()]


def _diverged(job: Job) -> bool:
    if job.state is not JobState.FAILED:
        return False
    record = saved_record(job.run_dir)
    return record is not None and record.failure == Diverged.__name__


def _fresh_score(jobs: Sequence[Job]) -> float | None:
    """Returns the score of a finalist's jobs on one seed, or None if one of them diverged."""
    if any(job.state is not JobState.FINISHED for job in jobs):
        return None
    return Objective([job.game for job in jobs]).score([read_evaluations(job.run_dir) for job in jobs])
