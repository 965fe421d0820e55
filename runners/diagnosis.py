"""Says why a run is not learning. Each rule is a pure function of the run's logs, so it serves older runs too.

The thresholds were set on the runs of benchmarks/diagnosis.py. Run that again after changing one.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runners.storage.record import read_bindings
from runners.storage.tables import TABLES, Table, read_table

_MIN_UPDATES = 100  # before these, a run has not had its chance
_MIN_EPISODES = 8  # in a part of the run whose mean score is to be trusted
_PARTS = 10  # of equal steps, into which the training episodes are sorted
_STANDARD_ERRORS = 3  # by which two mean scores must differ


@dataclasses.dataclass(frozen=True)
class Finding:
    name: str
    since_step: int
    seen: str
    advice: str

    @property
    def message(self) -> str:
        return f"Since step {self.since_step:,}, {self.seen}. {self.advice}"


@dataclasses.dataclass(frozen=True)
class RunLogs:
    """A run's config and its tables, each as arrays by column."""

    bindings: dict[str, Any]
    episodes: Table
    evaluations: Table
    metrics: Table

    @classmethod
    def read(cls, folder: Path, bindings: dict[str, Any] | None = None) -> "RunLogs":
        """Reads a run's tables, and its config.gin unless the caller has its `bindings`."""
        tables = {name: read_table(folder / file) for name, file in TABLES.items()}
        return cls(bindings or read_bindings(folder), **tables)

    def until(self, step: int) -> "RunLogs":
        """Returns the logs as they were at `step`."""
        tables = {}
        for name in TABLES:
            table = getattr(self, name)
            tables[name] = {column: values[table["step"] <= step] for column, values in table.items()}
        return RunLogs(self.bindings, **tables)

    @property
    def step(self) -> int:
        return int(self.metrics["step"].max(initial=0))

    @property
    def has_trained(self) -> bool:
        return bool(_column(self.metrics, "updates").max(initial=0) >= _MIN_UPDATES)

    @property
    def is_well_along(self) -> bool:
        """Whether enough of the budget is spent to call a lack of results a fault."""
        return bool(self.has_trained and self.step >= 0.75 * self.bindings.get("Experiment.steps", 0))


class Symptom(NamedTuple):
    since_step: float
    seen: str


class _Scores(NamedTuple):
    """The training episodes that ended in one part of a run."""

    first_step: float
    mean: float
    standard_error: float

    def is_above(self, other: "_Scores") -> bool:
        return bool(self.mean - other.mean > _STANDARD_ERRORS * np.hypot(self.standard_error, other.standard_error))


def _column(table: Table, name: str) -> np.ndarray:
    """Returns a column, or NaN for each row if the run did not log it. Any comparison with NaN is False."""
    return table.get(name, np.full(len(table["step"]), np.nan))


def _streak_start(table: Table, holds: np.ndarray, rows: int) -> float | None:
    """Returns the step from which `holds` is True to the end of `table`, if that spans at least `rows` rows."""
    first = int(np.flatnonzero(~holds).max(initial=-1)) + 1
    return float(table["step"][first]) if len(holds) - first >= rows else None


def _score_curve(logs: RunLogs) -> list[_Scores]:
    """Returns the training scores in up to ten parts of the run. A part with too few episodes joins the next."""
    steps, scores = logs.episodes["step"], _column(logs.episodes, "score")
    if not len(steps):
        return []
    starts = [0]
    for start in np.searchsorted(steps, np.linspace(steps[0], steps[-1], _PARTS + 1)[1:-1]):
        if start - starts[-1] >= _MIN_EPISODES and len(steps) - start >= _MIN_EPISODES:
            starts.append(int(start))
    parts = np.split(scores, starts[1:])
    return [
        _Scores(steps[start], part.mean(), part.std() / len(part) ** 0.5)
        for start, part in zip(starts, parts, strict=True)
    ]


def _has_improved(logs: RunLogs) -> bool:
    """Returns whether the newest training episodes, or the newest evaluation, beat the first training episodes."""
    curve = _score_curve(logs)
    if not curve:
        return False
    if curve[-1].is_above(curve[0]):
        return True
    if not len(logs.evaluations["step"]):
        return False
    mean, deviation, count = (_column(logs.evaluations, name)[-1] for name in ("mean_score", "std_score", "episodes"))
    return _Scores(logs.step, mean, deviation / count**0.5).is_above(curve[0])


def stalling(logs: RunLogs) -> Symptom | None:
    capped, episodes = _column(logs.evaluations, "capped"), _column(logs.evaluations, "episodes")
    is_stalled = capped >= 0.5 * episodes
    if "Gym.game" in logs.bindings:
        # In many tasks the time limit is the goal, or the only end. So early play must have ended sooner.
        lengths = _column(logs.episodes, "length_steps")
        if not (logs.is_well_along and len(lengths) and np.median(lengths[:20]) < 0.5 * lengths.max()):
            return None
        is_stalled = (capped >= 0.9 * episodes) & (_column(logs.evaluations, "mean_score") <= 0)
    since = _streak_start(logs.evaluations, is_stalled, rows=1)
    if since is None:
        return None
    return Symptom(since, f"evaluated games do not end: {capped[-1]:.0f} of the last {episodes[-1]:.0f} hit the cap")


