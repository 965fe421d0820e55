"""Runs and policies from Python: steering them, opening them, and living in the user's process."""

import contextlib
import json
import signal
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import qcade

SETTINGS = (
    qcade.Experiment(agent="ddqn", steps=96, eval_period_steps=32, eval_episodes=1),
    qcade.Gym(game="CartPole-v1", num_envs=4, max_episode_steps=10),
    qcade.Network(hidden_units=(4,)),
    qcade.Replay(capacity=200, warmup_steps=32, steps_per_update=16, batch_size=4),
)


def record(folder):
    return json.loads(Path(folder, "run.json").read_text())


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A run that its function stopped at the second evaluation, and what that function was given."""
    seen = []

    def enough(step, scores):
        seen.append((step, scores.mean_score))
        return len(seen) == 2

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("runners.storage.policies._SERIES_LENGTH", 1)
        folder = tmp_path_factory.mktemp("run")
        return qcade.train(*SETTINGS, run_dir=folder, quiet=True, threads=1, on_evaluation=enough), seen


def test_a_function_sees_each_evaluation_and_may_stop_the_run(stopped, read_csv):
    result, seen = stopped
    assert (result.status, result.step, record(result.run_dir)["step"]) == ("stopped", 64, 64)
    assert seen == [
        (int(row["step"]), float(row["mean_score"])) for row in read_csv(result.run_dir / "evaluations.csv")
    ]
    assert record(result.run_dir)["hardware"]["threads"] == 1


def test_a_function_that_raises_costs_no_training(tmp_path):
    with pytest.raises(ZeroDivisionError):
        qcade.train(*SETTINGS, run_dir=tmp_path, quiet=True, on_evaluation=lambda *_: 1 / 0)
    assert (record(tmp_path)["status"], record(tmp_path)["step"]) == ("stopped", 32)


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 1.5}, {"on_evaluation": "stop"}])
def test_bad_options_are_refused(options, tmp_path):
    with pytest.raises(qcade.InputError, match=next(iter(options))):
        qcade.train(*SETTINGS, run_dir=tmp_path / "run", **options)


def test_a_run_opens_as_the_loop_that_it_was(stopped):
    folder = stopped[0].run_dir
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    with contextlib.closing(qcade.open_run(folder)) as opened, contextlib.closing(qcade.build(*SETTINGS)) as unbroken:
        assert opened.step == 64
        for loop in (opened, unbroken):
            while loop.step < 96:
                loop.iterate()
        np.testing.assert_equal(opened.agent.state(), unbroken.agent.state())
        np.testing.assert_equal(qcade.replay_arrays(opened), qcade.replay_arrays(unbroken))
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before
    with pytest.raises(qcade.InputError, match="holds no checkpoint"):
        qcade.open_run(folder.parent / "nothing")


def test_the_replay_reads_as_the_steps_that_were_played():
    with contextlib.closing(qcade.build(*SETTINGS)) as loop:
        seen = []
        for _ in range(15):
            seen.append(loop.env.observation.array.copy())
            loop.iterate()
        arrays, newest = qcade.replay_arrays(loop), qcade.replay_arrays(loop, newest=4)
    played = np.stack(seen, axis=1)[:, : len(arrays["envs"]) // 4]
    assert len(arrays["envs"]) >= 56 and newest["envs"].tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(arrays["observations"], played.reshape(-1, 4))
    np.testing.assert_array_equal(newest["observations"], played[:, -1])
    assert (arrays["terminated"] | arrays["truncated"]).sum() == 4  # one game of each env has ended
    physics = gymnasium.make("CartPole-v1").unwrapped
    names = ("observations", "actions", "next_observations", "rewards", "terminated")
    for observation, action, *expected in zip(*(arrays[name] for name in names), strict=True):
        physics.state, physics.steps_beyond_terminated = observation, None
        successor, reward, terminated, *_ = physics.step(int(action))
        assert [reward, terminated] == expected[1:] and (terminated or np.allclose(successor, expected[0], atol=1e-5))


def test_a_loaded_policy_plays_its_own_env(stopped):
    policy = qcade.load(stopped[0].run_dir)
    with policy.make_env() as env:
        observation, _ = env.reset(seed=0)
        assert policy.step == 64 and observation in env.observation_space
        np.testing.assert_allclose(policy.q_values(observation), policy.model(observation[None])[0], atol=1e-5)
        best = policy.q_values(observation).argmax()
        assert policy.act(np.tile(observation, (50, 1))).tolist().count(best) > 40
        assert policy.act(observation, mask=np.arange(2) != best) == 1 - best
        steps = [env.step(step % 2)[1:4] for step in range(10)]
        assert steps == [(1, False, False)] * 9 + [(1, False, True)]
    with pytest.raises(qcade.InputError, match=r"observations of \(4,\)"):
        policy.act(np.zeros(3))


def test_the_shipped_policy_wins_a_point_of_pong_from_python():
    policy = qcade.load("examples/pong_ddqn.keras")
    with policy.make_env("rgb_array") as env:
        observation, reward = env.reset(seed=0)[0], 0
        assert (observation.shape, observation.dtype) == ((4, 84, 84), np.uint8)
        while not reward:
            observation, reward, *_ = env.step(policy.act(observation))
        assert reward == 1 and env.render().shape == (210, 160, 3)


def test_the_policy_of_a_built_loop_is_saved_for_the_rest_of_qcade(cli):
    with contextlib.closing(qcade.build(*SETTINGS)) as loop:
        loop.iterate()
        path, seen = qcade.save_policy(loop, "mine.keras"), loop.env.observation
        np.testing.assert_allclose(qcade.load(path).q_values(seen.array), loop.agent.assess(seen)[0], atol=1e-5)
    assert "over 2 games" in cli("--eval", f"--checkpoint={path}", "--episodes=2", "--no_video").out


def test_build_gives_a_stack_of_screens_the_torso_that_was_asked_for():
    wrappers = ["FrameStackObservation", {"stack_size": 4}]
    screen = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)

    class Blank(gymnasium.Env):
        observation_space, action_space = screen, gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros((84, 84), np.uint8), {}

        def step(self, action):
            return self.reset()[0], 0, False, False, {}

    qcade.register_env("Blank-v0", Blank)
    game = qcade.Gym(game="Blank-v0", wrappers=[wrappers], num_envs=1)
    replay = qcade.Replay(capacity=100, warmup_steps=10)
    with contextlib.closing(qcade.build(game, replay, qcade.Network(torso="nature", hidden_units=(4,)))) as loop:
        assert (8, 8, 4, 32) in [array.shape for array in loop.agent.policy().get_weights()]
        assert loop.agent.spec.frame_bytes == 4 * 84 * 84


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_script_keeps_its_threads_and_dies_of_sigterm_after_the_save(spawn, tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, signal, qcade\n"
        "print(os.environ['OMP_NUM_THREADS'])\n"
        "settings = qcade.Experiment(eval_period_steps=8), qcade.Gym(), qcade.Replay(capacity=100, warmup_steps=50)\n"
        "terminate = lambda *_: os.kill(os.getpid(), signal.SIGTERM)\n"
        "qcade.train(*settings, run_dir='run', quiet=True, on_evaluation=terminate)\n"
        "print('went on')\n"
    )
    process = spawn(module="script", env={"OMP_NUM_THREADS": "7"})
    out, err = process.communicate()
    assert (process.returncode, out) == (-signal.SIGTERM, "7\n"), err
    assert (record(tmp_path / "run")["status"], record(tmp_path / "run")["step"]) == ("stopped", 8)
