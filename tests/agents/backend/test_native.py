"""The native kernels against TensorFlow's own ops, on each instruction set that this machine has."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

if keras.backend.backend() != "tensorflow":
    pytest.skip("the native kernel is TensorFlow's", allow_module_level=True)

import tensorflow as tf
from keras import layers

from agents import backend
from agents.backend.native import library, ops
from agents.backend.native.fusion import NativePath
from agents.experience import Loss
from agents.networks.augmentation import Augmentation, augmented
from agents.networks.builder import Builder, Network, q_network
from agents.networks.noisy import noise_on
from agents.networks.scaling import Scaling, measure_scaling
from agents.parts.updates import Optimizer, Update
from envs.protocol import Spec
from runners.training import checks

if "QCADE_SANITIZED_KERNELS" in os.environ:
    library.folder = Path(os.environ["QCADE_SANITIZED_KERNELS"])


@pytest.fixture(params=library.supported_instructions())
def kernels(request):
    return library.Kernels(request.param)


def outputs_and_gradients(function, arrays):
    """Of a sum of the outputs, each with a weight of its own."""
    with tf.GradientTape() as tape:
        tensors = [tf.convert_to_tensor(array) for array in arrays]
        floats = [tensor for tensor in tensors if tensor.dtype == tf.float32]
        tape.watch(floats)
        outputs = function(*tensors)
        total = tf.reduce_sum(outputs * tf.reshape(tf.cos(tf.range(tf.size(outputs), dtype=float)), tf.shape(outputs)))
    return [outputs, *tape.gradient(total, floats)]


def assert_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert np.abs(other).max() > 0
        np.testing.assert_allclose(one, other, atol=2e-4 * np.abs(other).max())


def assert_same(native, stock, arrays):
    compiled = tf.function(lambda *arrays: outputs_and_gradients(native, arrays), autograph=False)
    assert_close(compiled(*arrays), outputs_and_gradients(stock, arrays))


@pytest.mark.parametrize("shape", [(1, 1, 1), (32, 700, 512), (101, 67, 307), (7, 1030, 18), (3, 5, 47)])
def test_matmul(kernels, shape):
    random = np.random.default_rng(shape)
    arrays = [random.standard_normal(size, np.float32) for size in (shape[:2], shape[1:])]
    assert_same(lambda a, b: ops.matmul(kernels, a, b), tf.matmul, arrays)


@pytest.mark.parametrize("seed", range(12))
def test_convolutions_of_random_shapes(kernels, seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(ops, "threads", lambda: 1 + seed % 3)
    batch, raw, channels = (1, 3, 8, 13, 21)[seed % 5], seed % 2, int(random.choice([1, 3, 4]))
    sides = (110, 84) if seed in (1, 2) else tuple(random.integers(23, 45, 2).tolist())
    arrays, steps, mean = [], [], random.integers(256, size=sides, dtype=np.uint8)
    if raw:  # from almost all background, whose patches are skipped, to none
        moving = random.random((batch, channels, *sides)) < (0.002, 0.02, 1)[seed % 3]
        arrays.append(np.where(moving, random.integers(256, size=moving.shape, dtype=np.uint8), mean))
    else:
        arrays.append(random.standard_normal((batch, *sides, channels), np.float32))
    for depth in range(1 + seed % 3):
        size, filters = random.integers(1, (9, 4, 3)[depth], 2), int(random.choice([5, 16, 23, 32, 48, 64, 70]))
        arrays += [random.standard_normal(shape, np.float32) / 4 for shape in ((*size, channels, filters), filters)]
        steps.append((tuple(random.integers(1, (5, 3, 3)[depth], 2).tolist()), bool(random.random() < 0.8)))
        channels = filters

    padding = "same" if seed in (1, 4, 5, 9) else "valid"

    def native(x, *weights):
        stack = [ops.Convolution(*weights[2 * i : 2 * i + 2], *step) for i, step in enumerate(steps)]
        decoding = ops.Decoding(mean, 0.02) if raw else None
        return ops.convolutions(kernels, x, stack, decoding, keep_activations=seed % 4 < 3, padding=padding)

    def stock(x, *weights):
        # In float64, which oneDNN leaves alone: with AVX2, its gradient corrupts the heap on one of these shapes.
        x, *weights = (tf.cast(array, tf.float64) for array in (x, *weights))
        x = tf.transpose((x - mean) * 0.02, (0, 2, 3, 1)) if raw else x
        for i, (strides, relu) in enumerate(steps):
            x = tf.nn.conv2d(x, weights[2 * i], strides, "VALID" if i else padding.upper()) + weights[2 * i + 1]
            x = tf.nn.relu(x) if relu else x
        return tf.cast(x, float)

    assert_same(native, stock, arrays)


@pytest.mark.skipif(not library.can_write_variables(), reason="this TensorFlow leaves Adam to its own op")
@pytest.mark.parametrize("options", [{}, {"max_gradient_norm": 3, "weight_decay": 0.1, "adam_betas": (0.5, 0.9)}])
def test_adam_steps_as_stock_adam_does_and_spares_a_copy(kernels, options):
    random, endings = np.random.default_rng(0), []
    start, batches = random.standard_normal((301, 233), np.float32), random.standard_normal((3, 2, 301), np.float32)
    for path in (NativePath(kernels), None):
        trained = kernel, bias = keras.Variable(start, name="kernel"), keras.Variable(start[0], name="bias")
        target = keras.Variable(0 * start)
        target.assign(kernel.value)  # TensorFlow shares their memory until one is written

        def loss(batch, kernel=kernel, bias=bias):
            return Loss(keras.ops.mean(keras.ops.square(batch @ kernel + bias), axis=1))

        lesson = Update(loss, trained, [], Optimizer(**options), path=path)(batches, 0.01)
        endings.append([kernel.numpy() - start, bias.numpy() - start[0], lesson.metrics["gradient_norm"]])
        np.testing.assert_array_equal(target.numpy(), start)
    assert_close(*endings)


@pytest.mark.parametrize(
    ("shape", "options", "covered"),
    [
        ((84, 84), {"torso": "small", "center_inputs": True, "normalization": "layer_dense", "noisy": True}, 4),
        ((110, 84), {"torso": "nature"}, 4),
        ((45, 39), {"torso": "nature", "padding": "same"}, 4),
        ((41, 40, 3), {"torso": "data_efficient", "max_pool": True, "activation": "elu"}, 2),
        ((41, 40, 3), {"torso": "small", "center_inputs": True}, 3),
        ((37, 40, 3), {"torso": "small", "padding": "same"}, 4),
        ((60, 64), {"torso": "deep", "frame_differences": True, "pooled_filters": 8}, 7),
        ((60, 64, 3), {"torso": "deep", "frame_differences": True}, 6),
        ((13, 18), {"torso": "impala"}, 16),
        ((13, 18), {"torso": "impala", "spectral_norm": True}, 16),
    ],
)
def test_a_fused_network_gives_the_outputs_and_gradients_of_its_stock_layers(shape, options, covered):
    spec = Spec(shape, "uint8", 4, True, tuple("abc"))
    stacks = np.random.default_rng(0).integers(256, size=(5, *spec.observation_shape), dtype=np.uint8)
    keras.utils.set_random_seed(0)
    scaling = measure_scaling(spec, stacks[:, 0]) if options.get("center_inputs") else None
    model = q_network(Builder(Network(**options), spec, scaling), 2)
    path, seeds = backend.current().best_path(model), [(v, v.numpy()) for v in model.non_trainable_variables]

    def run():
        with tf.GradientTape() as tape, noise_on(model):
            outputs = model(stacks, training=True)
            total = tf.reduce_sum(tf.sin(outputs))
        return [outputs, *tape.gradient(total, [variable.value for variable in model.trainable_variables])]

    compiled = tf.function(path.wrap(run, lambda: [model]), autograph=False).get_concrete_function()
    found = compiled()
    for variable, value in seeds:
        variable.assign(value)
    assert_close(found, run())
    assert len(path.fusion(model).covered) == covered
    types = {op.type for op in compiled.graph.get_operations()}
    assert "QcadeKernel" in types and "Conv2D" not in types


@pytest.mark.parametrize(
    ("sides", "reach", "padding"),
    [
        ((84, 84), 4, "valid"),
        ((23, 37), 64, "same"),
        ((30, 21), 0, "valid"),
        ((30, 21, 3), 4, "valid"),
        ((12, 9, 3), 20, "valid"),
    ],
)
def test_the_kernel_augments_raw_bytes_as_the_stock_layer_does_floats(kernels, sides, reach, padding):
    random, spec = np.random.default_rng(reach), Spec(sides, "uint8", 3, True, tuple("abc"))
    background, moving = random.integers(256, size=sides, dtype=np.uint8), random.random((13, 3, *sides)) < 0.02
    stacks = np.where(moving, random.integers(256, size=moving.shape, dtype=np.uint8), background)
    scaling, augmentation = (
        Scaling(np.float32(background), np.float32(900)),
        Augmentation(enabled=True, shift_pixels=reach, intensity=0.3),
    )
    keras.utils.set_random_seed(0)
    network = Network(torso="board", padding=padding)
    model = keras.Model(*Builder(network, spec, scaling, augmentation=augmentation).features())
    seeds = [(variable, variable.numpy()) for variable in model.non_trainable_variables]

    def run():
        with tf.GradientTape() as tape, augmented(model):
            outputs = model(stacks, training=True)
            total = tf.reduce_sum(tf.sin(outputs))
        return [outputs, *tape.gradient(total, [variable.value for variable in model.trainable_variables])]

    compiled = tf.function(NativePath(kernels).wrap(run, lambda: [model]), autograph=False).get_concrete_function()
    found = compiled()
    for variable, value in seeds:
        variable.assign(value)
    assert_close(found, run())
    assert np.abs(found[0] - model(stacks)).max() > 0.01
    assert "GatherV2" not in {op.type for op in compiled.graph.get_operations()}


def test_bytes_reach_the_kernel_raw_and_acting_takes_any_batch():
    spec = Spec((84, 84), "uint8", 4, True, tuple("abc"))
    stacks = np.random.default_rng(0).integers(256, size=(9, 4, 84, 84), dtype=np.uint8)
    model = q_network(Builder(Network(torso="small"), spec, measure_scaling(spec, stacks[:, 0])), 1)
    function = backend.current().best_path(model).wrap(model, lambda: [model])
    compiled = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec((None, 4, 84, 84), "uint8"))
    assert "Transpose" not in {op.type for op in compiled.graph.get_operations()}
    assert_close([compiled(stacks[:1]), compiled(stacks)], [model(stacks[:1]), model(stacks)])


@pytest.mark.parametrize("name", ["ddpg", "spr"])
def test_agents_that_call_parts_of_networks_learn_alike_on_both_paths(name):
    bindings = {"Augmentation.enabled": True, "Experiment.steps": 128, "SPR.window_steps": 2, "Optimizer.epsilon": 1e-3}
    native, stock = (
        checks.trained(checks.probe_config(name, "qcade/Delay-v0", bindings | {"Network.kernels": kernels})).agent
        for kernels in ("auto", "stock")
    )
    assert native.path.name.startswith("native") and int(native.update.optimizer.iterations) > 1
    for ours, theirs in zip(
        native.model_registry.trainable_variables(), stock.model_registry.trainable_variables(), strict=True
    ):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=2e-4, err_msg=ours.path)


def test_layers_that_are_not_covered_stay_stock(make_agent, monkeypatch, tmp_path):
    inputs = keras.Input((9, 9, 2))
    assert (
        backend.current().best_path(keras.Model(inputs, layers.Conv2D(4, 3, dilation_rate=2)(inputs))).name == "stock"
    )
    wide = {"Network.hidden_units": (200, 200)}
    assert make_agent("dqn", wide).path.name.startswith("native")
    assert make_agent("dqn", wide | {"Network.kernels": "stock"}).path.name == "stock"
    monkeypatch.setattr(library, "folder", tmp_path)
    path = make_agent("dqn", wide).path
    assert path.name == "stock" and "was not built" in path.note


def test_a_low_rank_adapted_convolution_is_fused_with_its_adaptation(kernels):
    pictures, inputs = np.random.default_rng(0).random((3, 9, 9, 2), np.float32), keras.Input((9, 9, 2))
    convolution = layers.Conv2D(4, 3, lora_rank=2)
    model, path = keras.Model(inputs, convolution(inputs)), NativePath(kernels)
    convolution.lora_kernel_b.assign(np.ones((2, 4)))
    assert path.fusion(model).covered
    assert_close([tf.function(path.wrap(model, lambda: [model]), autograph=False)(pictures)], [model(pictures)])


def test_a_stock_convolution_never_gets_a_lone_sample_and_the_caller_cannot_tell():
    pictures, convolution = np.random.default_rng(0).random((3, 9, 9, 2), np.float32), layers.Conv2D(4, 3)
    expected, compile_forward = convolution(pictures), backend.current().compile_forward

    def with_batch_size(function):
        return compile_forward(lambda x: (function(x), tf.fill(tf.shape(x)[:1], tf.shape(x)[0])), [])

    for count, sizes in ((1, [2]), (3, [3, 3, 3])):
        outputs, seen = with_batch_size(convolution)(pictures[:count])
        assert_close([outputs], [expected[:count]])
        assert outputs.shape == expected[:count].shape and seen.tolist() == sizes
    assert with_batch_size(tf.square)(pictures[:1])[1].tolist() == [1]
    total = compile_forward(lambda x: tf.reduce_sum(convolution(x)), [])(pictures[:1])
    assert total == pytest.approx(np.sum(expected[:1]), rel=1e-4)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc's AddressSanitizer")
def test_no_kernel_reads_or_writes_out_of_bounds(tmp_path, root):
    def gcc(*arguments):
        return subprocess.run(["gcc", *arguments], cwd=library.folder, check=True, stdout=subprocess.PIPE, text=True)

    best = library.supported_instructions()[0]
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-fsanitize=address", "-shared", "-fPIC", "-pthread"]
    gcc(*flags, "bridge.c", "-lm", f"-o{tmp_path}/_bridge.asan.so")
    gcc(*flags, "-march=native", "convolutions.c", "dense.c", "adam.c", "-lm", f"-o{tmp_path}/_{best}.asan.so")
    runtimes = (gcc(f"-print-file-name={name}").stdout.strip() for name in ("libasan.so", "libstdc++.so"))
    environment = os.environ | {
        "QCADE_SANITIZED_KERNELS": str(tmp_path),
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:malloc_context_size=0",
        "TF_ENABLE_ONEDNN_OPTS": "0",  # its allocator would hide where a tensor ends
    }
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", __file__, "-k", best]
    result = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout[-2000:] + result.stderr[:4000]
