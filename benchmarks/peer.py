"""Stable-Baselines3 on the benchmark's work. Runs in an environment of its own, and prints a JSON line a trial.

Arguments: dqn or ppo, seconds to measure for, then trials written as envs,threads,processes (0 or 1).
"""

import json
import sys
import time

import ale_py  # noqa: F401  (registers the games)
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

ROLLOUT_STEPS = 1024
# The step from which to measure, and the steps in which the work repeats.
CYCLES = {"dqn": (280, 4), "ppo": (ROLLOUT_STEPS, ROLLOUT_STEPS)}


def dqn(env: VecFrameStack) -> DQN:
    return DQN(
        "CnnPolicy",
        env,
        buffer_size=100_000,
        learning_starts=200,
        batch_size=32,
        train_freq=max(1, 4 // env.num_envs),
        gradient_steps=max(1, env.num_envs // 4),
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
    )


def ppo(env: VecFrameStack) -> PPO:
    steps = ROLLOUT_STEPS // env.num_envs
    return PPO("CnnPolicy", env, 2.5e-4, n_steps=steps, batch_size=256, n_epochs=4, clip_range=0.1, ent_coef=0.01)


def trial(agent: str, seconds: float, num_envs: int, threads: int, processes: int) -> dict[str, float]:
    torch.set_num_threads(threads)
    vector = SubprocVecEnv if processes else DummyVecEnv
    env = VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", num_envs, seed=0, vec_env_cls=vector), 4)
    model = {"dqn": dqn, "ppo": ppo}[agent](env)
    from_step, cycle = CYCLES[agent]
    marks: list[tuple[int, float]] = []

    def go_on(*_: object) -> bool:
        if not marks or (model.num_timesteps >= from_step and model.num_timesteps % cycle == 0):
            marks.append((model.num_timesteps, time.time()))
        return len(marks) < 3 or marks[-1][1] - marks[1][1] < seconds

    model.learn(10**9, callback=go_on)
    env.close()
    return {"steps_per_second": (marks[-1][0] - marks[1][0]) / (marks[-1][1] - marks[1][1]), "first_step": marks[0][1]}


if __name__ == "__main__":
    for setting in sys.argv[3:]:
        print(json.dumps(trial(sys.argv[1], float(sys.argv[2]), *map(int, setting.split(",")))), flush=True)
