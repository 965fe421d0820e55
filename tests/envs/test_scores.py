import pytest

from envs.scores import human_normalised, reference_scores


@pytest.mark.parametrize(
    ("game", "score", "expected"),
    [("pong", -20.7, 0.0), ("pong", 14.6, 1.0), ("breakout", 59.3, 2.0), ("double_dunk", -19.7, -0.5)],
)
def test_random_play_is_zero_and_the_human_is_one(game, score, expected):
    assert human_normalised(game, score) == pytest.approx(expected)


def test_a_game_without_a_reference_has_no_normalised_score():
    assert human_normalised("CartPole-v1", 500.0) is None


def test_the_human_beats_random_play_in_all_57_games():
    assert sum(reference.human > reference.random for reference in reference_scores().values()) == 57
