"""Whole games, played for their scores, in constant memory."""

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
from agents.networks.scaling import reward_scale_of
from agents.parts.exploration import epsilon_greedy, sample_softmax
from agents.values import assess_in_env_units
from envs.env import Env
from envs.game import Game
from envs.protocol import Episode, Observation, Transition, mean_info
from runners.storage.logs import info_columns
from runners.storage.policies import Card, SavedPolicy
from runners.storage.recordings import Recorder

_FEWEST_ENVS = 16


def envs_for(episodes: int, game: Game) -> int:
    """As wide as training, which the machine was chosen for. It must not depend on the machine, or the scores would."""
    return min(episodes, max(_FEWEST_ENVS, game.num_envs))


@dataclasses.dataclass(frozen=True)
class Player:
    """An agent in training, or a saved policy.

    `assess(observation, state)` gives outputs, predicted returns, which may be NaN, and the next state. A state is None
    where it is blank, and always for a network with no memory.
    """

    assess: Callable[..., Assessment]
    card: Card

    @classmethod
    def of_agent(cls, agent: Agent, step: int) -> "Player":
        return cls(functools.partial(assess_in_env_units, agent), Card.of(agent, step))

    @classmethod
    def of(cls, policy: SavedPolicy, path: LayerPath | None = None) -> "Player":
        """On Keras's own layers, unless `path` is another."""
        model, size = policy.model, policy.state_size
        function = (path or LayerPath()).wrap((lambda *both: model(list(both))) if size else model, lambda: [model])
        forward = backend.current().compile_forward(function, model.variables)
        # Older policies did not keep the scale of normalised rewards, so their values have no known unit.
        has_unit = not policy.card.bindings.get("Gym.normalize_rewards") or reward_scale_of(model)

        def assess(observation: Observation, state: np.ndarray | None = None) -> Assessment:
            if size:
                blank = np.zeros((observation.num_envs, size), np.float32)
                outputs, state = forward(observation.array, blank if state is None else state)
            else:
                outputs = forward(observation.array)
            if policy.card.output_kind == "q_values" and has_unit:
                return outputs, best_values(outputs, observation.mask), state
            return outputs, np.full(len(outputs), np.nan), state

        return cls(assess, policy.card)

    def choose(self, outputs: np.ndarray, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        if self.card.output_kind == "q_values":
            return epsilon_greedy(outputs, mask, self.card.epsilon, random)
        return sample_softmax(outputs, mask, random) if self.card.output_kind == "logits" else outputs


class Spectator(Protocol):
    """Follows env 0's first game."""

    def look(self) -> None:
        """The step is over, and no game has restarted yet."""

    def show(self, observation: Observation, outputs: np.ndarray, transition: Transition) -> None: ...


@dataclasses.dataclass(frozen=True)
class Scores:
    """`predicted_q` and `discounted_return` are means over the same states, in rewards as Env gives them."""

    games: Sequence[Episode]
    predicted_q: float | None
    discounted_return: float

    @property
    def scores(self) -> list[float]:
        return [game.score for game in self.games]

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
        return sum(game.truncated for game in self.games)

    @property
    def info(self) -> dict[str, float | None]:
        return mean_info(self.games)

    def row(self) -> dict[str, float | None]:
        names = ("episodes", "mean_score", "std_score", "predicted_q", "discounted_return", "capped")
        return {name: getattr(self, name) for name in names} | info_columns(self.info)


def level_name(level: dict[str, Any]) -> str:
    return ", ".join(f"{field}={value}" for field, value in level.items())


class Interrupted(Exception):
    """Somebody asked to stop before the games were over."""


def play(
    env: Env,
    player: Player,
    episodes: int,
    seed: Sequence[int],
    steps: int | None = None,
    spectator: Spectator | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    recorder: Recorder | None = None,
) -> Scores:
    """Each env has a fixed quota of games, and finishes those it starts: the first to end would be the short ones."""
    env.reset(*seed)
    random, discount = np.random.default_rng([*seed, *b"choices"]), player.card.discount
    quotas = np.bincount(np.arange(episodes) % env.num_envs, minlength=env.num_envs)
    games: list[Episode] = []
    state = None
    # The sum of every state's return is the sum of each reward times its trace, so no game has to be stored.
    traces, predicted, returned, states, played = np.zeros(env.num_envs), 0.0, 0.0, 0, 0
    while (counted := quotas > 0).any():
        if should_stop():
            raise Interrupted
        observation = env.observation
        outputs, values, state = player.assess(observation, state)
        env.send(player.choose(outputs, observation.mask, random))
        transition = env.receive(spectator.look if spectator else None)
        played += env.num_envs
        traces = counted * (discount * traces + 1)
        predicted, states = predicted + values[counted].sum(dtype=np.float64), states + int(counted.sum())
        returned += traces @ transition.rewards
        if (cut := transition.truncated & counted).any():  # what a capped game had left to earn can only be estimated
            returned += discount * traces[cut] @ np.nan_to_num(player.assess(transition.successor, state)[1][cut])
        traces[transition.terminated | transition.truncated] = 0
        state = cleared(state, transition.game_over)
        if recorder:
            recorder.add(observation, transition, counted)
        if spectator:
            spectator.show(observation, outputs, transition)
            spectator = None if transition.game_over[0] else spectator
        for game in transition.episodes:
            if counted[game.env]:
                games.append(game)
                quotas[game.env] = 0 if steps and played >= steps else quotas[game.env] - 1
    games.sort(key=lambda game: game.env)
    return Scores(games, None if np.isnan(predicted) else float(predicted / states), float(returned / states))
