"""Stable-Baselines3's DQN on the benchmark's work. Runs in an environment of its own, and prints a JSON line a trial.

Arguments: seconds to measure for, then trials written as envs,threads,processes (0 or 1).
"""

import json
import sys
import time

import ale_py  # noqa: F401  (registers the games)
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

WARMUP_STEPS, SETTLED_STEPS = 200, 280


def trial(seconds: float, num_envs: int, threads: int, processes: int) -> dict[str, float]:
    torch.set_num_threads(threads)
    vector = SubprocVecEnv if processes else DummyVecEnv
    env = VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", num_envs, seed=0, vec_env_cls=vector), 4)
    model = DQN(
        "CnnPolicy",
        env,
        buffer_size=100_000,
        learning_starts=WARMUP_STEPS,
        batch_size=32,
        train_freq=max(1, 4 // num_envs),
        gradient_steps=max(1, num_envs // 4),
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        device="auto",
    )
    marks: list[tuple[int, float]] = []

    def go_on(*_: object) -> bool:
        if not marks or (model.num_timesteps >= SETTLED_STEPS and model.num_timesteps % 4 == 0):
            marks.append((model.num_timesteps, time.time()))
        return len(marks) < 3 or marks[-1][1] - marks[1][1] < seconds

    model.learn(10**9, callback=go_on)
    env.close()
    return {"steps_per_second": (marks[-1][0] - marks[1][0]) / (marks[-1][1] - marks[1][1]), "first_step": marks[0][1]}


if __name__ == "__main__":
    for setting in sys.argv[2:]:
        print(json.dumps(trial(float(sys.argv[1]), *map(int, setting.split(",")))), flush=True)
