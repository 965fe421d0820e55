"""Users' envs in the loop: networks for their spaces, running statistics, and restores that cannot be exact."""

import contextlib
import copy
import json
import os
import random
from pathlib import Path

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces

from agents.networks.builder import Builder, Network
from agents.networks.inputs import STATISTICS_LAYER, torso_inputs
from agents.parts.distributions import MultiCategorical
from envs.gym import Gym
from envs.protocol import Picture, Spec
from envs.settings import InputError
from runners.config.gin_files import Binding, read_gin_files
from runners.config.resolve import resolve
from runners.evaluation.play import Player, play
from runners.migrations import saved_bindings
from runners.training.build import build_trainer
from runners.training.checks import probe_config
from runners.training.continuation import old_reading


class TwoCues(gymnasium.Env):
    """Half of the reward is for reading the picture, and half for reading a small change in a large number."""

    observation_space = spaces.Dict(board=spaces.Box(0, 1, (2, 5, 5), bool), dial=spaces.Box(0, np.inf, (1,)))
    action_space = spaces.MultiDiscrete([2, 2])

    def __init__(self, continuous=False):
        self.cues = np.zeros(2, int)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues, board = self.np_random.integers(2, size=2), np.zeros((2, 5, 5), bool)
        board[self.cues[0], 2, 2] = True
        return {"board": board, "dial": [1000.0 + self.cues[1]]}, {}

    def step(self, action):
        reward = 500.0 * np.sum(action == self.cues)
        return self.reset()[0], reward, True, False, {}


class Walk(gymnasium.Env):
    """Counts its steps. `fault` is what Python's generator, which no seed of ours reaches, decides."""

    observation_space, action_space = spaces.Box(0, np.inf, (1,)), spaces.Discrete(2)
    length = 100

    def __init__(self, fault=None, space=None):
        self.fault, self.observation_space = fault, space or self.observation_space

    def reset(self, *, seed=None, options=None):
        self.steps = iter(range(1, Walk.length + 1))
        return np.zeros(self.observation_space.shape), {}

    def step(self, action):
        place = next(self.steps)  # raises past the end
        noise = random.random()
        ended = place == Walk.length and self.fault != "raises"
        return [place + noise * (self.fault == "observation")], noise * (self.fault == "reward"), ended, False, {}


