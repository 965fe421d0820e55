import hashlib
from pathlib import Path

import pytest


def parameters(**parts):
    return [f"--gin_param={part}.{binding}" for part, bindings in parts.items() for binding in bindings.split()]


@pytest.fixture(scope="session")
def tiny_cartpole():
    """Flags for a run of a second or two, in the folder `run`."""
    experiment = "eval_episodes=2 log_period_steps=64 checkpoint_period_steps=100"
    more = parameters(Experiment=experiment, Replay="warmup_steps=64 capacity=200 batch_size=8 steps_per_update=16")
    return ["--gin_file=cartpole_ddqn", "--run_dir=run", "--gin_param=Optimizer.learning_rate=1e-3", *more]


@pytest.fixture(scope="session")
def tiny_pong():
    """The same on the real emulator, with sticky actions and games of 50 steps."""
    return ["--gin_file=gin/pong_ddqn.gin", "--run_dir=run"] + parameters(  # noqa: RUF005
        Atari="num_envs=2 max_episode_frames=200 sticky_probability=0.25",
        Replay="warmup_steps=40 capacity=150 batch_size=4",
        Experiment="eval_episodes=2 eval_period_steps=170 log_period_steps=50 checkpoint_period_steps=70 test_states=4",
    )


@pytest.fixture
def fingerprint():
    """Of every file in a folder: equal only if none was added, changed or rewritten."""

    def of(folder):
        files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
        return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns) for path in files}

    return of
