"""The Optuna study that keeps a search's trials, chooses their values, and says which to prune."""

import itertools
import json
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from envs.settings import InputError
from runners.storage.atomic import write_bytes
from runners.sweep.space import Choices, Range, Space
from runners.sweep.trials import SEARCH_FILE, Trial, TrialOutcome

STUDY_FILE = "study.jsonl"
_STUDY_NAME = "search"
_FEWEST_FOR_PRUNING = 3  # finished trials
_FEWEST_FOR_IMPORTANCES = 8
_TOP_SHARE = 0.25
_REDRAWS = 1000

optuna.logging.set_verbosity(optuna.logging.WARNING)


class SearchStudy:
    """A search's trials, in an Optuna study. Changes reach its file only at `save`, so opening it writes nothing.

    Finished and pruned trials are COMPLETE and PRUNED in Optuna. Diverged and refused ones are PRUNED and break a
    constraint, which ranks them last: as FAIL they would be ignored, and the sampler would keep returning to them.
    A failed trial stays RUNNING, since it is tried again, and Optuna never reopens a trial.
    """

    def __init__(self, path: Path, space: Space, random_trials: int, runs_at_once: int) -> None:
        self.path = path
        self._space = space
        self._random_trials = random_trials
        try:
            self._journal = _Journal(path)
            self._storage = JournalStorage(self._journal)
            self._study = optuna.create_study(
                storage=self._storage,
                study_name=_STUDY_NAME,
                direction="maximize",
                pruner=_LatestReportPruner(n_startup_trials=_FEWEST_FOR_PRUNING, n_min_trials=_FEWEST_FOR_PRUNING),
                load_if_exists=True,
            )
            distributions = _distributions(space)
            if any(trial.distributions != distributions for trial in self._study.get_trials(deepcopy=False)):
                raise ValueError("it has other settings than the search")
            self.trials()
        except (OSError, ValueError, TypeError, LookupError, AttributeError, AssertionError):
            raise InputError(f"{path} is damaged. Remove it, and the search goes on from {SEARCH_FILE}.") from None
        if "runs_at_once" not in self._study.user_attrs:
            self._study.set_user_attr("runs_at_once", runs_at_once)
        # The first launch's stays, since it decides the order of reports, and trials compare only in one order.
        self.runs_at_once: int = self._study.user_attrs["runs_at_once"]

    def save(self) -> None:
        self._journal.save()

    def trials(self) -> list[Trial]:
        """Returns a summary of every trial, in order."""
        study_attributes = self._study.user_attrs
        trials = []
        for kept in self._study.get_trials(deepcopy=False):
            attributes = kept.user_attrs
            trial = Trial(
                kept.number,
                _values(self._space, kept.params),
                TrialOutcome(attributes.get("outcome", TrialOutcome.OPEN)),
                attributes.get("reason", ""),
                attributes.get("runs", []),
                attributes.get("steps", 0),
                attributes.get("score"),
                **study_attributes.get(f"finalist {kept.number}", {}),
            )
            trials.append(trial)
        return trials

    def ask(self, values: dict[str, Any] | None = None) -> Trial:
        """Begins the next trial, with `values` if they are given, and otherwise with the sampler's."""
        if values is not None:
            self._study.enqueue_trial(_params(self._space, values))
        asked = _ask(self._study, self._space, self._random_trials)
        return Trial(asked.number, _values(self._space, asked.params))

    def report(self, number: int, scores: Sequence[float]) -> None:
        """Gives the pruner a trial's learning curve. The study passes over the scores that it has already."""
        reported = len(self._storage.get_trial(self._trial_id(number)).intermediate_values)
        running = self._running(number)
        for index in range(reported, len(scores)):
            running.report(scores[index], step=index)

    def should_prune(self, number: int) -> bool:
        return self._running(number).should_prune()

    def tell(self, trial: Trial) -> None:
        """Records where a trial stands, and ends it in Optuna if its outcome is final."""
        running = self._running(trial.number)
        known = running.user_attrs
        for name in ("runs", "steps", "score", "reason", "outcome"):
            if getattr(trial, name) != known.get(name):
                running.set_user_attr(name, getattr(trial, name))
        if trial.outcome is TrialOutcome.FINISHED:
            self._study.tell(running, trial.score, state=TrialState.COMPLETE)
        elif trial.outcome is TrialOutcome.PRUNED:
            self._study.tell(running, state=TrialState.PRUNED)
        elif trial.outcome in (TrialOutcome.DIVERGED, TrialOutcome.REFUSED):
            running.set_constraint("unusable", 1)
            self._study.tell(running, state=TrialState.PRUNED)

    def tell_fresh_seeds(self, trial: Trial) -> None:
        """Records a finalist's runs and scores on fresh seeds. They go on the study, since an ended trial is frozen."""
        fresh = {"fresh_runs": trial.fresh_runs, "fresh_scores": trial.fresh_scores}
        self._study.set_user_attr(f"finalist {trial.number}", fresh)

    @property
    def finalists(self) -> list[int]:
        """The numbers of the trials that ran on fresh seeds, the winner first."""
        return self._study.user_attrs.get("finalists", [])

    @finalists.setter
    def finalists(self, numbers: list[int]) -> None:
        self._study.set_user_attr("finalists", numbers)

    def _trial_id(self, number: int) -> int:
        study_id = self._storage.get_study_id_from_name(_STUDY_NAME)
        return self._storage.get_trial_id_from_study_id_trial_number(study_id, number)

    def _running(self, number: int) -> optuna.Trial:
        """Returns Optuna's handle on a trial that has not ended. An earlier launch may have begun it."""
        return optuna.Trial(self._study, self._trial_id(number))


