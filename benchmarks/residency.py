"""Resident memory of the real command, from when its replay is full until a run ten times that long."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capacity", type=int, default=6000)
    capacity = parser.parse_args().capacity
    bindings = [f"Replay.capacity={capacity}", "Replay.warmup_steps=500", "Replay.batch_size=16"]
    # Short episodes and periods, so that the run evaluates and saves before the replay is full, and often after.
    bindings += ["Atari.max_episode_frames=1200", "Experiment.eval_episodes=2", "Experiment.log_period_steps=400"]
    bindings += [f"Experiment.{task}_period_steps={capacity // 2}" for task in ("eval", "checkpoint")]
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--gin_file=pong_ddqn", f"--run_dir={folder}", "--threads=1"]
        flags += [f"--gin_param={binding}" for binding in bindings]
        command = [sys.executable, "-m", "runners.train", *flags]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        metrics = Path(folder, "metrics.jsonl")
        sizes = []
        for fills in range(1, 11):
            step = 0
            while step < fills * capacity + 800 and process.poll() is None:  # clear of the save at that step
                time.sleep(0.2)
                lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
                step = json.loads(lines[-1])["step"] if lines else 0
            sizes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
        process.kill()
        process.wait()
    print(f"Resident MB after each fill: {' '.join(f'{size:.0f}' for size in sizes)}")
    print(f"Growth: {max(sizes) / sizes[0] - 1:.1%}")


if __name__ == "__main__":
    main()
