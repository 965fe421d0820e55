"""Width, pooling, initializers, spectral norm, the cut at the encoder, and dormant units."""

import keras
import numpy as np
import pytest

from agents.networks.builder import Builder, Network, q_network
from agents.networks.nesting import copy_weights
from agents.networks.spectral import normalized
from envs.protocol import Observation, Spec
from envs.settings import InputError

SPEC = Spec((44, 44), "uint8", 2, True, ("a", "b", "c"))
STACKS = np.random.default_rng(0).integers(256, size=(2, 2, 44, 44)).astype(np.uint8)


def built(export=False, **settings):
    builder = Builder(Network(**{"torso": "small", "hidden_units": (8,)} | settings), SPEC, export=export)
    return builder, q_network(builder, 1)


def test_the_encoder_and_the_heads_make_up_the_network():
    builder, network = built(dueling=True, separate_value=True, unit_features=True, padding="same", width=0.5)
    features = np.asarray(builder.encoder(network)(STACKS))
    assert builder.feature_map_shape(network) == (3, 3, 16)
    np.testing.assert_allclose([features.min(axis=1), features.max(axis=1)], [[0, 0], [1, 1]], atol=1e-3)
    np.testing.assert_allclose(builder.heads(network)(features), network(STACKS), atol=1e-6)


@pytest.mark.parametrize(
    ("pooling", "reduce", "side"), [("max", np.max, 6), ("average", np.mean, 6), ("max", np.max, 1)]
)
def test_pooling_uses_overlapping_bins(pooling, reduce, side):
    maps = np.random.default_rng(0).normal(size=(1, 11, 11, 2)).astype(np.float32)
    bins = [slice(11 * i // side, -(-11 * (i + 1) // side)) for i in range(side)]
    expected = [reduce(maps[0, rows, columns], axis=(0, 1)) for rows in bins for columns in bins]
    found = Builder(Network(pooling=pooling, pooled_side=side), SPEC).flatten(maps)
    np.testing.assert_allclose(found[0], np.ravel(expected), atol=1e-6)


def test_pooling_to_more_than_there_is_is_refused():
    with pytest.raises(InputError, match="pooled_side = 2 is more than the 1x1"):
        built(pooling="max", pooled_side=2)


def test_orthogonal_weights_have_the_gains_of_ppo(make_agent):
    network = make_agent("ppo", {"Network.initializer": "orthogonal"}).network
    for name, gain in (("hidden1", 2**0.5), ("head_policy", 0.01), ("head_state_value", 1)):
        np.testing.assert_allclose(np.linalg.svd(network.get_layer(name).get_weights()[0])[1], gain, rtol=1e-4)


def test_another_initializer_reaches_convolutions():
    kernel = built(initializer="he_normal")[1].get_layer("conv3").get_weights()[0]
    assert kernel.std() == pytest.approx((2 / (4 * 4 * 32)) ** 0.5, rel=0.05)


def test_spectral_norm_divides_by_the_largest_singular_value():
    kernel = np.random.default_rng(0).normal(size=(3, 3, 16, 16)).astype(np.float32)
    np.testing.assert_allclose(normalized(kernel), kernel / np.linalg.norm(kernel.reshape(-1, 16), 2), rtol=0.01)


def test_a_wide_impala_ignores_the_scale_of_normed_kernels_and_exports_as_stock_layers():
    settings = {"torso": "impala", "width": 0.25, "spectral_norm": True}
    (_, network), (_, twin) = built(**settings), built(export=True, **settings)
    before, kernel = network(STACKS), network.get_layer("stage2a1").kernel
    kernel.assign(9 * kernel)
    copy_weights(network, twin)
    assert kernel.shape == (3, 3, 8, 8) and type(twin.get_layer("stage2a1")) is keras.layers.Conv2D
    np.testing.assert_allclose([network(STACKS), twin(STACKS)], [before, before], atol=1e-5)


def test_dormant_units_are_those_far_below_their_layers_mean(make_agent):
    agent, states = make_agent("dqn", {"Network.hidden_units": (4,)}), Observation(np.ones((2, 3), np.float32))
    for biases, share in (([1, 1, 0.1, 0.1], 0), ([1, 1, 0.01, -1], 0.5), ([-1, -1, -1, -1], 1)):
        agent.network.get_layer("hidden1").set_weights([np.zeros((3, 4)), np.array(biases)])
        assert agent.dormancy_meter.metrics(states)["dormant_share"] == share
    assert make_agent("dqn", {"Network.hidden_units": ()}).dormancy_meter.metrics(states) == {}


def test_frame_differences_are_folded_into_the_first_kernel():
    layer = built(frame_differences=True)[1].get_layer("conv1")
    older, newer = np.random.default_rng(0).random((2, 3, 44, 44), np.float32)
    planes = np.stack([8 * (newer - older), 2 * newer], axis=-1)
    expected = keras.ops.conv(planes, layer.kernel, strides=4)
    np.testing.assert_allclose(layer(np.stack([older, newer], axis=-1)), expected, atol=1e-4)
