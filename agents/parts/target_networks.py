"""Slow copies of networks, which hold a bootstrapped target still."""

import keras

from agents.clock import QLearning
from agents.progress import Entry, ProgressEntries


class TargetNetworks:
    """Makes the target of each (online, target) pair follow its online network."""

    def __init__(self, settings: QLearning, entries: ProgressEntries, *pairs: tuple[keras.Model, keras.Model]) -> None:
        self._settings = settings
        self._weights = [pair for online, target in pairs for pair in zip(online.weights, target.weights, strict=True)]
        self._periods_at_last_copy: Entry[int] = entries.declare("target_periods", 0)
        self.copy()

    def copy_if_due(self, step: int) -> None:
        """Copies the online weights if a new target period has begun, unless targets are updated softly."""
        periods = step // self._settings.target_period_steps
        if self._settings.soft_target_rate is None and periods > self._periods_at_last_copy.value:
            self._periods_at_last_copy.value = periods
            self.copy()

    def blend(self) -> None:
        """Moves the targets toward the online weights by any soft rate. It runs inside the compiled update."""
        rate = self._settings.soft_target_rate
        if rate:
            for online, target in self._weights:
                target.assign(online.value if rate == 1 else target + rate * (online - target))

    def copy(self) -> None:
        for online, target in self._weights:
            target.assign(online.value)