def random_values(space: Space) -> Iterator[dict[str, Any]]:
    """Yields random values for trials, each unlike those before while the space has any left."""
    study = optuna.create_study()
    while True:
        yield _values(space, _ask(study, space, random_trials=1).params)  # no trial ends, so all stay random


def importances(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """Returns how much each setting mattered, as shares of 1, the largest first, or nothing if that is unclear.

    The method is PED-ANOVA (Watanabe et al. 2023). Optuna's reads complete trials only, and only their order. So it
    gets a copy in which each trial's value is its rank, and pruned and diverged trials count against their values.
    """
    judged = [trial for trial in trials if trial.outcome not in (TrialOutcome.OPEN, TrialOutcome.FAILED)]
    if len(judged) < _FEWEST_FOR_IMPORTANCES or len({trial.score for trial in judged} - {None}) < 2:
        return {}
    places = {rank: place for place, rank in enumerate(sorted({trial.rank for trial in judged}))}
    distributions = _distributions(space)
    ranked = optuna.create_study(direction="minimize")
    for trial in judged:
        params = _params(space, trial.values)
        ranked.add_trial(create_trial(value=places[trial.rank], params=params, distributions=distributions))
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_TOP_SHARE)
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always")
        shares = optuna.importance.get_param_importances(ranked, evaluator=evaluator)
    # Where ties leave no best trials to tell from the rest, Optuna warns, and answers with equal shares.
    if any(doubt.category is UserWarning for doubt in doubts):
        return {}
    return {name: float(share) for name, share in shares.items()}


class _Journal(BaseJournalBackend):
    """Optuna's journal file, replaced whole at each `save`.

    One decision takes several lines. Optuna's own backend appends them one by one under a lock file, so a kill could
    leave half a decision, half a line, or the lock. The sweep folder's lock already keeps out a second writer.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: list[bytes] = []
        if path.exists():
            self._lines = path.read_bytes().split(b"\n")[:-1]  # what follows the last newline is not a whole line

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._lines[log_number_from:]]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._lines += [json.dumps(log, separators=(",", ":")).encode() for log in logs]

    def save(self) -> None:
        write_bytes(self._path, b"\n".join(self._lines) + b"\n")


class _LatestReportPruner(optuna.pruners.MedianPruner):
    """Optuna's median pruner, which judges a trial by its latest report, and not by its highest.

    A report already holds each run's best evaluation. An earlier one may cover fewer games, so it does not compare.
    """

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        step = trial.last_step
        if step is None:
            return False
        latest = create_trial(state=TrialState.RUNNING, intermediate_values={step: trial.intermediate_values[step]})
        return super().prune(study, latest)


class _NewValuesSampler(optuna.samplers.TPESampler):
    """TPE (Bergstra et al. 2011) with rounded values. In place of values tried before, it draws at random."""

    def __init__(self, space: Space, random_trials: int, seed: int) -> None:
        super().__init__(n_startup_trials=random_trials, seed=seed)
        self._space = space
        self._redrawing_sampler = optuna.samplers.RandomSampler(seed=seed)

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {name: one for name, one in _distributions(self._space).items() if not one.single()}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        def draw(sampler: optuna.samplers.BaseSampler) -> dict[str, Any]:
            return {name: sampler.sample_independent(study, trial, name, one) for name, one in search_space.items()}

        earlier = study.get_trials(deepcopy=False)[: trial.number]
        tried = {tuple(other.params[name] for name in search_space) for other in earlier}
        first = super().sample_relative(study, trial, search_space)
        if not first:  # TPE leaves the first trials to chance
            first = draw(self)
        redraws = (draw(self._redrawing_sampler) for _ in range(_REDRAWS))
        for drawn in itertools.chain([first], redraws):
            params = {name: self._rounded(name, drawn[name]) for name in search_space}
            if tuple(params.values()) not in tried:
                break
        return params

    def _rounded(self, name: str, param: Any) -> Any:
        offered = self._space[name]
        return offered.rounded(param) if isinstance(offered, Range) else param


def _ask(study: optuna.Study, space: Space, random_trials: int) -> optuna.Trial:
    """Begins a trial. Its number is the sampler's seed, so a search that was killed draws what it would have drawn."""
    study.sampler = _NewValuesSampler(space, random_trials, seed=len(study.get_trials(deepcopy=False)))
    return study.ask(_distributions(space))


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    distributions: dict[str, BaseDistribution] = {}
    for name, offered in space.items():
        if isinstance(offered, Choices):  # by position, since a choice may be a list, which Optuna cannot hold
            distributions[name] = CategoricalDistribution(range(len(offered.values)))
        elif offered.whole:
            distributions[name] = IntDistribution(int(offered.low), int(offered.high), log=offered.log)
        else:
            distributions[name] = FloatDistribution(offered.low, offered.high, log=offered.log)
    return distributions


def _params(space: Space, values: dict[str, Any]) -> dict[str, Any]:
    """Returns Optuna's parameters for the values of bindings: each choice becomes its position."""
    return {
        name: offered.values.index(values[name]) if isinstance(offered, Choices) else values[name]
        for name, offered in space.items()
    }


def _values(space: Space, params: dict[str, Any]) -> dict[str, Any]:
    """Returns the values of bindings for Optuna's parameters. It undoes `_params`."""
    return {
        name: offered.values[params[name]] if isinstance(offered, Choices) else params[name]
        for name, offered in space.items()
    }
