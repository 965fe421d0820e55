"""MiniGrid's memory tasks start anywhere in the corridor, often past the cue. Here each game starts beside it."""

from typing import Any

import gymnasium


class StartAtCue(gymnasium.Wrapper):
    def reset(self, **options: Any) -> Any:
        _, info = self.env.reset(**options)
        grid: Any = self.unwrapped
        grid.agent_pos = (1, grid.height // 2)
        return grid.gen_obs(), info
