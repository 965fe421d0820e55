import itertools

import keras
import numpy as np
import pytest

from agents.memory.replay import Batch
from agents.networks.augmentation import Augment, Augmentation, augmented
from agents.networks.builder import Builder, Network
from agents.networks.scaling import Scaling
from envs.protocol import Observation, Spec
from envs.settings import InputError
from runners.config.gin_files import Binding
from runners.config.resolve import resolve

RANDOM = np.random.default_rng(0)


def varied(pictures, **settings):
    layer = Augment(Augmentation(enabled=True, **settings))
    with augmented(layer):
        return np.asarray(layer(pictures))


def test_each_stack_is_a_crop_of_its_padded_self():
    pictures = RANDOM.random((400, 6, 7, 2), np.float32)
    padded, found = (
        np.pad(pictures, [(0, 0), (2, 2), (2, 2), (0, 0)], "edge"),
        varied(pictures, shift_pixels=2, intensity=0),
    )
    corners = itertools.product(range(5), repeat=2)
    matches = np.array([(padded[:, y : y + 6, x : x + 7] == found).all(axis=(1, 2, 3)) for y, x in corners])
    assert (matches.sum(axis=0) == 1).all() and matches.any(axis=1).all()


def test_intensity_is_one_clipped_factor_for_each_stack():
    factors = varied(np.ones((2000, 2, 2, 2), np.float32), shift_pixels=0).reshape(2000, -1)
    assert not np.ptp(factors, axis=1).any()
    assert [factors.min(), factors.max(), factors.std()] == pytest.approx([0.9, 1.1, 0.048], abs=0.004)


def test_a_centred_background_stays_out_of_sight():
    background = RANDOM.integers(256, size=(12, 12)).astype(np.uint8)
    scaling = Scaling(background.astype(np.float32), np.ones((), np.float32))
    spec = Spec((12, 12), "uint8", 2, True, ("a", "b"))
    model = keras.Model(
        *Builder(Network(torso="mlp"), spec, scaling, augmentation=Augmentation(enabled=True)).features()
    )
    stacks = np.tile(background, (32, 2, 1, 1))
    stacks[:, 1, 6, 6] ^= 128  # a ball
    with augmented(model):
        seen = np.asarray(model(stacks)) != 0
    assert (seen.sum(axis=1) == 1).all() and len(set(seen.argmax(axis=1))) > 10


@pytest.mark.parametrize("name", ["dqn", "ddpg"])
def test_updates_see_it_on_both_sides_and_acting_never_does(make_agent, name):
    agent = make_agent(name, {"Augmentation.enabled": True})
    stacks = np.tile(RANDOM.integers(256, size=(4, 24, 24)).astype(np.uint8), (1, 4, 1, 1, 1))
    actions, ones = (
        np.ones((1, 4, 1), np.float32) if name == "ddpg" else np.ones((1, 4), np.int32),
        np.ones((1, 4), np.float32),
    )

    def variation(here, there):
        return np.ptp(agent.update(Batch(here, actions, ones, ones, there), 0).errors)

    assert variation(0 * stacks, 0 * stacks) < 1e-6 < min(variation(stacks, 0 * stacks), variation(0 * stacks, stacks))
    assert np.ptp(agent.assess(Observation(stacks[0]))[0], axis=0).max() < 1e-6
    assert not any(isinstance(layer, Augment) for layer in agent.policy().layers)


def test_on_vectors_a_recipe_drops_it_and_a_request_is_refused():
    bindings = [Binding("Experiment.agent", "drq"), Binding("Gym.game", "qcade/Delay-v0")]
    assert resolve(bindings)[Augmentation].enabled is False
    with pytest.raises(InputError, match=r"Augmentation\.enabled needs pictures"):
        resolve([*bindings, Binding("Augmentation.enabled", True)])


def test_shifts_fade_by_their_share():
    layer = Augment(Augmentation(enabled=True, shift_pixels=4, shift_share=[(0, 1.0), (100, 0.0)]))
    for share, reach in ((1.0, 4), (0.5, 2), (0.0, 0)):
        with augmented(layer, shift_share=share):
            assert set(np.ravel(layer.draw(500)[0])) == set(range(-reach, reach + 1))
    with pytest.raises(InputError, match="shift_share has no effect"), augmented(layer):
        layer.draw(1)
