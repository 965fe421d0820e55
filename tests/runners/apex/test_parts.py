"""Ape-X's parts in one process, without Ray."""

import pickle
import sys

import numpy as np
import pytest

from agents.algorithms.apex import Apex, published_variables, with_scaled_exploration
from agents.memory.intake import Intake
from agents.memory.replay import ReplayMemory
from agents.parts.exploration import Exploration, OrnsteinUhlenbeck
from agents.registry import AGENTS
from runners.apex import assembly
from runners.apex.roles import Actor, weights_of
from runners.apex.worker_config import WorkerConfig
from runners.system import cluster
from runners.training.build import build_agent, build_memory
from runners.training.checks import probe_config

WORKER_CONFIG = WorkerConfig("", {}, "", 1, None, None)
ENVS, CHUNK = 3, 7


@pytest.fixture(autouse=True)
def ray_never_starts(monkeypatch):
    monkeypatch.setattr(cluster, "connect", lambda *_, **__: pytest.fail("Ray would have started"))


def parts(agent="apex", game="CartPole-v1", **bindings):
    small = {"Gym.num_envs": ENVS, "Apex.num_actors": 2, "Apex.chunk_steps": CHUNK, "Replay.capacity": 3000}
    config = probe_config(agent, game, small | {"Gym.kwargs": {}} | bindings)
    learner = build_agent(config, None)
    memory = build_memory(learner, ENVS)
    return config, learner, memory, Intake(memory, ENVS)


def deliver(actor, intake, chunks, weights=None):
    episodes = []
    for _ in range(chunks):
        chunk = pickle.loads(pickle.dumps(actor(0, weights).chunk))
        intake.extend(1, chunk.unpack(actor.agent.spec))
        while not intake.is_empty:
            episodes += intake.feed()
    return episodes


def sampleable(memory):
    """(streams, positions) of every row that has a priority."""
    return np.divmod(np.flatnonzero(memory.state()["priorities"]), memory.streams.slots)


def test_the_ladder_is_the_papers():
    levels = [
        with_scaled_exploration(Exploration(epsilon=0.4), Apex().rung(actor)).epsilon.literal for actor in range(8)
    ]
    assert levels == pytest.approx([0.4 ** (1 + 7 * actor / 7) for actor in range(8)])
    assert Apex(num_actors=1).rung(0) == 1
    assert with_scaled_exploration(OrnsteinUhlenbeck(sigma=[(0, 0.4), ("50%", 0.2)]), 0.5).sigma.literal == (
        (0, 0.2),
        ("50%", 0.1),
    )


def test_each_actor_explores_on_its_rung_with_seeds_of_its_own():
    config, learner, _, _ = parts(**{"Exploration.epsilon": 0.4, "Apex.lowest_rung": 0.1, "Network.noisy": True})
    actors = [Actor(config, WORKER_CONFIG, index, seed=index + 1) for index in range(2)]
    assert [actor.agent.scheduled(0)["exploration"] for actor in actors] == pytest.approx([0.4, 0.04])
    assert not np.array_equal(*(actor.loop.env.observation.array for actor in actors))
    assert len(published_variables(learner)) == len(learner.network.weights) < len(learner.network.variables)


