"""The expected values are rliable 1.2.0's on the same scores, with 50,000, 4,000 and 10,000 resamples in turn."""

import numpy as np
import pytest

from runners.report.estimates import aggregates, margin_of_mean, probability_of_improvement, profile

# One row of five seeds for each of four games.
FIRST = np.array(
    [
        [0.10, 0.22, 0.05, 0.31, 0.18],
        [1.32, 0.95, 1.10, 1.45, 0.70],
        [0.55, 0.61, 0.90, 0.42, 0.77],
        [2.40, 3.10, 1.70, 2.90, 0.20],
    ]
)
SECOND = np.array(
    [
        [0.12, 0.02, 0.22, -0.04, 0.09],
        [0.80, 1.20, 0.60, 0.75, 0.99],
        [0.55, 0.30, 0.35, 0.70, 0.48],
        [1.10, 2.00, 0.90, 2.60, 1.50],
    ]
)


@pytest.mark.parametrize(
    ("name", "value", "interval"),
    [
        ("iqm", 0.763, (0.543, 0.978)),
        ("median", 0.877, (0.728, 1.011)),
        ("mean", 0.9965, (0.735, 1.2135)),
        ("optimality_gap", 0.352, (0.276, 0.446)),
    ],
)
def test_aggregates_match_rliable(name, value, interval):
    estimate = aggregates(list(FIRST))[name]
    assert estimate.value == pytest.approx(value, abs=1e-12)
    assert estimate[1:] == pytest.approx(interval, abs=0.01)


def test_probability_of_improvement_matches_rliable():
    estimate = probability_of_improvement(list(FIRST), list(SECOND))
    assert estimate.value == pytest.approx(0.73, abs=1e-12)
    assert estimate[1:] == pytest.approx((0.56, 0.885), abs=0.02)


def test_profile_matches_rliable():
    value, low, high = np.array(profile(list(FIRST), np.array([0, 0.25, 0.55, 1, 2]))).T
    assert value == pytest.approx([1, 0.75, 0.6, 0.35, 0.15])
    # The fractions come in steps of 1/20, so another random stream can move an end by one step.
    assert low == pytest.approx([1, 0.65, 0.45, 0.2, 0.05], abs=0.051)
    assert high == pytest.approx([1, 0.85, 0.75, 0.5, 0.25], abs=0.051)


def test_seeds_are_resampled_within_their_game():
    assert aggregates([np.zeros(3), np.full(4, 10.0)])["mean"] == (5, 5, 5)


def test_two_seeds_on_any_game_give_no_interval():
    value, low, high = aggregates([np.array([1.0, 2, 3]), np.array([3.0, 5])])["mean"]
    assert value == 3
    assert np.isnan([low, high]).all()


def test_a_tie_counts_half_whatever_the_numbers_of_seeds():
    assert probability_of_improvement([np.array([1.0, 3])], [np.array([0.0, 1, 2])]).value == pytest.approx(4.5 / 6)


def test_the_interval_of_a_mean_is_students():
    margins = margin_of_mean(np.array([2.0, 2.0]), seeds=np.array([3, 2]))
    assert margins == pytest.approx([2 * 4.302653 / np.sqrt(3), np.nan], nan_ok=True)
