"""The device's store, here on the CPU's device. tests/agents/test_backends.py runs this file on JAX too."""

import contextlib

import keras
import numpy as np
import pytest

from agents import backend
from agents.backend.stock import LayerPath
from agents.memory.device import Stacks
from runners.config.gin_files import read_gin_files
from runners.config.resolve import resolve
from runners.storage.checkpoints import Checkpoints
from runners.training import memory_estimates
from runners.training.checks import probe_config, trained
from runners.training.launch import LaunchOptions, launch_request
from runners.training.memory_estimates import experience_bytes, torso_pass_bytes
from runners.training.request import Request

PONG = {
    "Atari.game": "pong",
    "Atari.num_envs": 2,
    "Atari.frame_shape": (36, 36),
    "Atari.max_episode_frames": 52,
    "Experiment.steps": 120,
    "Experiment.schedule_steps": 120,
    "Experiment.eval_episodes": 1,
    "Network.torso": "small",
    "Network.width": 0.25,
    "Network.hidden_units": (8,),
    "Replay.capacity": 40,
    "Replay.warmup_steps": 20,
    "Replay.batch_size": 4,
    "Replay.prioritized": True,
    "SPR.window_steps": 2,
}


def config_for(agent, store, **changes):
    stores = {"Replay.store": store, "Rollout.store": store}
    return probe_config(
        agent, "", PONG | stores | {name.replace("_", ".", 1): value for name, value in changes.items()}
    )


@pytest.fixture(autouse=True)
def short_survey(monkeypatch):
    monkeypatch.setattr("runners.training.build._RANDOM_PLAY_STEPS", 8)


@pytest.mark.parametrize("agent", ["spr", "pqn"])
def test_both_stores_give_the_same_weights_across_stops(agent, tmp_path):
    """The ring wraps, episodes are truncated, and the stops fall in mid-episode and mid-rollout."""
    for store, steps in (("device", 46), ("host", 58), ("device", 120)):
        request = Request(config_for(agent, store, Experiment_steps=steps), agent, tmp_path)
        launch_request(request, LaunchOptions(quiet=True))
    moved = Checkpoints(tmp_path / "checkpoints", 2).newest(print)["agent"]
    with contextlib.closing(trained(config_for(agent, "host"))) as loop:
        np.testing.assert_equal(moved["variables"], loop.agent.state()["variables"])


def test_stacks_on_the_device_read_as_the_arrays_that_they_stand_for():
    with contextlib.closing(trained(config_for("dqn", "device", Experiment_steps=20))) as loop:
        seen, stacks = loop.env.observation.array, loop.device.show(loop.env.observation).array
    assert isinstance(stacks[::-1].reshape(1, 2, *seen.shape[1:]), Stacks) and stacks.shape == seen.shape
    for use in (
        lambda x: x[::-1],
        lambda x: x[:, -1],
        lambda x: x / 255,
        lambda x: x.mean(1),
        lambda x: x.reshape(2, -1),
    ):
        np.testing.assert_array_equal(use(stacks), use(seen))


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="only JAX logs its transfers")
def test_each_frame_is_sent_once_and_the_device_learns_while_the_emulator_runs(capfd, monkeypatch):
    import jax

    config = config_for("dqn", "device", Replay_steps_per_update=2, Atari_max_episode_frames=10_000)
    with contextlib.closing(trained(config)) as loop:
        events, frames, buffer = [], [], loop.memory.sample((1,)).observations.buffer
        address = buffer.frames.unsafe_buffer_pointer()

        def note(event, arguments):
            events.append(event)
            from_host = [x for x in jax.tree.leaves(arguments) if isinstance(x, np.ndarray)]
            frames.extend(x.shape for x in from_host if x.dtype == np.uint8)

        def watch(owner, name, event):
            honest = getattr(owner, name)
            monkeypatch.setattr(owner, name, lambda *arguments: (note(event, arguments), honest(*arguments))[1])

        watch(backend.current(), "_written", "write")
        watch(jax, "device_get", "wait for actions")
        watch(loop.agent, "learn", "launch")
        watch(loop.env, "receive", "emulator")
        watch(loop.memory, "_priorities", "wait for errors")
        capfd.readouterr()
        with jax.transfer_guard_host_to_device("log"):
            loop.iterate()
    assert frames == [(2, 36, 36)] and 0 < capfd.readouterr().err.count("host-to-device transfer") <= 13
    assert events.count("wait for actions") == events.count("wait for errors") == 1
    assert events.index("launch") < events.index("emulator") < events.index("wait for errors")
    assert buffer.frames.unsafe_buffer_pointer() == address


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="JAX always compiles with XLA")
def test_a_gpus_update_compiles_with_xla_and_learns_the_same(monkeypatch):
    weights = []
    for name in ("stock", backend.current().XLA):
        monkeypatch.setattr(backend.current(), "best_path", lambda model, name=name: LayerPath(name))
        config = config_for("ddqn", "device", Experiment_steps=26, Replay_steps_per_update=1, Optimizer_epsilon=1e-2)
        with contextlib.closing(trained(config)) as loop:
            weights.append(np.concatenate([np.ravel(w) for w in loop.agent.network.get_weights()]))
    np.testing.assert_allclose(*weights, atol=1e-5)


