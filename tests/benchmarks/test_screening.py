import itertools
import math

import numpy as np
import pytest

import qcade
from benchmarks import screening
from envs.scores import reference_scores


def test_each_pair_of_factors_meets_equally_often_in_each_way():
    variants = [screening.factors_of(variant) for variant in range(16)]
    for one, other in itertools.combinations(screening.FACTORS, 2):
        ways = [(one in factors, other in factors) for factors in variants]
        assert [ways.count(way) for way in itertools.product((False, True), repeat=2)] == [4] * 4


def test_effects_and_their_errors_match_a_planted_one():
    """Colour adds 0.5. The noise, of 0.1 either way, lies in a column that no factor has."""
    rows = []
    for (game, level), variant in itertools.product([("qbert", 2), ("pong", 4)], range(16)):
        noise = 0.1 * (-1) ** (variant & 0b0011).bit_count()
        percent = math.expm1(level + 0.5 * ("colour" in screening.factors_of(variant)) + noise)
        random, human = reference_scores()[game]
        rows.append({"game": game, "variant": variant, "score": random + percent / 100 * (human - random)})
    effects, errors = np.transpose(screening.effects(rows))
    np.testing.assert_allclose(effects, [0.5 * (name == "colour") for name in screening.FACTORS], atol=1e-9)
    np.testing.assert_allclose(errors, math.sqrt(32 * 0.1**2 / (32 - 13) * (1 / 16 + 1 / 16)))
    assert screening.effects(rows[:12]) is None


def test_a_run_is_scored_by_its_last_fifth_without_its_explorers():
    games = [{"step": step, "env_index": env, "score": step + env} for step in range(100) for env in (0, 24)]
    assert screening.late_scores(games, 100, has_explorers=True) == list(range(81, 100))
    assert len(screening.late_scores(games, 100, has_explorers=False)) == 38
    assert screening.late_scores(games, 1000, has_explorers=True) == list(range(90, 100))


def test_all_candidates_together_resume_and_export(tmp_path):
    bindings = {name: value for _, some in screening.FACTORS.values() for name, value in some.items()}
    bindings |= {"Atari.game": "qbert", "Atari.num_envs": 4, "Atari.max_episode_frames": 600, "Experiment.steps": 800}
    bindings |= {
        "Replay.capacity": 800,
        "Replay.warmup_steps": 400,
        "Replay.batch_size": 4,
        "Experiment.test_states": 2,
    }
    bindings |= {"Experiment.max_idle_steps": 60, "Experiment.eval_episodes": 1, "Experiment.schedule_steps": 2000}

    def train(name, steps):
        settings = qcade.settings("strong", bindings | {"Experiment.steps": steps})
        return qcade.train(*settings, run_dir=tmp_path / name, quiet=True, threads=1).run_dir

    train("stopped", 600)
    whole, resumed = qcade.load(train("whole", 800)), qcade.load(train("stopped", 800))
    np.testing.assert_equal(whole.model.get_weights(), resumed.model.get_weights())
    loop = qcade.open_run(tmp_path / "whole")
    observation = loop.env.observation
    assert whole.q_values(observation.array) == pytest.approx(loop.agent.assess(observation)[0], abs=1e-4)
    loop.close()
    assert qcade.evaluate(tmp_path / "whole", 1, video=tmp_path / "game.mp4").episodes == 1
    assert (tmp_path / "game.mp4").stat().st_size
