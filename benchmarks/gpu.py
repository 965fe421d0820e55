"""`make bench-gpu`: one table of what a GPU does with Qcade, to paste into docs/performance.md."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.compare import run_ours, run_peer
from benchmarks.workloads import WORKLOADS, Workload
from envs.atari import Atari
from runners.storage.state_file import checkpoint_paths, read_state
from runners.system import hardware

PAPERS = {
    "btr": Workload("btr", ("Replay.warmup_steps=2048", "Replay.capacity=200_000"), 0, measured_from_step=8192),
    "pqn": Workload("pqn", (), 0, measured_from_step=12_288),
    # These two keep their own replay, which is past the 2 GB where 32-bit offsets end.
    "strong": Workload("strong", ("Replay.warmup_steps=2048",), 0, measured_from_step=8192),
    "r2d2": Workload("r2d2", ("Replay.warmup_steps=12_288",), 0, measured_from_step=16_384),
}
TINY = ("Atari.num_envs=2", "Network.torso=small", "Network.width=0.25", "Experiment.log_period_steps=64")
TINY_REPLAY = ("Replay.warmup_steps=64", "Replay.batch_size=4", "Replay.capacity=2000")
TINY_CHANGES = {
    "btr": (*TINY_REPLAY, "Network.pooled_side=1"),
    "pqn": ("Rollout.minibatches=2",),
    "strong": TINY_REPLAY,
    "r2d2": (*TINY_REPLAY, "Replay.steps_per_update=64", "Network.recurrent_units=16"),
}


def emulator_rate(num_envs: int, seconds: float) -> float:
    random = np.random.default_rng(0)
    steps = 0
    with contextlib.closing(Atari(game="qbert").build(num_envs, (), hardware.usable_cores())) as env:
        env.reset(0)
        started = time.perf_counter()
        while time.perf_counter() - started < seconds:
            steps += len(env.step(random.integers(env.spec.num_actions, size=num_envs)).actions)
        return steps / (time.perf_counter() - started)


def timed(work: Workload, arguments: argparse.Namespace) -> tuple[float, str]:
    """Returns steps a second, and the share of the time in which the busiest GPU ran a kernel, by its driver."""
    shares = []

    def sample() -> None:
        query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
        with contextlib.suppress(OSError, ValueError):
            shares.append(max(map(float, subprocess.run(query, capture_output=True, text=True).stdout.split())))

    speed = run_ours(work, arguments.seconds, arguments.backend, meanwhile=sample).steps_per_second
    return speed, f"{statistics.fmean(shares):.0f}%" if shares else ""


def pong(backend: str, bindings: Sequence[str]) -> tuple[dict[str, Any], Any]:
    """Trains pong_ddqn, and returns its run.json and the last variables of its online network."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--gin_file=pong_ddqn", f"--run_dir={folder}", f"--backend={backend}"]
        flags += [f"--gin_param={binding}" for binding in (*bindings, "Experiment.eval_episodes=1")]
        subprocess.run([sys.executable, "-m", "runners.train", *flags], check=True, capture_output=True)
        state = read_state(checkpoint_paths(Path(folder, "checkpoints"))[0])
        return json.loads(Path(folder, "run.json").read_bytes()), state["agent"]["variables"]["online"]


def rows(arguments: argparse.Namespace) -> Iterator[Sequence[str]]:
    envs = 2 if arguments.tiny else 128
    yield f"The bare emulator, {envs} envs", f"{emulator_rate(envs, arguments.seconds):,.0f} steps/s", ""
    for name in ("dqn", "ppo"):
        work = WORKLOADS[name]
        settings = [f"{work.peer_envs[-1]},1,{processes}" for processes in (0, 1)]
        theirs = max(run_peer(arguments.peer_python, name, arguments.seconds, settings)).steps_per_second
        ours, busy = timed(work, arguments)
        yield f"{name.upper()}, equal work", f"{ours:,.0f} steps/s, {ours / theirs:.1f} times Stable-Baselines3", busy
    for name, work in PAPERS.items():
        bindings = ["Atari.game=qbert", "Experiment.log_period_steps=4096", *work.bindings]
        if arguments.tiny:
            bindings += [*TINY, *TINY_CHANGES[name]]
            work = work._replace(measured_from_step=256)
        for store in ("host", "device"):
            for precision in ("float32", "mixed_bfloat16"):
                choices = [
                    f"{'Rollout' if name == 'pqn' else 'Replay'}.store={store}",
                    f"Network.precision={precision}",
                ]
                speed, busy = timed(work._replace(bindings=[*bindings, *choices]), arguments)
                yield f"`{name}`, {store} store, {precision}", f"{speed:,.0f} steps/s", busy
    brief = ("Experiment.steps=1024", "Replay.warmup_steps=512", "Atari.max_episode_frames=400")
    repeats = all(map(np.array_equal, *(pong(arguments.backend, brief)[1] for _ in range(2))))
    yield "A seed repeats, bit for bit", "yes" if repeats else "no", ""
    limits = ("Experiment.target_score=18", f"Experiment.max_minutes={0.2 if arguments.tiny else 2}")
    record, _ = pong(arguments.backend, limits)
    verdict = "reached" if (record["recent_score"] or 0) >= 18 else "not reached"
    yield "+18 on Pong, `pong_ddqn`", f"{verdict} in {record['seconds']:.0f} s and {record['step']:,} steps", ""
    machine = record["hardware"]
    yield "The machine", f"{machine['gpu'] or 'No GPU'}; {machine['threads']} cores of {machine['cpu']}", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--backend", default="tensorflow")
    parser.add_argument("--seconds", type=float, default=5, help="measured in each trial")
    parser.add_argument("--tiny", action="store_true", help="small enough to try the command on a CPU")
    arguments = parser.parse_args()
    if not (arguments.tiny or hardware.has_nvidia_driver()):
        sys.exit("This machine has no NVIDIA driver. --tiny tries the command on a CPU.")
    print(f"| On {arguments.backend} | Result | GPU busy |\n|---|--:|--:|", flush=True)
    for row in rows(arguments):
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
