import os
import tomllib
from types import SimpleNamespace

import keras
import numpy as np
import psutil
import pytest

from agents import backend
from envs.settings import InputError
from runners.system import hardware, startup

VERSION_2 = {"own": "0::/job/task", "job/memory.max": "5000", "job/memory.stat": "anon 1000\nfile 3000"}
VERSION_2 |= {"job/task/memory.max": "max", "job/task/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}
VERSION_1 = {
    "own": "4:memory:/job\n2:cpu,cpuacct:/",
    "cpu/cpu.cfs_quota_us": "300000",
    "cpu/cpu.cfs_period_us": "100000",
}
VERSION_1 |= {"memory/job/memory.limit_in_bytes": "5000", "memory/job/memory.stat": "total_rss 1000"}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_cgroup_limits_and_affinity_are_respected(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(hardware, "CGROUPS", tmp_path)
    monkeypatch.setattr(hardware, "OWN_CGROUPS", tmp_path / "own")
    assert hardware.available_memory_bytes() == 4000
    for affinity, cores in ((64, 3), (2, 2)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, count=affinity: range(count), raising=False)
        assert hardware.usable_cores() == cores


def test_the_capacity_that_a_refusal_names_does_fit(cli, monkeypatch):
    monkeypatch.setattr("runners.training.memory_estimates.available_memory_bytes", lambda: 2e9)
    advice = cli("--gin_file=dqn", "--dry_run", status=2).err.split("; ")[-1].removesuffix(" would fit.\n")
    assert 150_000 < int(advice.split(" = ")[1]) < 2e9 / 7056
    assert "Memory:" in cli("--gin_file=dqn", "--dry_run", f"--gin_param={advice}").out


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces it")
def test_a_limit_on_address_space_is_respected():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 300_000_000, before[1]))
    try:
        available = hardware.available_memory_bytes()
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert 0 < available <= 310_000_000


def test_an_oversized_network_is_refused_before_a_layer_is_built(cli, monkeypatch):
    monkeypatch.setattr("runners.training.memory_estimates.available_memory_bytes", lambda: 16e9)
    # Its weights would take 20 GB, so a check that lets it through must fail here, and not in the allocator.
    monkeypatch.setattr(keras.layers.Layer, "add_weight", lambda *_, **__: pytest.fail("a weight was allocated"))
    refusal = cli("--gin_file=cartpole_ddqn", f"--gin_param=Network.hidden_units={[16_384] * 20}", status=2).err
    assert "about 5,100," in refusal and "Lower Network.hidden_units" in refusal and not os.listdir()


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {name: value for name, value in os.environ.items() if "CUDA" not in name})
    return os.environ


@pytest.mark.parametrize(
    ("visible", "gpu", "chosen"), [(None, 2, "2"), ("4,6", 1, "6"), ("GPU-a1, GPU-b2", 1, "GPU-b2"), ("4", -1, "-1")]
)
def test_a_gpu_is_counted_among_the_visible_ones(visible, gpu, chosen, environment):
    environment.update({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    backend.prepare("tensorflow", 1, gpu)
    assert environment["CUDA_VISIBLE_DEVICES"] == chosen


@pytest.mark.parametrize("visible", ["4", "", "4,-1,5"])
def test_a_gpu_beyond_the_visible_ones_is_refused(visible, environment):
    environment["CUDA_VISIBLE_DEVICES"] = visible
    with pytest.raises(InputError, match="--gpu=1: there is no such GPU"):
        backend.prepare("tensorflow", 1, 1)


def test_a_driver_with_no_gpu_names_the_extra(cli, environment, monkeypatch, root):
    monkeypatch.setattr(hardware, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(backend.current(), "gpus", list)
    extras = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for name, extra in (("tensorflow", "cuda"), ("jax", "jax-cuda")):
        assert f'pip install ".[{extra}]"' in startup.gpu_hint(name) and "cuda" in extras[extra][0]
    assert "NVIDIA driver" in cli("--gin_file=cartpole_ddqn", "--dry_run").err
    environment["CUDA_VISIBLE_DEVICES"] = ""  # hidden on purpose
    assert startup.gpu_hint("tensorflow") is None


def test_with_the_extra_installed_the_hint_gives_cudas_own_complaint(environment, monkeypatch):
    log = "I0000 port.cc] oneDNN is on\nW0000 dso_loader.cc] Could not load libcudnn.so.9; dlerror: no such file"
    monkeypatch.setattr(hardware, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(startup.importlib.metadata, "distributions", lambda name: [name])
    monkeypatch.setattr(startup.subprocess, "run", lambda *_, **__: SimpleNamespace(stdout="0", stderr=log))
    hint = startup.gpu_hint("tensorflow")
    assert "libcudnn.so.9" in hint and "oneDNN" not in hint and "pip install" not in hint


def test_a_full_gpu_gets_one_message_and_the_run_goes_on_later(cli, tiny_cartpole, monkeypatch):
    import tensorflow as tf

    def overflow(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    cli(*tiny_cartpole, "--steps=32")
    with monkeypatch.context() as patch:
        patch.setattr("agents.algorithms.q_learning.QAgent.learn", overflow)
        message = cli(*tiny_cartpole, "--steps=160", status=1).err
    assert "ran out of memory" in message and "Traceback" not in message
    assert "Continuing from step" in cli(*tiny_cartpole, "--steps=160").out


def test_evaluating_in_the_background_changes_neither_weights_nor_scores(cli, tiny_cartpole, read_csv):
    for name in ("False", "True"):
        flags = [f"--gin_param=Experiment.eval_in_background={name}", "--gin_param=Experiment.eval_period_steps=256"]
        cli(*tiny_cartpole, *flags, "--steps=512", f"--run_dir={name}")
    waited, went_on = (
        [(row["step"], row["mean_score"], row["predicted_q"]) for row in read_csv(f"{name}/evaluations.csv")]
        for name in ("False", "True")
    )
    assert waited == went_on and len(waited) == 2
    np.testing.assert_equal(
        *(keras.saving.load_model(f"{name}/best.keras").get_weights() for name in ("False", "True"))
    )
