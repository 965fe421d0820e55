import os

import pytest

from runners import hardware, machine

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
    assert machine.available_memory_bytes() == 4000
    for affinity, cores in ((64, 3), (2, 2)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, count=affinity: range(count), raising=False)
        assert machine.usable_cores() == cores


def test_the_capacity_that_a_refusal_names_does_fit(cli, monkeypatch):
    monkeypatch.setattr("runners.training.plan.available_memory_bytes", lambda: 2e9)
    advice = cli("--gin_file=dqn", "--dry_run", status=2).err.split("; ")[-1].removesuffix(" would fit.\n")
    assert 150_000 < int(advice.split(" = ")[1]) < 2e9 / 7056
    assert "Memory:" in cli("--gin_file=dqn", "--dry_run", f"--gin_param={advice}").out
