"""search.json: a search's settings, and a summary of its study. It can be read without Optuna, as the report does."""

import dataclasses
import enum
import json
import statistics
from pathlib import Path
from typing import Any

from envs.literals import from_json, to_json
from envs.settings import InputError
from envs.words import counted
from runners import migrations
from runners.storage.atomic import write_bytes

SEARCH_FILE = "search.json"
BEST_FILE = "best.gin"


class TrialOutcome(enum.StrEnum):
    """How a trial ended, from the best outcome to the worst."""

    FINISHED = "finished"
    PRUNED = "pruned"
    DIVERGED = "diverged"
    REFUSED = "refused"  # its values do not go together, so it has no runs
    FAILED = "failed"  # for a reason other than its values, so the next launch tries it again
    OPEN = "open"


@dataclasses.dataclass
class Trial:
    """One choice of the searched values, and what its runs scored."""

    number: int
    values: dict[str, Any]
    outcome: TrialOutcome = TrialOutcome.OPEN
    reason: str = ""
    runs: list[str] = dataclasses.field(default_factory=list)  # the names of their folders
    steps: int = 0  # up to the evaluations that gave its score, summed over its runs
    score: float | None = None
    fresh_runs: list[str] = dataclasses.field(default_factory=list)
    fresh_scores: list[float | None] = dataclasses.field(default_factory=list)  # by seed; None where it diverged

    @property
    def fresh_score(self) -> float | None:
        """The mean score on fresh seeds, or None unless every one of them has a score."""
        scores = [score for score in self.fresh_scores if score is not None]
        if not scores or len(scores) < len(self.fresh_scores):
            return None
        return statistics.fmean(scores)

    @property
    def rank(self) -> tuple[int, int, float]:
        """A key that sorts the best first. A pruned trial ranks by how long it lasted, since scores rise with steps."""
        lasted = self.steps if self.outcome is TrialOutcome.PRUNED else 0
        return list(TrialOutcome).index(self.outcome), -lasted, -(self.score or 0)

    @property
    def fresh_rank(self) -> tuple[int, float]:
        """A key that sorts finalists: first by how few fresh seeds diverged, and then by their mean score."""
        scores = [score for score in self.fresh_scores if score is not None]
        return -len(scores), -statistics.fmean(scores or [0])


@dataclasses.dataclass
class History:
    """What search.json holds. Its trials, importances and finalists are copied from the study at each decision."""

    space: dict[str, str]  # by binding, as in --search
    held: dict[str, str]  # whatever else the user chose, which a later launch must repeat
    first_bindings: list[tuple[str, Any, bool]]  # of the gin files at the first launch, and whether each was shipped
    modules: dict[str, str] = dataclasses.field(default_factory=dict)  # the hashes of the user's code
    objective: str = ""  # in words
    trials: list[Trial] = dataclasses.field(default_factory=list)
    importances: dict[str, float] = dataclasses.field(default_factory=dict)
    finalists: list[int] = dataclasses.field(default_factory=list)  # the winner first; empty until there is one
    written: dict[str, str] = dataclasses.field(default_factory=dict)  # digests of best.gin and its modules

    @classmethod
    def read(cls, path: Path) -> "History":
        try:
            fields = migrations.search_record(json.loads(path.read_bytes()), path)
            trials = [Trial(**trial) for trial in fields.pop("trials")]
            for trial in trials:
                trial.outcome = TrialOutcome(trial.outcome)
                trial.values = {name: from_json(value) for name, value in trial.values.items()}
            first_bindings = [
                (name, from_json(value), shipped) for name, value, shipped in fields.pop("first_bindings")
            ]
            return cls(first_bindings=first_bindings, **fields, trials=trials)
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            raise InputError(f"{path} is not a search's history that Qcade can read.") from None

    def write(self, path: Path) -> None:
        fields: dict[str, Any] = {"format": migrations.FORMAT} | dataclasses.asdict(self)
        for trial in fields["trials"]:
            trial["values"] = {name: to_json(value) for name, value in trial["values"].items()}
        first_bindings = fields.pop("first_bindings")
        fields["first_bindings"] = [(name, to_json(value), shipped) for name, value, shipped in first_bindings]
        write_bytes(path, json.dumps(fields, indent=1).encode() + b"\n")

    def having(self, *outcomes: TrialOutcome) -> list[Trial]:
        """Returns the trials with one of `outcomes`, the best first."""
        return sorted((trial for trial in self.trials if trial.outcome in outcomes), key=lambda trial: trial.rank)

    @property
    def tally(self) -> str:
        """The trials counted in words, such as "3 trials: 2 finished, 1 pruned"."""
        sizes = {outcome: len(self.having(outcome)) for outcome in TrialOutcome}
        counts = ", ".join(f"{size:,} {outcome}" for outcome, size in sizes.items() if size)
        return f"{counted(len(self.trials), 'trial')}: {counts or 'none yet'}"
