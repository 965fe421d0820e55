"""What a user can choose about a report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from runners.report.runs import Run, ScoreKind

Band = Literal["range", "ci"]


@dataclass(frozen=True)
class Options:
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
    def score_name(self) -> str:
        name = {
            "final": "final evaluation",
            "training": f"last {self.window} training episodes",
            "best": "best evaluation (biased)",
        }[self.score]
        if self.at_steps or self.at_minutes:
            budget = f"{self.at_minutes:g} core-minutes" if self.at_minutes else f"{self.at_steps:,} steps"
            return f"{name.replace('final', 'last')} within {budget}"
        return f"{name}, unfinished runs included" if self.include_unfinished else name

    def unseen(self, games: Iterable[str]) -> list[str]:
        """None of them, unless the user has said what was tuned on."""
        return [game for game in games if self.tuned_on and game not in self.tuned_on]

    def counts(self, run: Run) -> bool:
        return run.finished or self.include_unfinished

    def scores(self, runs: list[Run]) -> list[float]:
        return [score for run in runs if self.counts(run) and (score := run.score(self.score)) is not None]
