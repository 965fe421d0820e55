"""The settings that change with the step, and the clock that reads them. An agent and its replay share both."""

import dataclasses

from agents.config import Config
from agents.schedules import Schedule, levels
from envs.settings import InputError, Settings, setting


class QLearning(Settings):
    discount: float | Schedule = setting(
        0.99, "factor on rewards for each step of delay; a geometric schedule applies to 1 - discount", low=0, high=1
    )
    target_period_steps: int = setting(
        10_000, "steps between copies to the target network", low=1, when=lambda s: s.soft_target_rate is None
    )
    soft_target_rate: float | None = setting(
        None,
        "share by which the target network moves to the online one each update; None: periodic copies",
        low=1e-9,
        high=1,
    )
    act_with_average: bool = setting(
        False, "act, evaluate and export with the softly updated target network", when=lambda s: s.soft_target_rate
    )

    def validate(self) -> None:
        if isinstance(self.discount, Schedule) and self.discount.geometric and max(self.discount.levels) == 1:
            raise InputError("QLearning.discount: a geometric schedule needs values below 1.")

    @property
    def average_acts(self) -> bool:
        """Whether the softly updated target network acts in place of the online one."""
        return bool(self.soft_target_rate and self.act_with_average)

    @property
    def final_discount(self) -> float:
        return levels(self.discount)[-1]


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
        0.5,
        "share of the encoder's weights that a reset keeps; the rest is drawn anew",
        low=0,
        high=1,
        when=lambda s: s.enabled,
    )


@dataclasses.dataclass(frozen=True)
class Clock:
    """Gives the values of schedules at a step. `span_steps` is the step that '100%' stands for."""

    config: Config
    span_steps: int

    def last_reset_step(self, step: int) -> int:
        """Returns the step of the latest reset that is due by `step`, or 0 before the first."""
        resets = self.config.get(Resets)
        if resets is None or not resets.enabled:
            return 0
        return max(0, min(step, self.span_steps - resets.period_steps)) // resets.period_steps * resets.period_steps

    def at(self, value: float | Schedule, step: int) -> float:
        """Returns the value of a schedule at `step`. A plain number is a constant."""
        if not isinstance(value, Schedule):
            return value
        if value.restarting:
            step -= self.last_reset_step(step)
        return value.at(step, self.span_steps)

    def discount(self, step: int, constant: float) -> float:
        """Returns QLearning.discount at `step` if it is a schedule, and otherwise the agent's `constant`."""
        settings = self.config.get(QLearning)
        if settings is None or not isinstance(settings.discount, Schedule):
            return constant
        return 1 - self.at(settings.discount.mapped(lambda discount: 1 - discount), step)
