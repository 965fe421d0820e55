"""Slow copies of networks, which hold a bootstrapped target still."""

import keras

from agents.clock import QLearning
from envs.protocol import State


class TargetNetworks:
    """Keeps each (online, target) pair in step. `progress` is where the agent keeps what checkpoints must hold."""

    def __init__(self, settings: QLearning, progress: State, *pairs: tuple[keras.Model, keras.Model]) -> None:
        self._settings, self._progress = settings, progress
        self._weights = [pair for online, target in pairs for pair in zip(online.weights, target.weights, strict=True)]
        progress["target_periods"] = 0
        self.copy()

    def copy_if_due(self, step: int) -> None:
        periods = step // self._settings.target_period_steps
        if self._settings.soft_target_rate is None and periods > self._progress["target_periods"]:
            self._progress["target_periods"] = periods
            self.copy()

    def blend(self) -> None:
        """Runs inside the compiled update."""
        if rate := self._settings.soft_target_rate:
            for online, target in self._weights:
                target.assign(online.value if rate == 1 else target + rate * (online - target))

    def copy(self) -> None:
        for online, target in self._weights:
            target.assign(online.value)
