"""Running totals of a run: episodes, updates, and the losses since the last row of metrics."""

import collections
import math

import numpy as np

from agents.experience import Lesson
from envs.errors import Failure
from envs.protocol import Episode, State
from runners.config.experiment import RECENT_EPISODES

_MOST_PENDING = 256


class Diverged(Failure, ArithmeticError):
    def __init__(self, step: int, what: str = "the loss is not finite") -> None:
        super().__init__(
            f"At step {step:,}, {what}. The likely cause is too high an Optimizer.learning_rate, no "
            "Optimizer.max_gradient_norm, or huge rewards or observations. The last good checkpoint is kept."
        )


class RunTotals:
    def __init__(self) -> None:
        self.episodes, self.updates = 0, 0
        self.recent: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._sums: dict[str, float] = {}
        self._counts: dict[str, int] = {}
        self._pending: list[tuple[int, dict]] = []  # metrics still on the device: reading one would wait for it

    @property
    def recent_score(self) -> float | None:
        return sum(self.recent) / len(self.recent) if self.recent else None

    def add(self, step: int, episodes: list[Episode], lessons: list[Lesson]) -> None:
        self.episodes += len(episodes)
        self.recent.extend(episode.score for episode in episodes)
        self.updates += sum(lesson.updates for lesson in lessons)
        self._pending += [(step, lesson.metrics) for lesson in lessons]
        if len(self._pending) >= _MOST_PENDING:
            self.read_pending()

    def read_pending(self) -> None:
        """Reads the pending metrics. Raises Diverged, with the first step whose loss was not finite."""
        pending, self._pending = self._pending, []
        for step, metrics in pending:
            means = {name: float(np.asarray(values).mean(dtype=np.float64)) for name, values in metrics.items()}
            if not math.isfinite(means.get("loss", 0)):
                raise Diverged(step)
            for name, value in means.items():  # not every lesson has every metric
                self._sums[name] = self._sums.get(name, 0) + value
                self._counts[name] = self._counts.get(name, 0) + 1

    def take_means(self) -> dict[str, float]:
        """Returns the mean of each metric since the last call."""
        self.read_pending()
        means = {name: total / self._counts[name] for name, total in self._sums.items()}
        self._sums, self._counts = {}, {}
        return means

    def state(self) -> State:
        self.read_pending()
        return {
            "episodes": self.episodes,
            "updates": self.updates,
            "recent": list(self.recent),
            "sums": self._sums,
            "counts": self._counts,
        }

    def restore(self, state: State) -> None:
        self.episodes, self.updates = state["episodes"], state["updates"]
        self.recent.extend(state["recent"])
        self._sums = state["sums"]
        self._counts = state["counts"]
