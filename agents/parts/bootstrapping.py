"""How replay agents bootstrap: the discount, and how their targets follow. Memories read this too, so no Keras."""

from agents.parts.schedules import Schedule, levels
from envs.settings import InputError, Settings, setting


class QLearning(Settings):
    discount: float | Schedule = setting(
        0.99, "of rewards, a step; a geometric schedule moves 1 - discount by a constant factor", low=0, high=1
    )
    target_period_steps: int = setting(
        10_000, "steps between copies to the target network", low=1, when=lambda s: s.soft_target_rate is None
    )
    soft_target_rate: float | None = setting(None, "share moved every update, in place of copies", low=1e-9, high=1)
    act_with_average: bool = setting(
        False, "the softly updated target acts, is evaluated and is exported", when=lambda s: s.soft_target_rate
    )

    def validate(self) -> None:
        if isinstance(self.discount, Schedule) and self.discount.geometric and max(self.discount.levels) == 1:
            raise InputError("QLearning.discount: a geometric schedule needs values below 1.")

    @property
    def average_acts(self) -> bool:
        return bool(self.soft_target_rate and self.act_with_average)

    @property
    def final_discount(self) -> float:
        return levels(self.discount)[-1]