class Switch(gymnasium.Env):
    """Pays for the whole number 1."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (1,), np.int64)

    def reset(self, *, seed=None, options=None):
        return [1.0], {}

    def step(self, action):
        return [1.0], action[0], True, False, {}


gymnasium.register("Switch-v0", Switch)
gymnasium.register("TwoCues-v0", TwoCues)
gymnasium.register("Walk-v0", Walk)


@contextlib.contextmanager
def looped(config, iterations):
    with contextlib.closing(build_trainer(config)[0]) as loop:
        loop.start()
        for _ in range(iterations):
            loop.iterate()
        yield loop


def resumed(loop):
    states = copy.deepcopy((loop.agent.state(), loop.memory.state(), loop.state()))
    twin = build_trainer(loop.agent.config)[0]
    twin.agent.restore(states[0])
    twin.memory.restore(states[1])
    return twin, twin.restore(states[2])


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_a_picture_beside_a_number_is_learned_with_a_two_part_action(agent, tmp_path):
    normalized = {"Gym.normalize_observations": True, "Gym.normalize_rewards": True}
    with looped(
        probe_config(agent, "TwoCues-v0", normalized | {"Optimizer.learning_rate": 0.003, "Rollout.epochs": 4}), 240
    ) as loop:
        assert loop.agent.config[Network].torso == "board"
        assert loop.agent.spec.num_actions == 4 and bool(loop.agent.spec.action_parts) == (agent == "ppo")
        loop.agent.policy().save(tmp_path / "policy.keras")
        policy, seen = keras.saving.load_model(tmp_path / "policy.keras"), loop.env.observation
        outputs, own = np.asarray(policy(seen.array)), loop.agent.assess(seen)[0]
        if agent == "dqn":  # a policy's values are in the env's rewards
            np.testing.assert_allclose(outputs.max(axis=1), 1000, rtol=0.1)
            outputs = outputs * own.max() / outputs.max()
        np.testing.assert_allclose(outputs, own, atol=1e-3)
        mean, variance = policy.get_layer(STATISTICS_LAYER).get_weights()
        np.testing.assert_allclose([mean[-1], variance[-1]], [1000.5, 0.25], atol=0.05)
        assert loop.agent.assess(seen)[1].max() < 10  # not in the thousands
        assert play(loop.env, Player.of_agent(loop.agent, 0), 64, [0]).mean_score > 950


def test_running_statistics_resume_exactly():
    normalized = {"Gym.normalize_observations": True, "Gym.normalize_rewards": True, "Gym.kwargs": None}
    with looped(probe_config("ppo", "CartPole-v1", normalized), 10) as loop:
        twin, reason = resumed(loop)
        for _ in range(8):
            loop.iterate(), twin.iterate()
        assert reason is None
        np.testing.assert_equal(twin.agent.state(), loop.agent.state())


@pytest.mark.parametrize(
    ("shape", "first", "axes"),
    [((2, 5, 6), True, (0, 3, 4, 1, 2)), ((5, 6, 2), False, (0, 2, 3, 1, 4))],
)
def test_a_torso_gets_channels_last_with_history_among_them(shape, first, axes):
    spec = Spec(shape, "uint8", 3, False, ("a",), picture=Picture(shape, first, top=10))
    stacks = np.random.default_rng(0).integers(11, size=(1, *spec.observation_shape), dtype=np.uint8)
    picture, numbers = torso_inputs(keras.ops.convert_to_tensor(stacks), spec, None, "float32", False, True)
    np.testing.assert_allclose(picture, stacks.transpose(axes).reshape(1, 5, 6, 6) / 10, 1e-6)
    assert numbers is None


@pytest.mark.parametrize(("shape", "torso", "features"), [((4, 84, 84), "nature", 3136), ((10, 10, 4), "board", 1024)])
def test_the_default_torso_is_convolutional_on_any_picture(shape, torso, features):
    config = resolve(walk_in(spaces.Box(0, 255, shape, np.uint8)))
    assert config[Network].torso == torso
    assert Builder(config[Network], config[Gym].spec()).features()[1].shape == (None, features)


def test_a_torso_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match=r"needs larger pictures .* Use 'board'"):
        resolve([*walk_in(spaces.Box(0, 1, (10, 10, 4))), Binding("Network.torso", "nature")])


def test_the_parts_of_an_action_are_independent():
    logits = np.log(np.float32([[0.25, 0.75, 0.5, 0.3, 0.2]]))[..., None]
    distribution, mask = MultiCategorical((2, 3)), np.array([[1, 1, 0, 1, 1]], bool)
    logs, entropy = distribution.log_probability_and_entropy(logits, mask, np.float32([[0, 1, 0, 0, 1]]))
    np.testing.assert_allclose([logs[0], entropy[0]], [np.log(0.75 * 0.4), 0.5623 + 0.6730], atol=1e-4)
    draws, logs = distribution.sample(logits.repeat(4000, 0), mask.repeat(4000, 0), np.random.default_rng(0))
    np.testing.assert_allclose(draws.mean(axis=0), [0.25, 0.75, 0, 0.6, 0.4], atol=0.03)
    np.testing.assert_allclose(logs, draws @ np.log([0.25, 0.75, 1, 0.6, 0.4]), atol=1e-5)


def walk_in(space):
    return [Binding("Gym.game", "Walk-v0"), Binding("Gym.kwargs", {"space": space})]


def test_a_released_run_keeps_its_reading():
    request = walk_in(spaces.Box(0, 255, (3, 40, 40), np.uint8))
    now = resolve(request)
    new = (
        "Gym.revision",
        "Gym.layout",
        "Gym.scale_bytes",
        "Gym.wrappers",
        "Gym.normalize_",
        "Gym.frame_shape",
        "Gym.grayscale",
        "Filters.",
    )
    old = {name: value for name, value in now.bindings().items() if not name.startswith(new)}
    migrated = [Binding(*item) for item in saved_bindings(old | {"Network.torso": "mlp"}).items()]
    saved = resolve(migrated)
    assert now[Gym].spec().observation_shape == (4, 84, 84)
    assert saved[Gym].spec() == Spec((3, 40, 40), "float32", 1, False, ("0", "1"))
    assert resolve([*old_reading(migrated), *request]).bindings() == saved.bindings()
    for config in (saved, now):  # each reads back as itself
        assert resolve([Binding(*item) for item in config.bindings().items()])[Gym].spec() == config[Gym].spec()


@pytest.mark.parametrize(
    ("settings", "length", "reason"),
    [
        ({"kwargs": {"fault": "observation"}}, 100, "went otherwise"),
        ({"kwargs": {"fault": "reward"}}, 100, "went otherwise"),
        ({"wrappers": ["NormalizeObservation"], "max_episode_steps": 4}, 100, "went otherwise"),
        ({}, 3, "went otherwise"),
        ({"kwargs": {"fault": "raises"}}, 3, "raised StopIteration"),
    ],
)
def test_games_that_cannot_be_restored_start_anew(settings, length, reason, monkeypatch):
    original, restored = (Gym(game="Walk-v0", **settings).build(2) for _ in range(2))
    original.reset(0)
    for _ in range(6):
        original.step([0, 0])
    monkeypatch.setattr(Walk, "length", length)
    mismatch = restored.restore(copy.deepcopy(original.state()))
    assert reason in mismatch.reason and mismatch.cut.all()
    np.testing.assert_array_equal(mismatch.observation.array, original.observation.array)
    assert not restored.scores.any() and [len(log) for log in restored.state()["actions"]] == [0, 0]
    assert not restored.step([0, 0]).game_over.any()


def test_a_checkpoint_without_checksums_is_judged_by_its_observations():
    for fault in (None, "observation"):
        original, restored = (Gym(game="Walk-v0", kwargs={"fault": fault}).build(1) for _ in range(2))
        original.reset(0)
        original.step([0])
        state = original.state() | {"sums": None}  # as the first release's are migrated
        assert bool(restored.restore(state)) == bool(fault)


def test_no_return_runs_on_from_a_lost_game_into_the_next():
    noisy = {"Gym.kwargs": {"fault": "observation"}, "Replay.n_step": 3}
    with looped(probe_config("dqn", "Walk-v0", noisy), 5) as loop:
        assert "8 of 8 games start anew" in loop.restore(copy.deepcopy(loop.state()))
        for _ in range(5):
            loop.iterate()
        batch = loop.memory.sample((500,))
        steps = np.floor(batch.next_observations) - np.floor(batch.observations)
        np.testing.assert_allclose(batch.discounts, 0.75 ** steps[:, 0])
        assert set(steps.ravel()) == {1, 2, 3}


@pytest.mark.parametrize("before", [2, 4])
def test_a_rollout_bootstraps_from_where_a_lost_game_stood(before):
    with looped(probe_config("pqn", "Walk-v0", {"Gym.kwargs": {"fault": "observation"}}), before) as loop:
        assert loop.restore(copy.deepcopy(loop.state()))
        for _ in range(4 - before):
            loop.iterate()
        (block,) = loop.memory.due_batches(0)
        assert block.truncated[:, 0].tolist() == [row == before - 1 for row in range(4)]
        places = block.next_values(block.observations[..., 0], lambda observation: observation.array[:, 0])
        np.testing.assert_array_equal(np.floor(places), np.floor(block.observations[..., 0]) + 1)


def test_ddpg_learns_an_action_that_is_a_whole_number():
    with looped(probe_config("ddpg", "Switch-v0", {"Gym.kwargs": None}), 60) as loop:
        assert play(loop.env, Player.of_agent(loop.agent, 0), 8, [0]).mean_score == 1


@pytest.fixture
def walk(tiny_cartpole):
    return [*tiny_cartpole, "--game=Walk-v0", "--steps=32", "--gin_param=Network.hidden_units=[4]"]


def test_a_run_whose_games_are_lost_says_so_and_records_it(cli, walk):
    noisy = "--gin_param=Gym.kwargs={'fault': 'observation'}"
    cli(*walk, noisy)
    assert "no longer bit-exact: " in cli(*walk, noisy, "--steps=64").err
    record = json.loads(Path("run/run.json").read_text())
    assert (record["status"], record["step"], record["bit_exact"]) == ("finished", 64, False)


def test_a_broken_contract_is_refused_before_any_file_is_written(cli, walk, monkeypatch):
    monkeypatch.setattr(Walk, "step", lambda *_: ([np.nan], 0, False, False, {}))
    (line,) = cli(*walk, status=2).err.splitlines()
    assert "Walk-v0 breaks Gymnasium's interface" in line and "NaN" in line and not os.listdir()


def test_an_error_in_the_env_shows_its_traceback_and_spares_the_run_folder(cli, walk, monkeypatch):
    step = Walk.step

    def load_level(self, action):
        if Path("run/checkpoints").exists():
            Path("level.txt").read_text()
        return step(self, action)

    monkeypatch.setattr(Walk, "step", load_level)
    err = cli(*walk, status=1).err
    assert "in load_level" in err and "Walk-v0 raised FileNotFoundError" in err and "writing to" not in err


@pytest.mark.parametrize(("name", "shape"), [("minatar", (10, 10, 4)), ("minigrid", (7, 7, 3))])
def test_the_examples_read_public_envs_as_pictures(name, shape, root):
    config = resolve(read_gin_files([root / f"examples/grids/{name}.gin"]).bindings)
    config[Gym].check()
    assert (config[Gym].spec().picture.sides, config[Network].torso) == (shape, "board")
