import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from envs.gym import Gym
from envs.protocol import random_actions
from envs.settings import InputError

TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi-"))  # its version follows Gymnasium's


class Orange(gymnasium.Env):
    def __init__(self, action_space=None):
        self.observation_space = spaces.Box(0, 255, (40, 60, 3), np.uint8)
        self.action_space = action_space or spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        return np.full((40, 60, 3), (200, 100, 0), np.uint8), {}

    def step(self, action):
        return self.reset()[0], action, False, False, {}


gymnasium.register("Orange-v0", Orange)


@pytest.mark.parametrize("game", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", TAXI, "Blackjack-v1"])
def test_restores_in_mid_game(game):
    original, restored = (Gym(game=game, max_episode_steps=17).build(3) for _ in range(2))
    original.reset(0)
    random = np.random.default_rng(0)
    for _ in range(40):
        original.step(random_actions(original.spec, original.observation, random))
    assert restored.restore(copy.deepcopy(original.state())) is None
    for _ in range(40):
        actions = random_actions(original.spec, original.observation, random)
        assert restored.step(actions).episodes == original.step(actions).episodes
        np.testing.assert_equal(tuple(restored.observation), tuple(original.observation))


def test_pictures_are_grey_resized_and_stacked():
    env = Gym(game="Orange-v0", frame_shape=(20, 30), frame_skip=2).build(2)
    env.reset(0)
    step = env.step([0, 2])
    assert step.successor.array.shape == (2, 4, 20, 30)
    assert set(step.successor.array[:, -1].ravel()) <= {118, 119}  # 0.299 * 200 + 0.587 * 100 = 118.5
    assert step.rewards.tolist() == [-2, 2]  # actions start at -1, and repeat twice


def test_pictures_can_keep_their_colours():
    env = Gym(game="Orange-v0", frame_shape=(20, 30), grayscale=False, history=1).build(1)
    env.reset(0)
    np.testing.assert_array_equal(env.observation.array, np.full((1, 1, 20, 30, 3), (200, 100, 0)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"game": "Orange-v0", "kwargs": {"action_space": spaces.Box(0, np.inf)}}, "action space Box"),
        ({"game": "Orange-v0", "kwargs": {"action_space": spaces.Text(3)}}, "action space Text"),
        ({"game": "Cartpole"}, "Did you mean CartPole-v"),
        ({"game": "CartPole-v1", "kwargs": {"gravty": 1}}, "gravty"),
        ({"game": "SuperMarioBros-v0"}, "gym_super_mario_bros"),
    ],
)
def test_refusals_name_the_cause(settings, message):
    with pytest.raises(InputError, match=message):
        Gym(**settings).spec()
