import dataclasses

import numpy as np
import pytest

from agents.memory.replay import Batch
from agents.networks.builder import Builder, Network, q_network
from agents.networks.nesting import copy_weights, weighted_layers
from agents.networks.noisy import NoisyDense, noise_on
from agents.networks.scaling import measure_scaling
from agents.networks.transfer import scaling_of
from envs.protocol import Observation, Spec
from envs.settings import InputError

RANDOM = np.random.default_rng(0)


def pictures(frame_shape=(84, 84), count=3):
    spec = Spec(frame_shape, "uint8", 4, True, tuple("abcdef"))
    return spec, RANDOM.integers(256, size=(count, *spec.observation_shape), dtype=np.uint8)


def test_the_nature_network_has_the_papers_size():
    assert q_network(Builder(Network(), pictures()[0]), 1).count_params() == 1_687_206


@pytest.mark.parametrize(
    ("frame_shape", "options"),
    [
        ((84, 84), {"torso": "nature", "shared_bias": True}),
        ((110, 84), {"torso": "nature", "center_inputs": True, "dropout": 0.5}),
        ((84, 84), {"torso": "small", "center_inputs": True, "dueling": True, "noisy": True}),
        ((84, 84), {"torso": "small", "max_pool": True, "normalization": "batch"}),
        ((40, 40, 3), {"torso": "data_efficient", "center_inputs": True}),
        ((20, 20), {"torso": "impala", "normalization": "layer"}),
        ((84, 84), {"torso": "small", "precision": "mixed_bfloat16"}),
    ],
)
def test_the_exported_twin_computes_what_the_training_network_does(frame_shape, options):
    spec, stacks = pictures(frame_shape)
    scaling = measure_scaling(spec, stacks[:, 0]) if options.get("center_inputs") else None
    builder = Builder(Network(**options), spec, scaling)
    trained, twin = q_network(builder, 2), q_network(dataclasses.replace(builder, export=True), 2)
    for source, destination in zip(weighted_layers(trained), weighted_layers(twin), strict=True):
        source.set_weights(
            [array + 0.01 for array in source.get_weights()] if "conv1" in source.name else source.get_weights()
        )
        copy_weights(source, destination)
    assert not any(isinstance(layer, NoisyDense) for layer in twin.layers)
    assert trained(stacks).shape == (3, 6, 2)
    np.testing.assert_allclose(trained(stacks), twin(stacks), atol=0.03 if "precision" in options else 1e-4)
    np.testing.assert_equal(scaling_of(twin, spec), scaling)


@pytest.mark.parametrize("torso", ["nature", "small"])
def test_every_corner_of_the_frame_is_in_sight(torso):
    spec, _ = pictures()
    stacks = np.zeros((4, *spec.observation_shape), np.uint8)
    stacks[range(4), :, [0, 0, -1, -1], [0, -1, 0, -1]] = 255
    outputs = np.asarray(q_network(Builder(Network(torso=torso), spec), 1)(stacks))
    assert outputs.any(axis=(1, 2)).all()  # biases start at 0, so an unseen pixel gives exactly 0


def test_the_output_gain_scales_the_first_q_values(make_agent):
    observations = RANDOM.normal(size=(8, 3)).astype(np.float32)
    full, tenth = (
        make_agent("dqn", {"Network.output_gain": gain}).assess(Observation(observations))[0] for gain in (1, 0.1)
    )
    np.testing.assert_allclose(tenth, full / 10, atol=1e-6)
    assert np.abs(full).mean() > 0.01


def test_frames_too_small_for_the_torso_are_refused():
    with pytest.raises(InputError, match="larger frame_shape"):
        q_network(Builder(Network(), pictures((20, 20))[0]), 1)


def test_centring_removes_the_background():
    spec, frames = Spec((1, 2), "uint8", 1, True, ()), np.uint8([[[100, 0]], [[100, 8]]])
    mean, variance = measure_scaling(spec, frames)
    assert (mean.tolist(), variance) == ([[100, 4]], 8)


def test_dueling_adds_the_value_to_centred_advantages(linear_agent):
    weights = {"head_advantages": [np.zeros((3, 2)), [1, 3]], "head_value": [np.zeros((3, 1)), [10]]}
    agent = linear_agent("dqn", weights, {"Network.dueling": True})
    assert agent.assess(Observation(np.zeros((1, 3), np.float32)))[0].tolist() == [[9, 11]]


def test_dropout_and_batch_norm_are_off_when_acting_and_in_targets(make_agent):
    agent = make_agent("ddqn", {"Network.dropout": 0.5, "Network.normalization": "batch"})
    observations, zeros = RANDOM.normal(size=(8, 3)).astype(np.float32), np.zeros(8, np.float32)
    q_values = agent.acting_step(observations, None)[0]
    np.testing.assert_allclose(agent.acting_step(observations[:1], None)[0], q_values[:1], atol=1e-6)
    # Observations of 0 have outputs of 0 either way, so the errors are the targets themselves.
    batch = Batch(0 * observations, zeros.astype(np.int32), zeros, zeros + 1, observations)
    np.testing.assert_allclose(agent.loss(batch).errors, q_values.max(axis=1), atol=1e-6)
    batch = batch._replace(observations=observations)
    assert not np.allclose(agent.loss(batch).errors, agent.loss(batch).errors)


def test_noisy_layers_explore_but_evaluation_is_quiet(make_agent):
    agent, same = make_agent("rainbow", {"Exploration.epsilon": 0}), Observation(np.ones((64, 3), np.float32))
    assert set(agent.act(same, 0).actions) == {0, 1}
    before = agent.state()["variables"]
    assert np.ptp(agent.assess(same)[0], axis=0).max() < 1e-6
    np.testing.assert_equal(agent.state()["variables"], before)


def test_noise_has_the_papers_standard_deviation(make_agent):
    network = make_agent("dqn", {"Network.noisy": True, "Network.hidden_units": ()}).network
    with noise_on(network):
        outputs = np.asarray(network(np.ones((40_000, 3), np.float32)))
    sigma, square = 0.5 / 3**0.5, (2 / np.pi) ** 0.5  # the mean square of the root of a normal draw
    np.testing.assert_allclose(outputs.var(axis=0), sigma**2 * (3 * square + 1) * square, rtol=0.05)