def test_the_learner_rebuilds_the_actors_transitions_from_frames_sent_once(monkeypatch):
    config, learner, memory, intake = parts(**{"Gym.history": 3, "Gym.max_episode_steps": 15})
    actor = Actor(config, WORKER_CONFIG, 1, seed=1)
    direct = ReplayMemory(config, learner.spec, ENVS, discount=learner.discount, seed=0, schedule_steps=1)
    add, played = actor.loop.memory.add, []

    def add_to_both(*step):
        add(*step)
        direct.add(*step)
        played.append(step[2].episodes)

    monkeypatch.setattr(actor.loop.memory, "add", add_to_both)
    episodes, ticks = deliver(actor, intake, 10), 10 * CHUNK - 1
    assert episodes == [episode for ended in played[:ticks] for episode in ended]
    assert {episode.truncated for episode in episodes} == {True, False}
    assert memory.steps == ticks * ENVS
    assert memory.streams.counts.sum() == memory.steps + sum(episode.truncated for episode in episodes)
    streams, positions = sampleable(memory)
    assert set(streams) == {3, 4, 5}
    for got, expected in zip(
        memory.gather(streams, positions)[:5], direct.gather(streams - ENVS, positions)[:5], strict=True
    ):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("agent", "game"),
    [
        ("apex", "CartPole-v1"),
        ("apex_qr_dqn", "CartPole-v1"),
        ("apex_c51", "CartPole-v1"),
        ("apex_ddpg", "Pendulum-v1"),
    ],
)
def test_first_priorities_are_those_the_learner_would_give(agent, game):
    config, learner, memory, intake = parts(agent, game, **{"Gym.max_episode_steps": 15})
    deliver(Actor(config, WORKER_CONFIG, 1, seed=5), intake, 4, weights_of(learner))
    batch = memory.gather(*sampleable(memory))
    first = memory.state()["priorities"][batch.indices].copy()
    assert first.std() > 0
    memory.feedback(batch, learner.learn(batch._make([*(array[None] for array in batch[:5]), *[None] * 5]), 0))
    np.testing.assert_allclose(first, memory.state()["priorities"][batch.indices], rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize(("agent", "game"), [("apex", "CartPole-v1"), ("apex_ddpg", "Pendulum-v1")])
def test_an_actor_plays_the_learners_average(agent, game):
    averaged = {"QLearning.soft_target_rate": 0.1, "QLearning.act_with_average": True}
    config, learner, _, _ = parts(agent, game, **averaged)
    learner.target_network.set_weights([weight + 0.5 for weight in learner.target_network.get_weights()])
    actor = Actor(config, WORKER_CONFIG, 1, seed=5)
    actor(0, weights_of(learner))
    for name in ("acting_network", "network"):
        np.testing.assert_equal(*(getattr(each, name).get_weights() for each in (actor.agent, learner)))


@pytest.mark.parametrize("lost", ["actor", "learner"])
def test_no_transition_runs_from_lost_games_into_new_ones(lost):
    config, _, memory, intake = parts(**{"Replay.n_step": 1})
    deliver(Actor(config, WORKER_CONFIG, 1, seed=1), intake, 1)
    if lost == "actor":
        intake.close(1)
    else:
        state, intake = intake.state(), Intake(memory, ENVS)
        intake.restore(state)
    deliver(Actor(config, WORKER_CONFIG, 1, seed=2), intake, 1)
    batch = memory.gather(*sampleable(memory))
    assert len(batch.actions) == ENVS * (2 * (CHUNK - 1) - 1)
    here, there = (array[batch.discounts > 0] for array in (batch.observations, batch.next_observations))
    np.testing.assert_allclose(there[:, 0], here[:, 0] + 0.02 * here[:, 1], atol=1e-6)  # the cart's own physics


def test_a_dry_run_describes_the_actors_and_starts_nothing(cli, tmp_path):
    pytest.importorskip("ray")
    out = cli("--gin_file=cartpole_ddqn", "--agent=apex", "--dry_run", "--ray_address=head.invalid:6379").out
    assert "8, each with 16 envs, on the Ray cluster at head.invalid:6379; this mode is not bit-exact" in out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--agent=ddqn", "--ray_address=head.invalid:6379"], "trains in one process"),
        (["--gin_param=Apex.num_actors=2"], "does not use Apex"),
        (["--agent=apex", "--ray_address=head"], "HOST:PORT"),
        (["--agent=apex", "--check"], "can only be trained"),
        (["--agent=apex", "--gin_param=Apex.num_actors=0"], "out of range"),
        (["--agent=apex", "--gin_param=Apex.num_actors=1000"], "Replay.capacity = 100,000 is too small"),
        (["--agent=apex", "--gin_param=Apex.num_actors=100"], "Apex.num_actors = 100 and an evaluator need"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(cli, tmp_path, monkeypatch, flags, message):
    pytest.importorskip("ray")
    monkeypatch.setattr(assembly, "available_memory_bytes", lambda: 16e9)
    assert message in cli("--gin_file=cartpole_ddqn", *flags, status=2).err
    assert not list(tmp_path.iterdir())


def test_without_ray_training_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert 'pip install ".[ray]"' in cli("--gin_file=cartpole_ddqn", "--agent=apex", status=2).err


@pytest.mark.parametrize("name", ["sac", "td3", "spr", "btr"])
def test_any_replay_recipe_takes_actors(name, monkeypatch):
    monkeypatch.setitem(AGENTS, "with_actors", AGENTS[name].with_actors("A trial"))
    game = "Pendulum-v1" if name in ("sac", "td3") else "CartPole-v1"
    config, learner, memory, intake = parts("with_actors", game)
    deliver(Actor(config, WORKER_CONFIG, 1, seed=1), intake, 3, weights_of(learner))
    assert len(set(memory.state()["priorities"].tolist())) > 10
    assert np.isfinite(learner.learn(memory.sample((1, 8)), 0).metrics["loss"]).all()
