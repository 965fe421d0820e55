"""`make bench`: Qcade's own command, in turns with Stable-Baselines3 or stock layers. Keep the machine idle."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.workloads import WORKLOADS, Workload
from runners.system import hardware


class Timing(NamedTuple):
    steps_per_second: float
    launch_seconds: float
    peak_megabytes: float


def watch(process: subprocess.Popen, is_done: Callable[[], bool]) -> float:
    """Waits until the process ends or is done. Returns the peak resident megabytes of it and its children."""
    peak = 0
    parent = psutil.Process(process.pid)
    while process.poll() is None and not is_done():
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(member.memory_info().rss for member in (parent, *parent.children(recursive=True))))
        time.sleep(0.25)
    if process.returncode:
        sys.exit(f"{process.args!r} failed")
    return peak / 1e6


def run_peer(python: str, agent: str, seconds: float, settings: Sequence[str]) -> list[Timing]:
    command = [python, str(Path(__file__).with_name("peer.py")), agent, str(seconds), *settings]
    started = time.time()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    peak = watch(process, lambda: False)
    results = map(json.loads, process.communicate()[0].splitlines())
    return [Timing(result["steps_per_second"], result["first_step"] - started, peak) for result in results]


def best_for_peer(python: str, work: Workload, seconds: float, cores: int) -> list[str]:
    """Returns the peer's two best settings, since one short trial cannot be trusted to rank them."""
    usual = work.peer_envs[len(work.peer_envs) // 2]
    candidates = [f"{envs},{cores},0" for envs in work.peer_envs]
    candidates += [f"{usual},{max(1, cores // 2)},0", f"{usual},{cores},1"]
    speeds = [trial.steps_per_second for trial in run_peer(python, work.config, seconds, candidates)]
    tried = ", ".join(f"{setting}: {speed:.0f}" for setting, speed in zip(candidates, speeds, strict=True))
    print(f"The peer's {work.config}, in steps/s by envs,threads,processes: {tried}", flush=True)
    return [setting for _, setting in sorted(zip(speeds, candidates, strict=True))[-2:]]


def run_ours(
    work: Workload, seconds: float, backend: str, kernels: str = "auto", meanwhile: Callable[[], None] = lambda: None
) -> Timing:
    """Times the train command on `work`. `meanwhile` is called now and then during the part that is measured."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        bindings = [*work.bindings, f"Network.kernels={kernels}"]
        flags = [f"--gin_file={work.config}", f"--run_dir={run}", f"--backend={backend}"]
        if work.one_core:
            flags.append("--threads=1")
        flags += [f"--gin_param={binding}" for binding in bindings]
        rows: list[dict[str, float]] = []

        def is_done() -> bool:
            lines = [line for log in run.glob("metrics.jsonl") for line in log.read_text().split("\n")[:-1]]
            rows[:] = [row for row in map(json.loads, lines) if row["step"] >= work.measured_from_step]
            if rows:
                meanwhile()
            return bool(rows) and rows[-1]["seconds"] - rows[0]["seconds"] >= seconds

        started = time.time()
        command = [sys.executable, "-m", "runners.train", *flags]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        if work.one_core and hasattr(os, "sched_setaffinity"):  # or the emulator would have a core of its own
            os.sched_setaffinity(process.pid, [min(os.sched_getaffinity(0))])
        peak = watch(process, is_done)
        process.kill()
        process.wait()
        speed = (rows[-1]["step"] - rows[0]["step"]) / (rows[-1]["seconds"] - rows[0]["seconds"])
        return Timing(speed, (run / "run.json").stat().st_mtime - started, peak)  # written just before the first step


def median_and_range(values: Sequence[float], digits: int = 0) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def peak_gigaflops() -> float:
    """Returns the best rate of a large float32 matrix product, on every core, with the CPU's widest instructions."""
    code = (
        "import numpy, timeit; m = numpy.ones((3072, 3072), 'f4'); print(min(timeit.repeat(lambda: m @ m, number=1)))"
    )
    unpinned = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
    return 2 * 3072**3 / float(subprocess.check_output([sys.executable, "-c", code], env=unpinned)) / 1e9


def rows(name: str, trials: dict[str, list[Timing]], peak: float) -> str:
    """Returns a table row for each program. The first is the baseline, and a ratio compares trials of one turn."""
    lines = []
    baseline = next(iter(trials.values()))
    for program, results in trials.items():
        speeds, launches, megabytes = map(list, zip(*results, strict=True))
        ratios = [speed / other.steps_per_second for speed, other in zip(speeds, baseline, strict=True)]
        share = statistics.median(speeds) * WORKLOADS[name].megaflops_a_step / 1e3 / peak
        ratio = "1" if results is baseline else median_and_range(ratios, 2)
        cells = [name, program, median_and_range(speeds), ratio, f"{share:.0%}"]
        cells += [f"{statistics.median(launches):.1f}", f"{statistics.median(megabytes):.0f}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="measured in each trial")
    parser.add_argument("--backend", default="tensorflow")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    arguments = parser.parse_args()
    cores = hardware.usable_cores()
    peak = peak_gigaflops()
    python = arguments.peer_python
    seconds = arguments.seconds
    print(f"{hardware.cpu_name()}, {cores} cores, {peak:.0f} GFLOP/s at peak", flush=True)

    chosen = {name: WORKLOADS[name] for name in arguments.only}
    best = {name: best_for_peer(python, work, seconds / 2, cores) for name, work in chosen.items() if work.peer_envs}
    print("\n| Work | Program | Steps/s: median (range) | Ratio | Of peak | Launch, s | Peak MB |\n" + "|---" * 7 + "|")
    for name, work in chosen.items():
        baseline = []
        ours = []
        for _ in range(arguments.repeats):
            if work.peer_envs:
                baseline.append(max(run_peer(python, work.config, seconds, [setting])[0] for setting in best[name]))
            else:
                baseline.append(run_ours(work, seconds, arguments.backend, kernels="stock"))
            ours.append(run_ours(work, seconds, arguments.backend))
        trials = {"Stable-Baselines3" if work.peer_envs else "Stock layers": baseline, "Qcade": ours}
        print(rows(name, trials, peak / cores if work.one_core else peak), flush=True)


if __name__ == "__main__":
    main()
