"""Truncates episodes in a replay or a rollout between two steps, as a time limit would have."""

import numpy as np

from agents.experience import Memory
from agents.memory.replay import ReplayMemory
from agents.memory.rollout import RolloutMemory
from agents.memory.streams import closing_rows
from envs.protocol import Observation


def cut_episodes(memory: Memory, cut: np.ndarray, observation: Observation) -> None:
    """Ends the episodes of the envs whose `[env]` flag in `cut` is True.

    Their last steps bootstrap from `observation`, so that no return runs on into the next episode.
    """
    if isinstance(memory, ReplayMemory):
        envs = np.flatnonzero(cut & (memory.streams.counts > 0))
        if len(envs):
            rows = closing_rows(memory.streams.spec, observation)
            memory.append(envs, {name: column[envs] for name, column in rows.items()})
    elif isinstance(memory, RolloutMemory):
        _cut_rollout(memory.state()["rows"], cut, observation)


def _cut_rollout(rows: dict[str, list[np.ndarray]], cut: np.ndarray, observation: Observation) -> None:
    """Marks the newest step of each cut env as truncated, and stores `observation` as its successor."""
    if not rows:
        return
    was_truncated = rows["truncated"][-1]
    is_truncated = was_truncated | (cut & ~rows["terminated"][-1])
    rows["truncated"][-1] = is_truncated
    for name, saved in (("loose_ends", observation.array), ("loose_masks", observation.mask)):
        if saved is not None and len(rows[name][-1]) < len(cut):  # a block's last row has every successor already
            successors = saved.copy()
            successors[was_truncated] = rows[name][-1]
            rows[name][-1] = successors[is_truncated]
