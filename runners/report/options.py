"""What a user can choose about a report."""

from collections.abc import Sequence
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

    @property
    def score_name(self) -> str:
        name = {
            "final": "final evaluation",
            "training": f"last {self.window} training episodes",
            "best": "best evaluation (biased)",
        }[self.score]
        return f"{name}, unfinished runs included" if self.include_unfinished else name

    def counts(self, run: Run) -> bool:
        return run.finished or self.include_unfinished

    def scores(self, runs: list[Run]) -> list[float]:
        return [score for run in runs if self.counts(run) and (score := run.score(self.score)) is not None]
