"""Small networks beside Stable-Baselines3's, and a slow env with and without workers. Keep the machine idle."""

import argparse
import json
import subprocess
import time
from pathlib import Path
from typing import Any

import gymnasium

from benchmarks.compare import median_and_range, run_ours
from benchmarks.workloads import Workload

_SLOW_SECONDS = 0.005
_RECURRENT = ("Gym.game=CartPole-v1", "Gym.num_envs=8", "Rollout.epochs=20", "Rollout.minibatches=1")
_SAC = ("Gym.game=HalfCheetah-v5", "Replay.warmup_steps=100", "Experiment.log_period_steps=100")
# Ours, and the peer's arguments for the same work.
BESIDE_PEER = {
    "PPO with an LSTM": (
        Workload(
            "memory_ppo", (*_RECURRENT, "Experiment.log_period_steps=256"), 0, one_core=True, measured_from_step=768
        ),
        ("recurrent_ppo", "CartPole-v1", "2304"),
    ),
    "SAC": (Workload("sac", _SAC, 0, one_core=True), ("sac", "HalfCheetah-v5", "600")),
}


class Slow(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        done_at = time.process_time() + _SLOW_SECONDS
        while time.process_time() < done_at:
            pass
        return self.env.step(action)


def peer_speed(python: str, *arguments: str) -> float:
    printed = subprocess.check_output([python, Path(__file__).with_name("peer_tasks.py"), *arguments])
    return float(json.loads(printed.splitlines()[-1])["steps_per_second"])


def slow_speed(processes: int, seconds: float) -> float:
    bindings = ["Gym.wrappers=['benchmarks.tasks.Slow']", f"Gym.processes={processes}", "Replay.warmup_steps=64"]
    work = Workload("cartpole_ddqn", [*bindings, "Experiment.log_period_steps=160"], 0)
    return run_ours(work, seconds, "tensorflow").steps_per_second


def show(work: str, baseline: str, pairs: list[tuple[float, float]]) -> None:
    theirs, ours = zip(*pairs, strict=True)
    ratios = [our_speed / their_speed for their_speed, our_speed in pairs]
    cells = [work, median_and_range(ours), baseline, median_and_range(theirs), median_and_range(ratios, 2)]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="measured in each of our trials")
    arguments = parser.parse_args()
    turns = range(arguments.repeats)
    seconds = arguments.seconds
    print("| Work | Steps/s | Beside | Steps/s | Ratio |\n|---|--:|---|--:|--:|")
    for name, (work, theirs) in BESIDE_PEER.items():
        pairs = [(peer_speed(arguments.peer_python, *theirs), run_ours(work, seconds, "tensorflow")[0]) for _ in turns]
        show(name, "Stable-Baselines3", pairs)
    show("Two workers, 5 ms a step", "No workers", [(slow_speed(0, seconds), slow_speed(2, seconds)) for _ in turns])


if __name__ == "__main__":
    main()
