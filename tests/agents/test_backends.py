"""JAX, in a process where TensorFlow cannot be imported. This file is also the script that runs there."""

import os
import subprocess
import sys

import numpy as np
import pytest

CASES = ["ddqn", "qr_dqn", "c51", "munchausen", "pqn", "pg", "ppo", "ddpg", "spr"]
ON_JAX = [
    "algorithms/test_spr.py::test_bbf_resumes_bit_for_bit_between_resets",
    "algorithms/test_recurrent.py::test_resumes_bit_for_bit[ppo]",
    "algorithms/test_recurrent.py::test_sequences_match_keras_cells_and_start_afresh_with_each_episode[lstm-40]",
    "test_registry.py::test_learns_the_delayed_reward_probe[sac]",
    "test_registry.py::test_resumes_bit_for_bit[r2d2]",
    "memory/test_device.py::test_each_frame_is_sent_once_and_the_device_learns_while_the_emulator_runs",
    "memory/test_device.py::test_both_stores_give_the_same_weights_across_stops[pqn]",
    "memory/test_device.py::test_both_stores_give_the_same_weights_across_stops[spr]",
    "networks/test_augmentation.py::test_each_stack_is_a_crop_of_its_padded_self",
    "networks/test_networks.py::test_noisy_layers_explore_but_evaluation_is_quiet",
    "networks/test_options.py::test_spectral_norm_divides_by_the_largest_singular_value",
    "test_registry.py::test_resumes_bit_for_bit[btr]",
    "test_soap.py::test_matches_a_naive_reference[shape0]",
    "test_registry.py::test_resumes_bit_for_bit[ppo]",
    "test_registry.py::test_traces_once_and_exports_a_stock_policy[rainbow]",
]


def train_from_fixed_weights(agent):
    from agents.base import model_variables
    from runners.training.build import build_trainer
    from runners.training.checks import probe_config

    bindings = {"Network.normalization": "layer", "Optimizer.max_gradient_norm": 1, "Optimizer.epsilon": 1e-3}
    bindings |= {"Replay.steps_per_update": 4, "Rollout.minibatches": 2, "QLearning.soft_target_rate": 0.1}
    bindings["Network.noisy"] = False  # the backends draw different noise
    loop, _ = build_trainer(probe_config(agent, "qcade/Delay-v0", bindings))
    random = np.random.default_rng(0)
    weights = [variable for group in model_variables(loop.agent).values() for variable in group]
    for variable in weights:
        variable.assign(random.normal(0, 0.3, variable.shape))
    before = np.concatenate([variable.numpy().ravel() for variable in weights])
    loop.start()
    while loop.step < 136:
        loop.iterate()
    return np.concatenate([variable.numpy().ravel() for variable in weights]) - before


@pytest.fixture
def without_tensorflow(tmp_path, root):
    pytest.importorskip("jax")
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['tensorflow'] = None\n")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{root}", "KERAS_BACKEND": "jax"}
    environment["TF_CPP_MIN_LOG_LEVEL"] = "1"  # or JAX's log of transfers is hidden
    environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # these runs are so short that compiling is most of them

    def run(*arguments):
        result = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_both_backends_give_the_same_updates(without_tensorflow, tmp_path):
    without_tensorflow(__file__, tmp_path / "jax.npz")
    for agent, changes in np.load(tmp_path / "jax.npz").items():
        assert np.abs(changes).max() > 0.01
        np.testing.assert_allclose(train_from_fixed_weights(agent), changes, atol=2e-4, err_msg=agent)


def test_these_pass_on_jax_too(without_tensorflow, root):
    """By their whole names, so that pytest refuses one that was renamed."""
    printed = without_tensorflow("-m", "pytest", "-q", *(f"{root}/tests/agents/{test}" for test in ON_JAX))
    assert f"{len(ON_JAX)} passed" in printed


def test_the_command_runs_on_jax_and_tensorflow_carries_on(without_tensorflow, cli, tmp_path):
    flags = ["--gin_file=pong_ddqn", f"--run_dir={tmp_path}/run", "--gin_param=Atari.max_episode_frames=100"]
    for binding in ("Atari.num_envs=2", "Replay.warmup_steps=32", "Replay.batch_size=4", "Experiment.eval_episodes=1"):
        flags.append(f"--gin_param={binding}")
    assert "with jax" in without_tensorflow("-m", "runners.train", *flags, "--backend=jax", "--steps=64")
    assert list(tmp_path.glob("run/tensorboard/events*"))
    assert "no longer bit-exact: backend was jax" in cli(*flags, "--steps=68").err


if __name__ == "__main__":
    np.savez(sys.argv[1], **{agent: train_from_fixed_weights(agent) for agent in CASES})
