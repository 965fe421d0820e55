"""What a user can choose about a report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from runners.report.runs import LoggedRun, ScoreKind

Band = Literal["range", "ci"]


@dataclass(frozen=True)
class ReportOptions:
    """The flags of `qcade report`."""

    title: str = "Qcade report"
    score: ScoreKind = "final"
    include_unfinished: bool = False
    window: int = 20  # training episodes
    band: Band = "range"
    suite: str | None = None
    published: Sequence[Path] = ()
    published_note: str = ""
    rename: Sequence[str] = ()  # each as OLD=NEW
    tuned_on: Sequence[str] = ()  # ROM names
    series: Sequence[str] = ()  # to draw besides the usual ones
    at_steps: int | None = None
    at_minutes: float | None = None  # core-minutes

    @property
    def cuts_runs(self) -> bool:
        """Whether all runs are cut at one budget."""
        return bool(self.at_steps or self.at_minutes)

    @property
    def score_name(self) -> str:
        """The chosen score in words, such as "final evaluation"."""
        name = {
            "final": "last evaluation" if self.cuts_runs else "final evaluation",
            "training": f"last {self.window} training episodes",
            "best": "best evaluation (biased)",
        }[self.score]
        if self.at_minutes:
            return f"{name} within {self.at_minutes:g} core-minutes"
        if self.at_steps:
            return f"{name} within {self.at_steps:,} steps"
        if self.include_unfinished:
            return f"{name}, unfinished runs included"
        return name

    def unseen(self, games: Iterable[str]) -> list[str]:
        """Returns the games that were not tuned on, or none if the user has not said which were."""
        if not self.tuned_on:
            return []
        return [game for game in games if game not in self.tuned_on]

    def counts(self, run: LoggedRun) -> bool:
        """Returns whether the run's score enters the statistics."""
        return run.finished or self.include_unfinished

    def counted_score(self, run: LoggedRun) -> float | None:
        """Returns the run's score, or None if it has none or does not count."""
        return run.score(self.score) if self.counts(run) else None
