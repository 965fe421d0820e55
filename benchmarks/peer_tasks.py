"""Stable-Baselines3 on a Gymnasium task, on one thread. Runs in the peer's environment, and prints one JSON line.

Arguments: sac or recurrent_ppo, the task, and its steps. The settings are those of gin/sac.gin, or of tasks.py.
"""

import json
import sys
import time

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

if __name__ == "__main__":
    agent, task = sys.argv[1:3]
    steps = int(sys.argv[3])
    torch.set_num_threads(1)
    if agent == "sac":
        warmup = min(10_000, steps // 4)
        model = SAC("MlpPolicy", task, learning_starts=warmup, seed=0)
    else:
        warmup = 256
        sizes = {"lstm_hidden_size": 64, "net_arch": [64], "shared_lstm": True, "enable_critic_lstm": False}
        model = RecurrentPPO("MlpLstmPolicy", make_vec_env(task, 8), 1e-3, 32, 256, 20, policy_kwargs=sizes, seed=0)
    model.learn(warmup)
    started = time.process_time()
    model.learn(steps - warmup, reset_num_timesteps=False)
    speed = (model.num_timesteps - warmup) / (time.process_time() - started)
    print(json.dumps({"steps_per_second": speed, "score": evaluate_policy(model, make_vec_env(task, 1, seed=1))[0]}))
