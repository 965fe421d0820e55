"""What it takes to bring games back: each env's seed, its actions since, and a checksum to tell whether that worked."""

import collections
import functools
import math
from collections.abc import Iterable

import numpy as np

from envs.protocol import Outcome, Simulator, Spec, State

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@functools.cache
def _weights(count: int) -> np.ndarray:
    return np.cumprod(np.full(count, _MULTIPLIER))


def _digests(rows: np.ndarray) -> np.ndarray:
    """A weighted sum of each row's widest words, which wraps around. Unlike a CRC, it needs no loop over rows."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    words = flat.view(f"u{math.gcd(flat.shape[1], 8)}")
    return np.asarray(np.einsum("ij,j", words, _weights(words.shape[1])))


class ActionLog:
    def __init__(self, spec: Spec, num_envs: int) -> None:
        self._shape = (num_envs, spec.num_actions) if spec.continuous else (num_envs,)
        self._dtype = np.float32 if spec.continuous else np.int32
        self._steps: list[np.ndarray] = []  # every env's action, for as long as the longest log reaches back
        self.lengths = np.zeros(num_envs, np.int64)
        self._seeds = [0] * num_envs
        self._restarts: list[list[int]] = [[] for _ in range(num_envs)]  # the length at each unseeded reset
        self._sums = np.zeros(num_envs, np.uint64)  # of each game's raw frames and rewards so far

    def add(self, actions: np.ndarray, outcome: Outcome) -> None:
        self._steps.append(actions)
        self.lengths += 1
        self._note(slice(None), outcome)

    def restart(self, seeds: dict[int, int | None], outcome: Outcome) -> None:
        for env, seed in seeds.items():
            if seed is None:
                self._restarts[env].append(int(self.lengths[env]))
            else:
                self._seeds[env], self._restarts[env], self.lengths[env] = seed, [], 0
        del self._steps[: len(self._steps) - self.lengths.max()]
        self._begin(seeds, outcome)

    def state(self) -> State:
        table = np.array(self._steps, self._dtype).reshape(-1, *self._shape)
        actions = [table[len(table) - length :, env].copy() for env, length in enumerate(self.lengths.tolist())]
        return {"seeds": self._seeds, "restarts": self._restarts, "actions": actions, "sums": self._sums.copy()}

    def restore(self, state: State) -> None:
        self._seeds, self._restarts = list(state["seeds"]), [list(marks) for marks in state["restarts"]]
        self.lengths = np.array([len(log) for log in state["actions"]], np.int64)
        table = np.zeros((self.lengths.max(), *self._shape), self._dtype)
        for env, log in enumerate(state["actions"]):
            table[len(table) - len(log) :, env] = log.reshape(-1, *self._shape[1:])
        self._steps = list(table)

    def differs_from(self, state: State) -> np.ndarray:
        return np.asarray(self._sums != state["sums"])

    def replay(self, simulator: Simulator) -> tuple[np.ndarray, np.ndarray]:
        """Plays every log again. Returns which games ended too early, and the last frames.

        The emulator cannot step one env alone, so the logs are aligned at their ends.
        """
        starts = len(self._steps) - self.lengths
        resets: dict[int, dict[int, int | None]] = collections.defaultdict(dict)
        resets[0] = dict.fromkeys(range(len(starts)))  # the emulator wants a full reset before any partial one
        for env, start in enumerate(starts.tolist()):
            resets[start][env] = self._seeds[env]
            for taken in self._restarts[env]:
                resets[start + taken][env] = None
        ended, frames = np.zeros(len(starts), bool), None
        for tick in range(len(self._steps) + 1):
            if tick in resets:
                outcome, envs = simulator.reset(resets[tick]), list(resets[tick])
                frames = outcome.frames.copy() if frames is None else frames
                ended[envs], frames[envs] = False, outcome.frames[envs]
                self._begin(envs, outcome)
            if tick < len(self._steps):
                active = (starts <= tick) & ~ended
                simulator.send(self._steps[tick], active)
                outcome = simulator.receive()
                ended |= active & (outcome.terminated | outcome.truncated)
                frames = outcome.frames.copy()
                self._note(active, outcome)
        assert frames is not None
        return ended, frames

    def _begin(self, envs: Iterable[int], outcome: Outcome) -> None:
        self._sums[[*envs]] = _digests(outcome.frames[[*envs]])

    def _note(self, envs: slice | np.ndarray, outcome: Outcome) -> None:
        sums = (self._sums * _MULTIPLIER + _digests(outcome.frames)) * _MULTIPLIER + _digests(outcome.rewards)
        self._sums[envs] = (sums ^ sums >> np.uint64(32))[envs]  # or a change in a high bit would stay there
