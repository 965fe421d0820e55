import copy

import numpy as np
import pytest

from agents.parts.exploration import Exploration, HeldActions, OrnsteinUhlenbeck
from agents.progress import ProgressEntries
from agents.schedules import Schedule


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (0.3, [0.3, 0.3, 0.3, 0.3]),
        ([(0, 1), ("100%", 0)], [1, 0.95, 0.7, 0]),
        ([(0, 1), (1e2, 0.5), ("50%", 0.1)], [1, 0.75, 0.3, 0.1]),
    ],
)
def test_schedules(written, expected):
    assert [Schedule.parse(written).at(step, 1000) for step in (0, 50, 300, 5000)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("strategy", "level", "mask", "expected"),
    [
        ("epsilon_greedy", 0.3, None, [0.1, 0.1, 0.8]),
        ("epsilon_greedy", 0.3, [True, True, False], [0.15, 0.85, 0]),
        ("boltzmann", 2, None, [1 / 6, 2 / 6, 3 / 6]),
        ("boltzmann", 2, [True, False, True], [1 / 4, 0, 3 / 4]),
    ],
)
def test_action_frequencies(strategy, level, mask, expected):
    q_values = np.tile(2 * np.log([1, 2, 3]), (20_000, 1))
    actions = Exploration(strategy=strategy).choose(q_values, mask, level, np.random.default_rng(0))
    counts = np.bincount(actions, minlength=3)
    np.testing.assert_allclose(counts / 20_000, expected, atol=0.01)
    assert not counts[np.equal(expected, 0)].any()


def test_ornstein_uhlenbeck_noise_is_correlated_and_stationary():
    process, random, noise = OrnsteinUhlenbeck(theta=0.2), np.random.default_rng(0), np.zeros(20_000)
    for _ in range(50):
        before, noise = noise, process.advance(noise, 0.3, random)
    assert noise.std() == pytest.approx(0.3 / (1 - 0.8**2) ** 0.5, rel=0.02)
    assert np.corrcoef(before, noise)[0, 1] == pytest.approx(0.8, abs=0.01)


def test_random_actions_are_held_for_a_zipf_number_of_steps_while_they_are_allowed():
    exploration = Exploration(max_hold_steps=3)
    random = np.random.default_rng(0)
    holds = HeldActions(ProgressEntries())
    q_values = np.tile([1.0, 0.0], (20_000, 1))
    first = exploration.choose(q_values, None, 1, random, holds) == 1
    saved = copy.deepcopy(holds)
    shares = [exploration.choose(q_values, None, 0, random, holds)[first].mean() for _ in range(3)]
    assert shares == pytest.approx([1 - 6 / np.pi**2, 1 - 7.5 / np.pi**2, 0], abs=0.02)
    assert not exploration.choose(q_values, q_values > 0, 0, random, saved).any()


def test_only_the_last_envs_are_explorers():
    exploration, random = Exploration(explorer_share=0.5), np.random.default_rng(0)
    actions = [exploration.choose(np.tile([1.0, 0.0], (4, 1)), None, 0, random) for _ in range(10_000)]
    assert np.mean(actions, axis=0) == pytest.approx([0, 0, 0.01 / 2, 0.1 / 2], rel=0.3)