def dormant_units(logs: RunLogs) -> Symptom | None:
    # One dead layer is enough, however lively the others are. Older runs logged only the share of all layers.
    names = [name for name in logs.metrics if name.startswith("dormant_")]
    if not names or not logs.has_trained:
        return None
    worst = max(names, key=lambda name: logs.metrics[name][-1])
    shares = logs.metrics[worst]
    since = _streak_start(logs.metrics, shares >= 0.95, rows=3)
    if since is None:
        return None
    where = "the network" if worst == "dormant_share" else f"the layer {worst.removeprefix('dormant_')}"
    return Symptom(since, f"nearly all units of {where} have stopped responding: {shares[-1]:.0%} are dormant")


def overestimation(logs: RunLogs) -> Symptom | None:
    predicted, real = _column(logs.evaluations, "predicted_q"), _column(logs.evaluations, "discounted_return")
    if not logs.has_trained or not np.isfinite(real).any():
        return None
    # The best return so far is the yardstick, since a weak policy says little of what the task can pay.
    scale = max(1.0, np.nanmax(np.abs(real)))
    since = _streak_start(logs.evaluations, predicted > max(0.0, np.nanmax(real)) + scale, rows=2)
    if since is None:
        return None
    return Symptom(since, f"Q is far too high: it predicts {predicted[-1]:.3g} where the return is {real[-1]:.3g}")


def one_action(logs: RunLogs) -> Symptom | None:
    shares = _column(logs.metrics, "top_action_share")
    since = _streak_start(logs.metrics, shares >= 0.95, rows=3)
    if since is None or not logs.has_trained or _has_improved(logs):  # one action is all that Freeway needs
        return None
    return Symptom(since, f"the agent takes one action on {shares[-1]:.0%} of its steps, and scores no better for it")


def collapse(logs: RunLogs) -> Symptom | None:
    curve = _score_curve(logs)
    if len(curve) < 4:
        return None
    first, last = curve[0], curve[-1]
    best_index = int(np.argmax([part.mean for part in curve]))
    best = curve[best_index]
    floor = first.mean + 0.25 * (best.mean - first.mean)
    fallen = [part for part in curve[best_index:] if part.mean < floor]
    if not (best.is_above(first) and best.is_above(last) and fallen[-2:] == curve[-2:]):
        return None
    return Symptom(fallen[0].first_step, f"the training score has fallen from {best.mean:.3g} to {last.mean:.3g}")


def no_reward(logs: RunLogs) -> Symptom | None:
    scores = _column(logs.episodes, "score")
    if not logs.is_well_along or len(scores) < _MIN_EPISODES or (scores != scores[0]).any() or scores[0] > 0:
        return None
    return Symptom(0, f"all {len(scores):,} training games have scored {scores[0]:g}, so none shows what is better")


def no_progress(logs: RunLogs) -> Symptom | None:
    starts_trained = any(
        logs.bindings.get(name) for name in ("Transfer.policy", "Transfer.run", "Replay.warmup_policy")
    )
    curve = _score_curve(logs)
    if not logs.is_well_along or starts_trained or len(curve) < 2 or _has_improved(logs):
        return None
    if no_reward(logs) or collapse(logs):  # they say more
        return None
    return Symptom(0, f"the score has not risen: it was {curve[0].mean:.3g} at first, and is {curve[-1].mean:.3g}")


RULES: dict[Callable[[RunLogs], Symptom | None], str] = {
    stalling: "Such a score says little. Try more exploration, Experiment.max_idle_steps, or a lower discount.",
    dormant_units: "Try a lower Optimizer.learning_rate, or Network.normalization = 'layer'.",
    overestimation: "Try a longer QLearning.target_period_steps, a lower discount, or Network.normalization = 'layer'.",
    one_action: "Try a lower Optimizer.learning_rate, or more Exploration.epsilon or PolicyGradient.entropy_weight.",
    collapse: "best.keras keeps the best policy. Try a lower Optimizer.learning_rate, falling over the run.",
    no_reward: "Try Exploration.max_hold_steps with a longer spell of high Exploration.epsilon, or shape the rewards.",
    no_progress: "Try a shipped config for this kind of task, another Optimizer.learning_rate, or more steps.",
}


def findings_in(logs: RunLogs) -> list[Finding]:
    """Returns what is wrong with the run as of its newest logs. A run that has recovered has no findings."""
    findings = []
    for rule, advice in RULES.items():
        symptom = rule(logs)
        if symptom:
            findings.append(Finding(rule.__name__, int(symptom.since_step), symptom.seen, advice))
    return findings
