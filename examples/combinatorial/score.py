"""Scores a run's newest policy and a greedy heuristic against the optimum, on instances that training never drew."""

import argparse
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import qcade  # noqa: F401  (before Keras, so that the backend starts quietly)

# isort: split
import keras
import numpy as np
from graph_env import SIZES, GraphEnv
from knapsack import Knapsack
from tsp import TSP
from vertex_cover import VertexCover

PROBLEMS = {"Knapsack-v0": Knapsack, "VertexCover-v0": VertexCover, "TSP-v0": TSP}
FIRST_SEED = 2**31  # Qcade seeds its games below this

Chooser = Callable[[list[GraphEnv], np.ndarray, np.ndarray], Sequence[int]]  # envs, observations, masks to actions


def by_policy(policy: keras.Model, envs: list[GraphEnv], observations: np.ndarray, masks: np.ndarray) -> list[int]:
    """A policy gives every action a Q-value. Leaving out the masked ones is up to whoever plays it."""
    return list(np.where(masks, policy(observations), -np.inf).argmax(axis=1))


def by_heuristic(envs: list[GraphEnv], observations: np.ndarray, masks: np.ndarray) -> list[int]:
    return [env.greedy_action() for env in envs]


def play(envs: list[GraphEnv], size: int, choose: Chooser) -> np.ndarray:
    """Each env's score on an instance of its own, the same one at every call."""
    starts = [env.reset(seed=FIRST_SEED * size + index, options={"size": size}) for index, env in enumerate(envs)]
    observations = np.array([observation for observation, _ in starts])
    masks, scores = np.array([info["action_mask"] for _, info in starts]), np.zeros(len(envs))
    while len(playing := np.flatnonzero(masks.any(axis=1))):
        actions = choose([envs[index] for index in playing], observations[playing], masks[playing])
        for index, action in zip(playing, actions, strict=True):
            observations[index], reward, _, _, info = envs[index].step(action)
            scores[index], masks[index] = scores[index] + reward, info["action_mask"]
    return scores


def compare(problem: type[GraphEnv], policy: keras.Model, size: int, instances: int) -> np.ndarray:
    """`[3, instance]` scores: the optimum, the policy's and the heuristic's."""
    envs = [problem() for _ in range(instances)]
    played = [play(envs, size, choose) for choose in (functools.partial(by_policy, policy), by_heuristic)]
    return np.array([[env.optimum() for env in envs], *played])


def table(scores: dict[str, np.ndarray]) -> Iterator[str]:
    """A gap is the mean, over instances, of the shortfall as a share of that instance's optimum."""
    yield f"{'size':<6}{'optimum':>9}" + "".join(f"{name:>9}{'gap':>8}{'optimal':>9}" for name in ("agent", "greedy"))
    for size, (best, *players) in scores.items():
        line = f"{size:<6}{best.mean():>9.3f}"
        for played in players:
            gaps = np.abs((best - played) / best)
            line += f"{played.mean():>9.3f}{gaps.mean():>8.2%}{np.mean(gaps < 1e-9):>9.0%}"
        yield line


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", type=Path, help="a run of one of the gin files here")
    parser.add_argument("--instances", type=int, default=250, help="of each size; default: 250")
    arguments = parser.parse_args(argv)
    if arguments.instances < 1:
        parser.error("--instances must be at least 1")
    try:
        problem = PROBLEMS[json.loads((arguments.run_dir / "run.json").read_bytes())["game"]]
        policy = keras.saving.load_model(arguments.run_dir / "latest.keras")
    except (OSError, ValueError, KeyError):
        parser.error(f"{arguments.run_dir} holds no run with a policy for {', '.join(PROBLEMS)}")
    scores = {str(size): compare(problem, policy, size, arguments.instances) for size in SIZES}
    print("\n".join(table(scores | {"all": np.hstack(list(scores.values()))})))


if __name__ == "__main__":
    main()
