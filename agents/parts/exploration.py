"""From a network's outputs to actions. NumPy only, so that the choice is the same on every backend."""

import functools

import numpy as np

from agents.schedules import Schedule
from envs.protocol import State, best_actions
from envs.settings import Settings, setting


def epsilon_greedy(
    q_values: np.ndarray, mask: np.ndarray | None, epsilon: float | np.ndarray, random: np.random.Generator
) -> np.ndarray:
    explore = random.random(len(q_values)) < epsilon
    return best_actions(np.where(explore[:, None], random.random(q_values.shape), q_values), mask)


def held_epsilon_greedy(
    q_values: np.ndarray,
    mask: np.ndarray | None,
    epsilon: float | np.ndarray,
    longest: int,
    holds: State,
    random: np.random.Generator,
) -> np.ndarray:
    """ez-greedy (Dabney et al. 2020): a random action is held for a zipf(2) number of steps. `holds` is its state."""
    count = len(q_values)
    if len(holds.get("held_actions", ())) != count:
        holds.update(held_actions=np.zeros(count, np.int32), hold_steps_left=np.zeros(count, np.int64))
    held, left = holds["held_actions"], holds["hold_steps_left"]
    if mask is not None:
        left = left * mask[np.arange(count), held]
    begins = (left == 0) & (random.random(count) < epsilon)
    held = np.where(begins, best_actions(random.random(q_values.shape), mask), held)
    left = np.where(begins, np.minimum(random.zipf(2, count), longest), left)
    holds.update(held_actions=held, hold_steps_left=np.maximum(left - 1, 0))
    return np.where(left > 0, held, best_actions(q_values, mask))


def sample_softmax(logits: np.ndarray, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
    return best_actions(logits + random.gumbel(size=logits.shape), mask)


@functools.cache
def _least_epsilons(num_envs: int, explorer_share: float) -> np.ndarray:
    explorers = int(num_envs * explorer_share)
    return np.concatenate([np.zeros(num_envs - explorers), np.geomspace(0.01, 0.1, explorers)])


class Exploration(Settings):
    strategy: str = setting("epsilon_greedy", "how a Q agent explores", choices=("epsilon_greedy", "boltzmann"))
    epsilon: Schedule = setting(
        ((0, 1.0), ("10%", 0.01)), "chance of a random action", low=0, high=1, when=lambda s: s.strategy != "boltzmann"
    )
    max_hold_steps: int = setting(
        1, "a random action is held for up to this long", low=1, high=10_000, when=lambda s: s.strategy != "boltzmann"
    )
    explorer_share: float = setting(
        0.0,
        "of the envs, the last ones, whose epsilon stays on a ladder from 0.01 up to 0.1",
        low=0,
        high=1,
        when=lambda s: s.strategy != "boltzmann",
    )
    temperature: Schedule = setting(
        ((0, 1.0), ("10%", 0.01)), "of the softmax over Q-values", low=1e-9, when=lambda s: s.strategy == "boltzmann"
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
        holds: State | None = None,
    ) -> np.ndarray:
        """Random actions are held only if there is somewhere to keep them: `holds`, which checkpoints must save."""
        if self.strategy == "boltzmann":
            return sample_softmax(q_values / level, mask, random)
        epsilons = np.maximum(level, _least_epsilons(len(q_values), self.explorer_share))
        if self.max_hold_steps > 1 and holds is not None:
            return held_epsilon_greedy(q_values, mask, epsilons, self.max_hold_steps, holds, random)
        return epsilon_greedy(q_values, mask, epsilons, random)


class OrnsteinUhlenbeck(Settings):
    """Noise that is correlated in time, in units of half the action range."""

    sigma: Schedule = setting(0.2, "spread of each step's kick", low=0)
    theta: float = setting(0.15, "share of the noise that decays each step", low=0, high=1)

    def advance(self, noise: np.ndarray, sigma: float, random: np.random.Generator) -> np.ndarray:
        return (1 - self.theta) * noise + sigma * random.standard_normal(noise.shape)
