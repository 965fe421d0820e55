import contextlib
import importlib
import itertools
import re
import zipfile
from pathlib import Path

import av
import keras
import numpy as np
import pytest

import qcade
from envs.protocol import Observation

GAMES = ("Knapsack-v0", "VertexCover-v0", "TSP-v0")


@pytest.fixture
def folder(root):
    return root / "examples/combinatorial"


@pytest.fixture
def score(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    importlib.import_module("graph_network")
    return importlib.import_module("score")


def played(env, instance, actions=None):
    """The rewards for `actions`, or for the heuristic's, and the nodes allowed before each step and at the end."""
    _, info = env.reset(options={"instance": instance})
    rewards, allowed, over = [], [np.flatnonzero(info["action_mask"]).tolist()], False
    while not over:
        _, reward, over, _, info = env.step(env.greedy_action() if actions is None else actions[len(rewards)])
        rewards.append(reward)
        allowed.append(np.flatnonzero(info["action_mask"]).tolist())
    return rewards, allowed


def test_knapsack_by_hand(score):
    env, items = score.Knapsack(), (np.array([1.0, 2, 3]), np.array([6.0, 10, 12]), 5)
    items = importlib.import_module("knapsack").Items(*items)
    assert played(env, items) == ([6, 10], [[0, 1, 2], [1, 2], []])  # the best ratios leave no room for the last
    assert played(env, items, [2, 1]) == ([12, 10], [[0, 1, 2], [0, 1], []])  # an exact fit
    assert env.optimum() == 22


def test_vertex_cover_by_hand(score):
    env, spider = score.VertexCover(), np.zeros((7, 7), bool)
    spider[[0, 0, 0, 1, 2, 3], [1, 2, 3, 4, 5, 6]] = True  # three legs, of two edges each
    spider |= spider.T
    assert played(env, spider)[0] == [-1] * 4  # the body has the most edges, and is not needed
    assert played(env, spider, [1, 2, 3]) == ([-1] * 3, [list(range(7)), [0, 2, 3, 5, 6], [0, 3, 6], []])
    assert env.optimum() == -3


def test_tsp_by_hand(score):
    env, line = score.TSP(), np.array([[0.0, 0], [1, 0], [-2, 0], [5, 0]])
    assert played(env, line) == ([-1, -3, -7 - 5], [[1, 2, 3], [2, 3], [3], []])
    assert env.optimum() == -14
    rectangle = np.array([[0.0, 0], [4, 3], [4, 0], [0, 3]])
    assert played(env, rectangle, [1, 2, 3])[0] == [-5, -3, -5 - 3]
    assert env.optimum() == -14


@pytest.mark.parametrize("game", GAMES)
def test_the_optimum_is_the_best_that_any_allowed_play_scores(score, game):
    env = score.PROBLEMS[game]()

    def best(seed, prefix=()):
        observation, info = env.reset(seed=seed, options={"size": 5})
        total = 0
        for action in prefix:
            observation, reward, _, _, info = env.step(action)
            total += reward
        assert observation in env.observation_space
        return max((best(seed, (*prefix, action)) for action in np.flatnonzero(info["action_mask"])), default=total)

    for seed in range(4):
        assert best(seed) == pytest.approx(env.optimum())
    with pytest.raises(ValueError, match="masked"):
        env.step(7)


def built(game, epsilon=0.5):
    settings = (
        qcade.Experiment(agent="ddqn"),
        qcade.Gym(game=game),
        qcade.Network(torso="graph"),
        qcade.Exploration(epsilon=epsilon),
        qcade.Replay(capacity=1000, warmup_steps=1000),
    )
    return contextlib.closing(qcade.build(*settings))


def test_masks_are_respected_in_exploration_acting_and_targets(score):
    with built("Knapsack-v0") as loop:
        for _ in range(30):  # the env raises at a masked action
            loop.iterate()
    agent, batch = loop.agent, loop.memory.sample((200,))
    going_on = batch.discounts > 0
    assert np.array_equal(batch.next_masks[going_on], batch.next_observations[going_on, :, 0] > 0)

    q_values = agent.assess(Observation(batch.observations))[0]
    allowed_best = np.where(batch.masks, q_values, -np.inf).argmax(axis=1)
    assert (q_values.argmax(axis=1) != allowed_best).any()  # or ignoring the masks would pass too
    actions = agent.act(qcade.Observation(batch.observations, batch.masks), 0).actions
    assert batch.masks[np.arange(200), actions].all()
    assert 0.5 < np.mean(actions == allowed_best) < 0.9  # half of them explore

    next_q = agent.assess(Observation(batch.next_observations))[0]  # the target network is still a copy
    following = np.where(batch.next_masks, next_q, -np.inf).max(axis=1)
    assert (following < next_q.max(axis=1))[going_on].any()
    errors = batch.rewards + batch.discounts * following - q_values[np.arange(200), batch.actions]
    np.testing.assert_allclose(agent.loss(batch).errors, errors, atol=1e-5)


def test_q_values_follow_the_nodes_whatever_their_numbers_and_the_padding(score):
    with built("TSP-v0") as loop:
        assess = loop.agent.assess
    env, cities, order = score.TSP(), np.random.default_rng(0).random((7, 2)), [0, 3, 1, 6, 2, 5, 4]
    plain, shuffled = (env.reset(options={"instance": instance})[0] for instance in (cities, cities[order]))
    noisy = plain.copy()
    noisy[7:, 1:] = 1
    expected, reordered, padded = assess(Observation(np.array([plain, shuffled, noisy])))[0][:, :7]
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(reordered, expected[order], atol=1e-5)
    np.testing.assert_allclose(padded, expected, atol=1e-5)


def test_a_gap_is_a_mean_share_of_each_optimum(score):
    _, line = score.table({"7": np.array([[-2.0, -10], [-2, -11], [-3, -12]])})
    assert line.split() == ["7", "-6.000", "-6.500", "5.00%", "50%", "-7.500", "35.00%", "0%"]


@pytest.mark.parametrize(("name", "game"), list(zip(("knapsack", "vertex_cover"), GAMES, strict=False)))
def test_each_gin_file_builds(folder, cli, name, game):
    plan = cli(f"--gin_file={folder / name}.gin", "--dry_run").out
    assert f"Game:     {game}" in plan and "10 masked actions" in plan and "Network:  graph" in plan


def test_a_short_run_learns_short_tours_with_a_policy_of_stock_layers(score, folder, cli, capsys):
    hurried = ("Replay.warmup_steps = 200", "QLearning.target_period_steps = 128", "Experiment.eval_episodes = 1")
    cli(f"--gin_file={folder / 'tsp.gin'}", "--steps=3200", "--run_dir=run", *(f"--gin_param={b}" for b in hurried))
    score.main(["run", "--instances=10"])
    size, _, _, gap, *_ = capsys.readouterr().out.splitlines()[-1].replace("%", "").split()
    assert size == "all" and float(gap) < 20  # percent; a random tour is about 70% too long

    modules = re.findall(r'"module": "(\w+)', zipfile.ZipFile("run/latest.keras").read("config.json").decode())
    assert set(modules) == {"keras"}
    assert keras.saving.load_model("run/latest.keras", safe_mode=True).output_shape == (None, 10)

    cli("--run_dir=run", "--eval", "--episodes=1")
    with av.open(str(next(Path("run/videos").iterdir()))) as video:
        maps = [frame.to_ndarray(format="rgb24")[:, :400] for frame in video.decode()]
    assert 6 <= len(maps) <= 9 and all((a != b).any() for a, b in itertools.pairwise(maps))


def test_scoring_refuses_a_folder_with_no_such_run(score, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        score.main([str(tmp_path)])
    assert "holds no run" in capsys.readouterr().err
