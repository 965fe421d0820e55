"""Chooses actions from a network's outputs. It is NumPy only, so that the choice is the same on every backend."""

import functools

import numpy as np

from agents.progress import Entry, ProgressEntries
from agents.schedules import Schedule
from envs.protocol import best_actions
from envs.settings import Settings, setting


def epsilon_greedy(
    q_values: np.ndarray, mask: np.ndarray | None, epsilon: float | np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Returns `[env]` allowed actions: a random one with probability `epsilon`, and otherwise the best."""
    explore = random.random(len(q_values)) < epsilon
    return best_actions(np.where(explore[:, None], random.random(q_values.shape), q_values), mask)


class HeldActions:
    """The state of ez-greedy (Dabney et al. 2020), which holds a random action for a zipf(2) number of steps."""

    def __init__(self, entries: ProgressEntries) -> None:
        self._actions: Entry[np.ndarray | None] = entries.declare("held_actions", None)
        self._steps_left: Entry[np.ndarray | None] = entries.declare("hold_steps_left", None)

    def choose(
        self,
        q_values: np.ndarray,
        mask: np.ndarray | None,
        epsilon: float | np.ndarray,
        max_steps: int,
        random: np.random.Generator,
    ) -> np.ndarray:
        """Returns `[env]` actions. A hold begins with probability `epsilon`, and ends early if its action is masked."""
        count = len(q_values)
        held, steps_left = self._actions.value, self._steps_left.value
        if held is None or steps_left is None or len(held) != count:
            held = np.zeros(count, np.int32)
            steps_left = np.zeros(count, np.int64)
        if mask is not None:
            steps_left = steps_left * mask[np.arange(count), held]
        begins = (steps_left == 0) & (random.random(count) < epsilon)
        held = np.where(begins, best_actions(random.random(q_values.shape), mask), held)
        steps_left = np.where(begins, np.minimum(random.zipf(2, count), max_steps), steps_left)
        self._actions.value = held
        self._steps_left.value = np.maximum(steps_left - 1, 0)
        return np.where(steps_left > 0, held, best_actions(q_values, mask))


def sample_softmax(logits: np.ndarray, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
    """Returns `[env]` allowed actions, drawn from the softmax of `[env, action]` logits."""
    return best_actions(logits + random.gumbel(size=logits.shape), mask)


@functools.cache
def _epsilon_floors(num_envs: int, explorer_share: float) -> np.ndarray:
    """Returns the `[env]` lowest epsilons: 0, except in the last envs, which keep exploring."""
    explorers = int(num_envs * explorer_share)
    return np.concatenate([np.zeros(num_envs - explorers), np.geomspace(0.01, 0.1, explorers)])


class Exploration(Settings):
    strategy: str = setting("epsilon_greedy", "how a Q agent explores", choices=("epsilon_greedy", "boltzmann"))
    epsilon: Schedule = setting(
        ((0, 1.0), ("10%", 0.01)), "chance of a random action", low=0, high=1, when=lambda s: s.strategy != "boltzmann"
    )
    max_hold_steps: int = setting(
        1,
        "the most steps for which a random action is repeated",
        low=1,
        high=10_000,
        when=lambda s: s.strategy != "boltzmann",
    )
    explorer_share: float = setting(
        0.0,
        "share of the envs whose epsilon never falls below a floor; the floors run from 0.01 to 0.1",
        low=0,
        high=1,
        when=lambda s: s.strategy != "boltzmann",
    )
    temperature: Schedule = setting(
        ((0, 1.0), ("10%", 0.01)),
        "temperature of the softmax over Q-values",
        low=1e-9,
        when=lambda s: s.strategy == "boltzmann",
    )
    eval_epsilon: float = setting(0.001, "chance of a random action in evaluation", low=0, high=1, neutral=True)

    @property
    def schedule(self) -> Schedule:
        return self.temperature if self.strategy == "boltzmann" else self.epsilon

    def choose(
        self,
        q_values: np.ndarray,
        mask: np.ndarray | None,
        level: float,
        random: np.random.Generator,
        holds: HeldActions | None = None,
    ) -> np.ndarray:
        """Returns `[env]` actions for `[env, action]` Q-values. `level` is the current epsilon or temperature.

        Random actions are held for several steps only if `holds` is given to keep them in.
        """
        if self.strategy == "boltzmann":
            return sample_softmax(q_values / level, mask, random)
        epsilons = np.maximum(level, _epsilon_floors(len(q_values), self.explorer_share))
        if self.max_hold_steps > 1 and holds is not None:
            return holds.choose(q_values, mask, epsilons, self.max_hold_steps, random)
        return epsilon_greedy(q_values, mask, epsilons, random)


class OrnsteinUhlenbeck(Settings):
    """Noise that is correlated in time, in units of half the action range."""

    sigma: Schedule = setting(0.2, "standard deviation of what is added to the noise each step", low=0)
    theta: float = setting(0.15, "share of the noise that decays each step", low=0, high=1)

    def advance(self, noise: np.ndarray, sigma: float, random: np.random.Generator) -> np.ndarray:
        """Returns the `[env, component]` noise one step later."""
        return (1 - self.theta) * noise + sigma * random.standard_normal(noise.shape)
