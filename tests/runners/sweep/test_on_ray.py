import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from runners.sweep.folder import SweepFolder
from runners.sweep.node import storage_fault
from tests.namespaces import two_nodes

# One process runs a sweep for each line of flags that it is sent, since every start costs seconds.
DRIVER = """
import json, sys
from runners.sweep.__main__ import main
for line in sys.stdin:
    print("status", main(json.loads(line)), flush=True)
"""
# Keeps each run at its second save, so that none can end before the test has killed its node.
HELD = """
import os, time
from runners.storage.checkpoints import Checkpoints
save = Checkpoints.save
def held(self, step, *arguments, **options):
    while step >= 500 and not os.path.exists({released!r}):
        time.sleep(0.05)
    save(self, step, *arguments, **options)
Checkpoints.save = held
"""
RUNS = [f"tiny-dqn-CartPole-v1-seed{seed}" for seed in range(3)]


def trainers(node):
    """The names of the runs that are training there."""
    found = []
    for process in node.processes():
        words = process.as_dict(["cmdline"])["cmdline"] or ()
        found += [Path(word).name for word in words if word.startswith("--run_dir=")]
    return found


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """Only one test needs the worker node, so the order of the tests does not matter."""
    with two_nodes(head_cpus=1, worker_cpus=1) as cluster:
        errors = tmp_path_factory.mktemp("driver") / "stderr"
        with errors.open("w") as stderr:
            driver = cluster.head.start("-c", DRIVER, stdin=subprocess.PIPE, stderr=stderr, cwd=errors.parent)
            yield cluster, driver, errors


@pytest.fixture
def on_ray(shared_cluster, tiny, tmp_path):
    cluster, driver, errors = shared_cluster
    earlier = len(errors.read_text())

    def start(*flags):
        common = [f"--gin_file={tiny}", f"--ray_address={cluster.address}", f"--sweep_dir={tmp_path / 'sweep'}"]
        common += ["--gin_param=Experiment.checkpoint_period_steps=250", "--gin_param=Replay.steps_per_update=16"]
        print(json.dumps([*common, "--memory_gb=0.2", *flags]), file=driver.stdin, flush=True)

    def finish(status):
        line = next((line for line in driver.stdout if line.startswith("status")), "")
        assert line == f"status {status}\n", errors.read_text()
        return errors.read_text()[earlier:]

    return SimpleNamespace(cluster=cluster, driver=driver, start=start, finish=finish)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--threads=2", "needs 2 CPU"),
        ("--gpus_per_run=0.5", "0.5 GPU"),
        ("--sweep_dir=/proc/self/cwd/private", "does not see the same folder"),  # not the same for two processes
    ],
)
def test_what_the_cluster_lacks_is_refused_before_any_run_starts(on_ray, tmp_path, flag, message):
    on_ray.start(flag)
    assert message in on_ray.finish(2)
    assert os.listdir(tmp_path) == ["tiny.gin"]


def test_a_run_lost_with_its_node_continues_on_the_other(on_ray, tiny, tmp_path, wait_for, record):
    (tmp_path / "held.py").write_text(HELD.format(released=str(tmp_path / "released")))
    tiny.write_text("import held\n" + tiny.read_text())
    on_ray.start("--seeds=2", "--steps=1000")
    wait_for(lambda: any(tmp_path.glob("sweep/*/run.json")), on_ray.driver)  # far cheaper than listing processes
    wait_for(lambda: trainers(on_ray.cluster.worker), on_ray.driver)
    (lost,) = set(trainers(on_ray.cluster.worker))
    wait_for(lambda: record(lost)["step"] >= 250, on_ray.driver)
    on_ray.cluster.kill_worker()
    saved = record(lost)
    assert saved["status"] == "running"
    (tmp_path / "released").touch()
    on_ray.finish(0)
    assert [(record(run)["status"], record(run)["step"]) for run in RUNS[:2]] == [("finished", 1000)] * 2
    continued = (tmp_path / f"sweep/logs/{lost}.log").read_text().partition("Continuing from step ")[2]
    assert int(continued.partition(".")[0].replace(",", "")) >= saved["step"]


def test_ctrl_c_saves_the_runs_and_withdraws_those_that_wait(on_ray, wait_for, record):
    on_ray.start("--seeds=3", "--steps=1e9")
    wait_for(lambda: any(record(run)["step"] for run in RUNS), on_ray.driver)
    training = [run for run in RUNS if record(run)["step"]]
    on_ray.driver.send_signal(signal.SIGINT)
    on_ray.finish(130)
    assert {record(run)["status"] for run in training} == {"stopped"}
    assert {"step": 0} in map(record, RUNS)
    assert trainers(on_ray.cluster.head) == trainers(on_ray.cluster.worker) == []


def test_storage_must_be_shared_and_hold_locks(tmp_path):
    probe = tmp_path / "sweep/probe"
    assert "does not see the same folder" in storage_fault(probe)
    probe.mkdir(parents=True)
    assert "file locks" in storage_fault(probe)
    with SweepFolder(probe.parent, None).locked():
        assert storage_fault(probe) is None


@pytest.mark.parametrize(
    ("address", "message"), [("127.0.0.1:6379", 'pip install ".[ray]"'), ("nowhere", "expected the head node's")]
)
def test_a_missing_ray_or_a_bad_address_is_explained(sweep, monkeypatch, address, message):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert message in sweep("--gin_file=tiny.gin", f"--ray_address={address}", status=2).err
