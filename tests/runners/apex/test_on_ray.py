"""The train command on a real Ray, inside network namespaces."""

import json
import os
import signal
import statistics

import pytest

from runners.storage.checkpoints import Checkpoints
from runners.storage.policies import load_policy
from tests.namespaces import isolated, two_nodes

# Workers can know this env only from the source that the learner sends them. It notes who plays it, and where.
MODULE = """
import os, pathlib, gymnasium, qcade

def make(**options):
    pathlib.Path(os.environ["RAY_TMPDIR"], f"{os.getpid()}.player").touch()
    return gymnasium.make("CartPole-v1").unwrapped

qcade.register_env("Pole-v0", make, max_episode_steps=500)
"""
CONFIG = """
import pole
include 'cartpole_ddqn.gin'
Gym.game = 'Pole-v0'
Gym.num_envs = 8
Experiment.agent = 'apex'
Experiment.log_period_steps = 1000
Exploration.epsilon = 0.4
Apex.lowest_rung = 0.05
Apex.chunk_steps = 10
Apex.publish_period_steps = 100
Replay.steps_per_update = 8
ScalarHead.huber_delta = None
"""


@pytest.fixture
def command(tmp_path):
    (tmp_path / "pole.py").write_text(MODULE)
    (tmp_path / "pole.gin").write_text(CONFIG)

    def words(*bindings):
        flags = [f"--gin_file={tmp_path / 'pole.gin'}", f"--run_dir={tmp_path / 'run'}", "--threads=1"]
        return ["-m", "runners.train", *flags, *(f"--gin_param={binding}" for binding in bindings)]

    return words


def metrics(run):
    path = run / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def logged_step(run):
    return max((row["step"] for row in metrics(run)), default=0)


def record(run):
    return json.loads((run / "run.json").read_text())


def players(node):
    return [process for process in node.processes() if (node.home / f"{process.pid}.player").exists()]


def assert_paced(rows, actors):
    """However much faster than the learner the actors are, they stay within two chunks each of it."""
    for row in rows:
        assert 0 <= max(0, row["step"] - 1000) // 8 - row["updates"] < actors
    staleness = [row["weight_staleness_updates"] for row in rows if "weight_staleness_updates" in row]
    # One actor feeds the learner while another starts, however long that takes. Then only the mean has a bound.
    assert (max(staleness) if actors == 1 else statistics.mean(staleness)) <= (3 * actors * 80 + 100) / 8


def test_outlives_a_killed_actor_a_killed_learner_and_ctrl_c(command, tmp_path, wait_for):
    run = tmp_path / "run"
    words = command("Apex.num_actors=1", "Experiment.steps=1e7", "Experiment.eval_period_steps=1e7")
    with isolated() as box:
        learner = box.start(*words, "--gin_param=Experiment.checkpoint_period_steps=2000")
        wait_for(lambda: logged_step(run) >= 1000, learner)
        (actor,) = [process for process in players(box) if process.pid != learner.pid]
        actor.kill()
        killed_at = logged_step(run)
        wait_for(lambda: record(run)["step"] >= killed_at + 3000, learner)
        learner.kill()
        learner.wait()
        killed, orphans = learner, set(box.processes())  # Ray's agents take a minute to follow it
        before = Checkpoints(run / "checkpoints", 2).newest(print)

        learner = box.start(*words, start_new_session=True)
        wait_for(lambda: logged_step(run) >= before["loop"]["step"] + 3000, learner)
        os.killpg(learner.pid, signal.SIGINT)  # a terminal signals the whole group
        out, err = learner.communicate(timeout=120)
        assert learner.returncode == 128 + signal.SIGINT and "Traceback" not in err, err
        assert set(box.processes()) <= orphans
        wait_for(lambda: not box.processes())
        assert "actor 0 was lost" in killed.communicate()[1]

    assert f"Continuing from step {before['loop']['step']:,}" in out
    after = Checkpoints(run / "checkpoints", 2).newest(print)
    assert record(run).items() >= {"status": "stopped", "step": after["loop"]["step"], "bit_exact": False}.items()
    assert after["memory"]["steps"] == after["loop"]["step"] and after["chunks"][0] == before["chunks"][0]
    rows = metrics(run)
    assert [row["step"] for row in rows] == list(range(0, 1000 * len(rows), 1000))
    assert rows[-1]["actors_replaced"] == 1
    assert all(
        rows[-1][name] > 0 for name in ("actor_steps_per_second", "updates_per_second", "weight_staleness_updates")
    )
    assert_paced(rows, actors=1)


def test_an_error_in_an_actor_is_reported_with_its_cause(command, tmp_path):
    only_in_actors = "    if 'RAY_JOB_ID' in os.environ:\n        raise ValueError('no pole here')\n    return"
    (tmp_path / "pole.py").write_text(MODULE.replace("    return", only_in_actors))
    with isolated() as box:
        _, err = box.run(*command("Apex.num_actors=1"), status=1)
    assert "Error: Ape-X's actor 0 failed" in err and "no pole here" in err


def test_learns_cartpole_across_two_nodes_although_one_is_killed(command, tmp_path, wait_for, read_csv):
    run = tmp_path / "run"
    words = command("Apex.num_actors=2", "Experiment.steps=20_000", "Experiment.eval_period_steps=2000")
    with two_nodes(head_cpus=2, worker_cpus=1) as nodes:
        learner = nodes.head.start(*words, f"--ray_address={nodes.address}")
        wait_for(lambda: logged_step(run) >= 2000 and players(nodes.worker), learner)
        nodes.kill_worker()
        out, err = learner.communicate(timeout=900)
        assert learner.returncode == 0, out + err
        wait_for(lambda: not players(nodes.head))

    rows, evaluations = metrics(run), read_csv(run / "evaluations.csv")
    assert record(run)["status"] == "finished" and rows[-1]["actors_replaced"] >= 1
    assert_paced(rows, actors=2)
    best = max(reversed(evaluations), key=lambda row: float(row["mean_score"]))
    assert float(best["mean_score"]) >= 150  # random play scores 22
    assert load_policy(run / "best.keras").card.step == int(best["step"])
    assert int(evaluations[-1]["step"]) == 20_000
    # The learner went on while the first evaluation was played.
    first = evaluations[0]
    assert any(row["step"] > int(first["step"]) and row["seconds"] < float(first["seconds"]) for row in rows)
