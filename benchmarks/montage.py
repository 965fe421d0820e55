"""The README's picture: the shipped policies at play, side by side."""

from pathlib import Path

import numpy as np
from PIL import Image

import qcade
from benchmarks.curves import ROOT

_POLICIES = ("fast_assault", "fast_boxing", "strong_breakout", "fast_kung_fu_master", "fast_road_runner", "pong_ddqn")
_SKIPPED_STEPS = 120  # games open slowly
_SHOWN_STEPS = 200
_STEP_MILLISECONDS = 70


def screens(path: Path) -> list[np.ndarray]:
    policy = qcade.load(path)
    found = []
    with policy.make_env("rgb_array") as env:
        observation, _ = env.reset(seed=0)
        for _ in range(_SKIPPED_STEPS + _SHOWN_STEPS):
            observation, *_ = env.step(policy.act(observation))
            found.append(np.pad(np.asarray(env.render())[:210], ((0, 0), (1, 1), (0, 0)), constant_values=255))
    return found[_SKIPPED_STEPS:]


def main() -> None:
    games = [screens(ROOT / f"examples/{name}.keras") for name in _POLICIES]
    first, *rest = (Image.fromarray(np.hstack(moment)) for moment in zip(*games, strict=True))
    first.save(ROOT / "docs/images/games.gif", save_all=True, append_images=rest, duration=_STEP_MILLISECONDS, loop=0)


if __name__ == "__main__":
    main()
