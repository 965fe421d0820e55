"""Plays whole episodes for their scores, without storing their steps."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from agents import backend
from agents.algorithms.q_learning import best_values
from agents.backend.stock import LayerPath
from agents.base import Agent, Assessment
from agents.networks.recurrent import cleared
from agents.parts.exploration import epsilon_greedy, sample_softmax
from agents.values import assess_in_env_units
from envs.env import Env
from envs.game import Game
from envs.protocol import Episode, Observation, Transition, mean_info
from envs.words import counted
from runners.storage.logs import info_columns
from runners.storage.policies import Card, SavedPolicy
from runners.storage.recordings import Recorder

_MIN_ENVS = 16


def envs_for(episodes: int, game: Game) -> int:
    """Returns how many envs an evaluation of `episodes` steps at once.

    That is as many as in training, or 16 if that is more. It must not depend on the machine, or the scores would.
    """
    return min(episodes, max(_MIN_ENVS, game.num_envs))


@dataclasses.dataclass(frozen=True)
class Player:
    """A network and its rule for choosing actions, from an agent in training or from a saved policy.

    `assess(observation, state)` returns the `[env, action]` outputs, the `[env]` predicted returns, which may be NaN,
    and the next recurrent state. A state of None stands for zeros, and a network that is not recurrent always has None.
    """

    assess: Callable[..., Assessment]
    card: Card

    @classmethod
    def of_agent(cls, agent: Agent, step: int) -> "Player":
        """Returns a player that follows the agent's live weights."""
        return cls(functools.partial(assess_in_env_units, agent), Card.of(agent, step))

    @classmethod
    def of(cls, policy: SavedPolicy, path: LayerPath | None = None) -> "Player":
        """Returns the player of a saved policy. It runs on Keras's own layers, unless `path` names others."""
        model = policy.model
        size = policy.state_size
        function = (path or LayerPath()).wrap((lambda *both: model(list(both))) if size else model, lambda: [model])
        forward = backend.current().compile_forward(function, model.variables)

        def assess(observation: Observation, state: np.ndarray | None = None) -> Assessment:
            if size:
                blank = np.zeros((observation.num_envs, size), np.float32)
                outputs, state = forward(observation.array, blank if state is None else state)
            else:
                outputs = forward(observation.array)
            if policy.card.output_kind == "q_values" and policy.card.values_are_in_rewards:
                return outputs, best_values(outputs, observation.mask), state
            return outputs, np.full(len(outputs), np.nan), state

        return cls(assess, policy.card)

    def choose(self, outputs: np.ndarray, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        """Returns each env's action: epsilon-greedy on Q-values, sampled from logits, or the outputs themselves."""
        if self.card.output_kind == "q_values":
            return epsilon_greedy(outputs, mask, self.card.epsilon, random)
        if self.card.output_kind == "logits":
            return sample_softmax(outputs, mask, random)
        return outputs


class StepObserver(Protocol):
    """Is shown each step of env 0's first episode, to draw it."""

    def capture(self) -> None:
        """Takes the env's pictures. It is called after a step, before any finished episode restarts."""

    def show(self, observation: Observation, outputs: np.ndarray, transition: Transition) -> None:
        """Receives the step's observation, the network's `[env, action]` outputs for it, and what followed."""


@dataclasses.dataclass(frozen=True)
class Scores:
    """The result of an evaluation. `games` holds its episodes.

    `predicted_q` and `discounted_return` are means over the same states, in the rewards that the learner sees.
    """

    games: Sequence[Episode]
    predicted_q: float | None
    discounted_return: float

    @property
    def scores(self) -> list[float]:
        """The raw score of each episode."""
        return [episode.score for episode in self.games]

    @property
    def episodes(self) -> int:
        return len(self.games)

    @property
    def mean_score(self) -> float:
        return float(np.mean(self.scores))

    @property
    def std_score(self) -> float:
        return float(np.std(self.scores))

    @property
    def capped(self) -> int:
        """The number of episodes that a time limit cut short."""
        return sum(episode.truncated for episode in self.games)

    @property
    def info(self) -> dict[str, float | None]:
        """The mean of each key of Gym.logged_info, or None where no episode gave it."""
        return mean_info(self.games)

    def row(self) -> dict[str, float | None]:
        """Returns the figures as columns of a table."""
        names = ("episodes", "mean_score", "std_score", "predicted_q", "discounted_return", "capped")
        return {name: getattr(self, name) for name in names} | info_columns(self.info)


def summary(scores: Scores) -> str:
    """Returns one line with the mean score, its standard deviation and its range."""
    return (
        f"{scores.mean_score:.2f} +/- {scores.std_score:.2f} over {counted(scores.episodes, 'game')} "
        f"(min {min(scores.scores):g}, max {max(scores.scores):g}); {scores.capped} hit the cap"
    )


def level_name(level: dict[str, Any]) -> str:
    """Returns the name of one of Experiment.eval_levels, such as "mode=1, difficulty=0"."""
    return ", ".join(f"{field}={value}" for field, value in level.items())


class Interrupted(Exception):
    """A stop was requested before the episodes were over."""


def play(
    env: Env,
    player: Player,
    episodes: int,
    seed: Sequence[int],
    steps: int | None = None,
    observer: StepObserver | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    recorder: Recorder | None = None,
) -> Scores:
    """Plays `episodes` whole episodes and returns their scores. After `steps` steps in all, it counts no new ones.

    Each env has a fixed quota of episodes, and finishes those that it starts. Taking the first to end would favour
    short episodes.
    """
    env.reset(*seed)
    random = np.random.default_rng([*seed, *b"choices"])
    discount = player.card.discount
    quotas = np.bincount(np.arange(episodes) % env.num_envs, minlength=env.num_envs)
    finished: list[Episode] = []
    state = None
    # The sum of every state's return is the sum of each reward times its trace, so no episode has to be stored.
    traces = np.zeros(env.num_envs)
    predicted_sum = return_sum = 0.0
    num_states = steps_played = 0
    while (active := quotas > 0).any():
        if should_stop():
            raise Interrupted
        observation = env.observation
        outputs, values, state = player.assess(observation, state)
        env.send(player.choose(outputs, observation.mask, random))
        transition = env.receive(observer.capture if observer else None)
        steps_played += env.num_envs

        traces = active * (discount * traces + 1)
        predicted_sum += values[active].sum(dtype=np.float64)
        num_states += int(active.sum())
        return_sum += traces @ transition.rewards
        truncated = transition.truncated & active
        if truncated.any():  # what a truncated episode had left to earn can only be estimated
            next_values = player.assess(transition.successor, state)[1]
            return_sum += discount * traces[truncated] @ np.nan_to_num(next_values[truncated])
        traces[transition.terminated | transition.truncated] = 0
        state = cleared(state, transition.game_over)

        if recorder:
            recorder.add(observation, transition, active)
        if observer:
            observer.show(observation, outputs, transition)
            if transition.game_over[0]:
                observer = None
        for episode in transition.episodes:
            if active[episode.env]:
                finished.append(episode)
                quotas[episode.env] -= 1
                if steps and steps_played >= steps:
                    quotas[episode.env] = 0
    finished.sort(key=lambda episode: episode.env)
    predicted_q = None if np.isnan(predicted_sum) else float(predicted_sum / num_states)
    return Scores(finished, predicted_q, float(return_sum / num_states))
