"""`make bench`: Qcade's own command beside Stable-Baselines3, in turns, on equal work. Keep the machine idle."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from runners import machine

# Nature network, DQN, batch 32, one update per 4 steps, Adam and gradient clipping: the peer's defaults.
EQUAL_WORK = [
    "Atari.num_envs=16",
    "Replay.capacity=100_000",
    "Optimizer.name=adam",
    "Optimizer.max_gradient_norm=10",
    "Exploration.epsilon=0.1",
]
OURS = {
    "Qcade, equal work": ("dqn", EQUAL_WORK),
    "Qcade, equal work in bfloat16": ("dqn", [*EQUAL_WORK, "Network.precision=mixed_bfloat16"]),
    "Qcade, pong_ddqn": ("pong_ddqn", []),
}
_SETTLED_STEPS = 640


class Trial(NamedTuple):
    steps_per_second: float
    launch_seconds: float
    peak_megabytes: float


def watch(process: subprocess.Popen, is_done: Callable[[], bool]) -> float:
    """Peak resident megabytes, of the process and its children."""
    peak, parent = 0, psutil.Process(process.pid)
    while process.poll() is None and not is_done():
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(member.memory_info().rss for member in (parent, *parent.children(recursive=True))))
        time.sleep(0.25)
    if process.returncode:
        sys.exit(f"{process.args!r} failed")
    return peak / 1e6


def run_peer(python: str, seconds: float, settings: Sequence[str]) -> list[Trial]:
    started, command = time.time(), [python, str(Path(__file__).with_name("peer.py")), str(seconds), *settings]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    peak = watch(process, lambda: False)
    results = map(json.loads, process.communicate()[0].splitlines())
    return [Trial(result["steps_per_second"], result["first_step"] - started, peak) for result in results]


def run_ours(config: str, bindings: Sequence[str], seconds: float, backend: str) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        bindings = [*bindings, "Replay.warmup_steps=200", "Experiment.log_period_steps=320"]
        flags = [f"--gin_file={config}", f"--run_dir={run}", f"--backend={backend}"]
        flags += [f"--gin_param={binding}" for binding in bindings]
        rows: list[dict[str, float]] = []

        def is_done() -> bool:
            lines = [line for log in run.glob("metrics.jsonl") for line in log.read_text().split("\n")[:-1]]
            rows[:] = [row for row in map(json.loads, lines) if row["step"] >= _SETTLED_STEPS]
            return bool(rows) and rows[-1]["seconds"] - rows[0]["seconds"] >= seconds

        started, command = time.time(), [sys.executable, "-m", "runners.train", *flags]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peak = watch(process, is_done)
        process.kill()
        process.wait()
        speed = (rows[-1]["step"] - rows[0]["step"]) / (rows[-1]["seconds"] - rows[0]["seconds"])
        return Trial(speed, (run / "run.json").stat().st_mtime - started, peak)  # written just before the first step


def spread(values: Sequence[float], digits: int = 0) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="measured in each trial")
    parser.add_argument("--backend", default="tensorflow")
    arguments, cores = parser.parse_args(), machine.usable_cores()
    print(f"{machine.cpu_name()}, {cores} cores", flush=True)

    candidates = [f"{envs},{cores},0" for envs in (1, 4, 16)] + [f"4,{max(1, cores // 2)},0", f"4,{cores},1"]
    speeds = [trial.steps_per_second for trial in run_peer(arguments.peer_python, arguments.seconds / 2, candidates)]
    best = candidates[speeds.index(max(speeds))]
    tried = ", ".join(f"{setting}: {speed:.0f}" for setting, speed in zip(candidates, speeds, strict=True))
    print(f"The peer's steps/s by envs,threads,processes: {tried}. It gets {best}.\n", flush=True)

    trials: dict[str, list[Trial]] = {name: [] for name in ("Stable-Baselines3", *OURS)}
    for _ in range(arguments.repeats):
        trials["Stable-Baselines3"] += run_peer(arguments.peer_python, arguments.seconds, [best])
        for name, (config, bindings) in OURS.items():
            trials[name].append(run_ours(config, bindings, arguments.seconds, arguments.backend))
    print("| Median (range) | Steps/s | Times the peer | Seconds to the first step | Peak MB |\n|---|---|---|---|---|")
    for name, results in trials.items():
        speeds, launches, peaks = map(list, zip(*results, strict=True))
        ratios = [ours / peer[0] for ours, peer in zip(speeds, trials["Stable-Baselines3"], strict=True)]
        print(f"| {name} | {spread(speeds)} | {spread(ratios, 2)} | {spread(launches, 1)} | {spread(peaks)} |")


if __name__ == "__main__":
    main()
