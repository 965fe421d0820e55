"""What Optuna decides: the values to try next, and which settings mattered.

Each question gets a new study, made from the history. So there is no second store to disagree with search.json
after a kill, and the same history always gives the same trial.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from runners.sweep.space import Choices, Range, Space
from runners.sweep.trials import Outcome, Trial

_FEWEST_FOR_IMPORTANCES = 8
_TOP_SHARE = 0.25
_REDRAWS = 1000

optuna.logging.set_verbosity(optuna.logging.WARNING)


def suggest(space: Space, trials: Sequence[Trial], random_trials: int) -> dict[str, Any]:
    """By TPE (Bergstra et al. 2011), once `random_trials` have ended. What was tried already is drawn again."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=random_trials, seed=len(trials))
    study, tried = _study(space, trials, sampler), [trial.values for trial in trials]
    for redraw in range(_REDRAWS):
        drawn = study.ask(_distributions(space)).params
        values = {
            name: one.values[drawn[name]] if isinstance(one, Choices) else one.rounded(drawn[name])
            for name, one in space.items()
        }
        if values not in tried:
            break
        if not redraw:
            study.sampler = optuna.samplers.RandomSampler(seed=len(trials))
    return values


def importances(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """By PED-ANOVA (Watanabe et al. 2023): shares of 1, the largest first. Empty while there is too little to go on."""
    judged = [trial for trial in trials if trial.outcome not in (Outcome.OPEN, Outcome.FAILED)]
    if len(judged) < _FEWEST_FOR_IMPORTANCES or len({trial.score for trial in judged} - {None}) < 2:
        return {}
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_TOP_SHARE)
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always")
        shares = optuna.importance.get_param_importances(_study(space, judged), evaluator=evaluator)
    # Where ties leave no best trials to tell from the rest, Optuna warns, and answers with equal shares.
    return {} if any(doubt.category is UserWarning for doubt in doubts) else {n: float(s) for n, s in shares.items()}


def _study(space: Space, trials: Sequence[Trial], sampler: optuna.samplers.BaseSampler | None = None) -> optuna.Study:
    """Both methods look only at the order of trials. Given as ranks, pruned and diverged ones count against their
    values; as Optuna's own failures they would be ignored, and the search would keep returning to them."""
    study, distributions = optuna.create_study(sampler=sampler), _distributions(space)
    places = {rank: place for place, rank in enumerate(sorted({trial.rank for trial in trials}))}
    for trial in trials:
        if trial.outcome is Outcome.FAILED:
            continue
        params = {
            name: one.values.index(trial.values[name]) if isinstance(one, Choices) else trial.values[name]
            for name, one in space.items()
        }
        is_open = trial.outcome is Outcome.OPEN  # the sampler keeps its distance from these
        state, value = (TrialState.RUNNING, None) if is_open else (TrialState.COMPLETE, places[trial.rank])
        study.add_trial(optuna.trial.create_trial(state=state, value=value, params=params, distributions=distributions))
    return study


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    def distribution(one: Choices | Range) -> BaseDistribution:
        if isinstance(one, Choices):
            return CategoricalDistribution(range(len(one.values)))  # by position, since a choice may be a list
        if one.whole:
            return IntDistribution(int(one.low), int(one.high), log=one.log)
        return FloatDistribution(one.low, one.high, log=one.log)

    return {name: distribution(one) for name, one in space.items()}
