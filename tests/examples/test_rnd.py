import contextlib

import numpy as np
import pytest

import qcade


@pytest.fixture
def rnd(root, tmp_path):
    gin = tmp_path / "rnd.gin"
    (tmp_path / "rnd.py").write_text((root / "examples/rnd.py").read_text())
    gin.write_text("import rnd\ninclude 'cartpole_ddqn.gin'\nExperiment.agent = 'rnd'\nReplay.warmup_steps = 200")
    return qcade.settings(gin, {"RND.weight": 2})


def test_replay_holds_the_bonus_which_fades_and_scores_stay_the_envs(rnd):
    with contextlib.closing(qcade.build(*rnd)) as loop:
        games = [game for _ in range(8) for game in loop.iterate()[0]]
        first = qcade.replay_arrays(loop)
        ongoing = ~first["terminated"]
        bonus = loop.agent.bonus(first["next_observations"])
        np.testing.assert_allclose(first["rewards"][ongoing], 1 + 2 * bonus[ongoing], rtol=1e-5)
        while loop.step < 2000:
            games += loop.iterate()[0]
        assert loop.agent.bonus(first["next_observations"]).mean() < 0.2 * bonus.mean()
    assert games and all(game.score == game.length_steps for game in games)


def test_it_resumes_and_is_refused_with_actors(rnd, tmp_path):
    from agents.registry import AGENTS

    qcade.check_resumes("rnd")
    qcade.register_agent("apex_rnd", AGENTS["rnd"].with_actors("with actors"))
    with pytest.raises(qcade.InputError, match="cannot share what its `rewards` learns"):
        qcade.train(qcade.Experiment(agent="apex_rnd"), qcade.Gym(), qcade.Apex(num_actors=1), run_dir=tmp_path / "run")
