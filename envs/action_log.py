"""Restores envs in mid-episode by playing them again: from each env's seed, its actions since, and a checksum."""

import collections
import functools
import math
from collections.abc import Iterable

import numpy as np

from envs.protocol import Outcome, Simulator, Spec, State

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@functools.cache
def _checksum_weights(count: int) -> np.ndarray:
    return np.cumprod(np.full(count, _MULTIPLIER))


def _row_checksums(rows: np.ndarray) -> np.ndarray:
    """Returns a `[row]` uint64 checksum: a weighted sum of the row's bytes, taken as wide words, that wraps around.

    Unlike a CRC, it needs no loop over the rows.
    """
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    words = flat.view(f"u{math.gcd(flat.shape[1], 8)}")
    return np.asarray(np.einsum("ij,j", words, _checksum_weights(words.shape[1])))


class ActionLog:
    """The actions that each env has taken since it was last seeded."""

    def __init__(self, spec: Spec, num_envs: int) -> None:
        self._shape = (num_envs, spec.num_actions) if spec.continuous else (num_envs,)
        self._dtype = np.float32 if spec.continuous else np.int32
        self._steps: list[np.ndarray] = []  # every env's action, for as long as the longest log reaches back
        self.lengths = np.zeros(num_envs, np.int64)  # of each env's log, in steps
        self._seeds = [0] * num_envs
        self._restarts: list[list[int]] = [[] for _ in range(num_envs)]  # the length at each unseeded reset
        self._checksums = np.zeros(num_envs, np.uint64)  # of each episode's raw frames and rewards so far

    def add(self, actions: np.ndarray, outcome: Outcome) -> None:
        """Logs one step of every env."""
        self._steps.append(actions)
        self.lengths += 1
        self._update_checksums(slice(None), outcome)

    def restart(self, seeds: dict[int, int | None], outcome: Outcome) -> None:
        """Logs a reset of the envs in `seeds`. An env that got a seed starts a new log, and the others go on."""
        for env, seed in seeds.items():
            if seed is None:
                self._restarts[env].append(int(self.lengths[env]))
            else:
                self._seeds[env] = seed
                self._restarts[env] = []
                self.lengths[env] = 0
        del self._steps[: len(self._steps) - self.lengths.max()]
        self._start_checksums(seeds, outcome)

    def state(self) -> State:
        table = np.array(self._steps, self._dtype).reshape(-1, *self._shape)
        actions = [table[len(table) - length :, env].copy() for env, length in enumerate(self.lengths.tolist())]
        return {"seeds": self._seeds, "restarts": self._restarts, "actions": actions, "sums": self._checksums.copy()}

    def restore(self, state: State) -> None:
        self._seeds = list(state["seeds"])
        self._restarts = [list(marks) for marks in state["restarts"]]
        self.lengths = np.array([len(log) for log in state["actions"]], np.int64)
        table = np.zeros((self.lengths.max(), *self._shape), self._dtype)
        for env, log in enumerate(state["actions"]):
            table[len(table) - len(log) :, env] = log.reshape(-1, *self._shape[1:])
        self._steps = list(table)

    def differs_from(self, state: State) -> np.ndarray:
        """Returns an `[env]` flag that is True where the episode so far is not the one that `state` saved."""
        return np.asarray(self._checksums != state["sums"])

    def replay(self, simulator: Simulator) -> tuple[np.ndarray, np.ndarray]:
        """Plays every log again. Returns `[env]` flags for the episodes that ended too early, and the last frames.

        The emulator cannot step one env alone, so the logs are aligned at their ends.
        """
        starts = len(self._steps) - self.lengths
        resets: dict[int, dict[int, int | None]] = collections.defaultdict(dict)
        resets[0] = dict.fromkeys(range(len(starts)))  # the emulator wants a full reset before any partial one
        for env, start in enumerate(starts.tolist()):
            resets[start][env] = self._seeds[env]
            for taken in self._restarts[env]:
                resets[start + taken][env] = None
        ended = np.zeros(len(starts), bool)
        frames = None
        for tick in range(len(self._steps) + 1):
            if tick in resets:
                outcome = simulator.reset(resets[tick])
                envs = list(resets[tick])
                frames = outcome.frames.copy() if frames is None else frames
                ended[envs] = False
                frames[envs] = outcome.frames[envs]
                self._start_checksums(envs, outcome)
            if tick < len(self._steps):
                active = (starts <= tick) & ~ended
                simulator.send(self._steps[tick], active)
                outcome = simulator.receive()
                ended |= active & (outcome.terminated | outcome.truncated)
                frames = outcome.frames.copy()
                self._update_checksums(active, outcome)
        assert frames is not None
        return ended, frames

    def _start_checksums(self, envs: Iterable[int], outcome: Outcome) -> None:
        self._checksums[[*envs]] = _row_checksums(outcome.frames[[*envs]])

    def _update_checksums(self, envs: slice | np.ndarray, outcome: Outcome) -> None:
        sums = (self._checksums * _MULTIPLIER + _row_checksums(outcome.frames)) * _MULTIPLIER + _row_checksums(
            outcome.rewards
        )
        self._checksums[envs] = (sums ^ sums >> np.uint64(32))[envs]  # or a change in a high bit would stay there
