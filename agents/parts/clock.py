"""Where a run stands in its schedules and resets. An agent and its memory read the same clock, from the step alone."""

import dataclasses

from agents.config import Config
from agents.parts.bootstrapping import QLearning
from agents.parts.schedules import Schedule
from envs.settings import Settings, setting


class Resets(Settings):
    enabled: bool | None = setting(
        None, "shrink and perturb the weights now and then; None: as the agent's recipe says"
    )
    period_steps: int = setting(
        20_000,
        "steps between resets; one is skipped if less than a period of Experiment.schedule_steps is left",
        low=1,
        when=lambda s: s.enabled,
    )
    kept_share: float = setting(
        0.5, "of the encoder's weights; the rest is drawn anew", low=0, high=1, when=lambda s: s.enabled
    )


@dataclasses.dataclass(frozen=True)
class Clock:
    config: Config
    span_steps: int

    def last_reset_step(self, step: int) -> int:
        """0 before the first reset."""
        resets = self.config.get(Resets)
        if resets is None or not resets.enabled:
            return 0
        return max(0, min(step, self.span_steps - resets.period_steps)) // resets.period_steps * resets.period_steps

    def at(self, value: float | Schedule, step: int) -> float:
        if not isinstance(value, Schedule):
            return value
        return value.at(step - value.restarting * self.last_reset_step(step), self.span_steps)

    def discount(self, step: int, constant: float) -> float:
        """QLearning.discount if it is a schedule, else the agent's `constant`."""
        settings = self.config.get(QLearning)
        if settings is None or not isinstance(settings.discount, Schedule):
            return constant
        return 1 - self.at(settings.discount.mapped(lambda discount: 1 - discount), step)
