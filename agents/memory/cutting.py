"""Ending games in a memory between two steps, as a time limit would have."""

import numpy as np

from agents.experience import Memory
from agents.memory.replay import ReplayMemory
from agents.memory.rollout import RolloutMemory
from agents.memory.streams import closing_rows
from envs.protocol import Observation


def cut_games(memory: Memory, cut: np.ndarray, observation: Observation) -> None:
    """The last step of each `cut` env bootstraps from `observation`, so that no return runs on into the next game."""
    if isinstance(memory, ReplayMemory):
        envs = np.flatnonzero(cut & (memory.streams.counts > 0))
        if len(envs):
            rows = closing_rows(memory.streams.spec, observation)
            memory.append(envs, {name: column[envs] for name, column in rows.items()})
    elif isinstance(memory, RolloutMemory) and (rows_by_name := memory.state()["rows"]):
        _cut_rollout(rows_by_name, cut, observation)


def _cut_rollout(rows: dict[str, list[np.ndarray]], cut: np.ndarray, observation: Observation) -> None:
    was_loose = rows["truncated"][-1]
    rows["truncated"][-1] = is_loose = was_loose | (cut & ~rows["terminated"][-1])
    for name, saved in (("loose_ends", observation.array), ("loose_masks", observation.mask)):
        if saved is not None and len(rows[name][-1]) < len(cut):  # a block's last row has every successor already
            successors = saved.copy()
            successors[was_loose] = rows[name][-1]
            rows[name][-1] = successors[is_loose]