@pytest.mark.parametrize(("free_gigabytes", "chosen"), [(80, True), (8, False), (0, False)])
def test_auto_takes_a_gpu_that_has_room(free_gigabytes, chosen, monkeypatch):
    config = config_for("dqn", "auto", Replay_capacity=10**6, Atari_frame_shape=(84, 84))
    monkeypatch.setattr(memory_estimates, "free_gpu_bytes", lambda visible: [free_gigabytes * 10**9])
    assert not memory_estimates.uses_device_store(config)
    monkeypatch.setattr(backend.current(), "gpus", lambda: ["a GPU"])
    assert memory_estimates.uses_device_store(config) == chosen


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="XLA works out its own offsets")
def test_tensorflow_indexes_the_store_with_64_bits(monkeypatch):
    """On a GPU its kernels multiply a row by the row's size in that type. No CPU kernel shows the fault."""
    import tensorflow as tf

    types, scatter, gather = set(), tf.raw_ops.ResourceScatterUpdate, type(tf.Variable(0)).sparse_read

    def spied_scatter(**arguments):
        types.add(("scatter", tf.as_dtype(arguments["indices"].dtype)))
        return scatter(**arguments)

    def spied_gather(variable, rows):
        types.add(("gather", tf.as_dtype(rows.dtype)))
        return gather(variable, rows)

    monkeypatch.setattr(tf.raw_ops, "ResourceScatterUpdate", spied_scatter)
    monkeypatch.setattr(type(tf.Variable(0)), "sparse_read", spied_gather)
    with contextlib.closing(trained(config_for("dqn", "device", Experiment_steps=40))) as loop:
        np.asarray(loop.memory.sample((2,)).observations)
    assert types == {("scatter", tf.int64), ("gather", tf.int64)}


def test_a_gpu_is_charged_for_the_torso_that_runs_and_for_the_stores_peak():
    r2d2, btr, strong = (resolve(read_gin_files([name]).bindings) for name in ("r2d2", "btr", "strong"))
    assert memory_estimates.frames_gpu_bytes(r2d2, 40 * 10**9) == 2 * 2**33  # its 7 GB of frames, rounded up, twice
    assert not memory_estimates.frames_gpu_bytes(r2d2, 16 * 10**9)
    by_sample = [torso_pass_bytes(config, 1) for config in (strong, r2d2, btr)]
    assert by_sample == sorted(by_sample) and by_sample[2] > 5 * by_sample[1] > 5 * 4 * 4 * 84 * 84


def test_a_rollouts_recurrent_states_are_planned_for():
    config = probe_config("ppo", "qcade/Delay-v0", {"Network.recurrent": "lstm", "Experiment.steps": 32})
    with contextlib.closing(trained(config)) as loop:
        rows = loop.memory.state()["rows"]
    states = sum(row.nbytes for name in ("extra_states", "extra_next_states") for row in rows[name])
    assert 2 * states < experience_bytes(config) < 2.2 * states
