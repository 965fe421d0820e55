import dataclasses
import io
import os
import signal

import psutil
import pytest
from rich.console import Console

from runners.report.discovery import discover
from runners.sweep import local
from runners.sweep.display import Display
from runners.sweep.folder import SweepFolder
from runners.sweep.job import JobState
from runners.sweep.local import Capacity, LocalPlacement

TINY = "--gin_file=tiny.gin"
RUN = "tiny-dqn-CartPole-v1-seed0"
posix_only = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")


def test_a_failure_stops_no_other_run_and_finished_ones_are_skipped(sweep, record, tiny, fingerprint, tmp_path):
    (tmp_path / "sweep_user_module.py").write_text("MINE = 1")
    tiny.write_text(f"import sweep_user_module\n{tiny.read_text()}")
    damaged = tmp_path / "sweep" / RUN
    damaged.mkdir(parents=True)
    (damaged / "run.json").write_text("{")
    out = sweep(TINY, "--seeds=2", "--jobs=1", status=1).out
    other = RUN.replace("seed0", "seed1")
    assert (record(other)["status"], record(other)["step"]) == ("finished", 64)
    assert f"{RUN} failed: exit status 2" in out
    assert "no readable run.json" in (tmp_path / out.partition("Its log: ")[2].splitlines()[0]).read_text()
    assert "2 runs: 1 finished, 1 failed" in out
    assert [path.name for path in discover([tmp_path / "sweep"]).runs.values()] == [RUN, other]
    assert list(record(other)["modules"]) == ["sweep_user_module.py"]

    before = fingerprint(tmp_path / "sweep" / other)
    assert "1 run: 1 finished" in sweep(TINY, "--seeds=1,").out
    assert "1 waiting" in sweep(TINY, "--seeds=1,", "--steps=128", "--dry_run").out
    refusal = sweep(TINY, "--seeds=1-2", "--gin_param=Replay.n_step=2", status=2).err
    assert "Replay.n_step was 1, now 2" in refusal
    assert "--fresh" not in refusal
    assert fingerprint(tmp_path / "sweep" / other) == before
    assert (tmp_path / f"sweep/logs/{other}.log").read_text().count("--- ") == 1


@posix_only
def test_ctrl_c_saves_and_so_does_a_killed_sweep(spawn, wait_for, record, tmp_path):
    metrics = tmp_path / "sweep" / RUN / "metrics.jsonl"

    def start():
        """Returns once the first run is past where it was."""
        size = metrics.stat().st_size if metrics.exists() else 0
        flags = (TINY, "--seeds=2", "--jobs=1", "--steps=1e9", "--sweep_dir=sweep")
        process = spawn(*flags, module="runners.sweep", start_new_session=True)
        wait_for(lambda: metrics.exists() and metrics.stat().st_size > size + 1000, process)
        (trainer,) = psutil.Process(process.pid).children(recursive=True)
        return process, trainer

    process, trainer = start()
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    out, _ = process.communicate()
    assert process.returncode == 130
    assert not trainer.is_running()
    assert "2 runs: 1 stopped, 1 waiting" in out
    first = record(RUN)
    assert first["status"] == "stopped"
    assert first["step"] > 0

    process, trainer = start()
    process.kill()
    process.communicate()
    wait_for(lambda: not _is_alive(trainer))
    assert record(RUN)["status"] == "stopped"
    assert record(RUN)["step"] > first["step"]
    assert f"Continuing from step {first['step']:,}." in (tmp_path / f"sweep/logs/{RUN}.log").read_text()


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_one_sweep_at_a_time_in_a_folder(sweep, tmp_path):
    with SweepFolder(tmp_path / "sweep", None).locked():
        assert "Another sweep is running" in sweep(TINY, status=2).err


@pytest.fixture
def sized(plan):
    (job,) = plan(TINY).values()
    return lambda *sizes, **fields: [dataclasses.replace(job, memory_bytes=size, **fields) for size in sizes]


def test_cores_and_memory_both_limit_what_starts(sized):
    first, large, small, last = jobs = sized(5, 6, 4, 1)
    assert Capacity(cores=8, memory_bytes=9).admit([], jobs) == [first, small]
    assert Capacity(cores=3, memory_bytes=99).admit([first], jobs[1:]) == [large, small]
    assert Capacity(cores=1, memory_bytes=10, most_jobs=3).admit([], jobs) == [first, small, last]
    wide = sized(1, 1, 1, threads=2, actor_cores=1)
    assert Capacity(cores=6, memory_bytes=9).admit([], wide) == wide[:2]
    assert Capacity(cores=2, memory_bytes=9).admit([], wide) == wide[:1]


def test_runs_are_spread_over_the_gpus_that_have_room(sized, monkeypatch):
    started = []
    monkeypatch.setattr(local, "TrainerProcess", lambda job, flags: started.extend(flags))
    LocalPlacement(Capacity(cores=4, memory_bytes=9), gpus={2: 0, 5: 0}).start(sized(1, 1, 1, 1, 1))
    assert sorted(started) == ["--gpu=2", "--gpu=2", "--gpu=5", "--gpu=5"]
    started.clear()
    jobs = sized(1, 1, 1, 1, gpu_bytes=4)
    LocalPlacement(Capacity(cores=9, memory_bytes=9), gpus={0: 7, 1: 8}).start(jobs)
    assert sorted(started) == ["--gpu=0", "--gpu=1", "--gpu=1"]
    assert jobs[-1].state is JobState.WAITING


def test_the_live_table_fits_the_terminal_and_shows_running_jobs_first(plan, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    jobs = list(plan(TINY, "--seeds=20").values())
    screen = io.StringIO()
    display = Display(jobs, Console(file=screen, force_terminal=True, color_system=None, width=120, height=8))
    jobs[-1].state = JobState.RUNNING
    jobs[-1].run_dir.mkdir(parents=True)
    (jobs[-1].run_dir / "metrics.jsonl").write_text('{"step": 32, "steps_per_second": 4}\n{"step": 6')
    (jobs[-1].run_dir / "episodes.csv").write_text("step,frames,seconds,score\n1,1,1,10\n2,2,2,15\n3,3,3,9")
    display.update()
    _, running, *waiting, total = screen.getvalue().splitlines()
    display.close()
    assert running.split()[:2] == [jobs[-1].name, "running"]
    assert running.split()[-4:] == ["32/64", "12.5", "4", "0:00:08"]
    assert len(waiting) == 3
    assert "20 runs: 19 waiting, 1 running (16 not shown)" in total
