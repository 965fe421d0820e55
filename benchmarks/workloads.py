"""The work that `make bench` times, and how much arithmetic is in it."""

from collections.abc import Sequence
from typing import NamedTuple

# Multiply-adds of each layer for one sample of Pong: positions x taps x filters. Noisy layers do two products.
NATURE = (400 * 256 * 32, 81 * 512 * 64, 49 * 576 * 64, 3136 * 512)
SMALL = (441 * 64 * 16, 100 * 144 * 32, 16 * 512 * 32, 512 * 256)
DATA_EFFICIENT = (256 * 100 * 32, 9 * 800 * 64, 2 * 576 * 512, 2 * 256 * 7 * 51)

# Nature network, DQN, batch 32, one update per 4 steps, Adam and gradient clipping: the peer's defaults.
EQUAL_WORK = [
    "Atari.num_envs=16",
    "Replay.capacity=100_000",
    "Optimizer.name=adam",
    "Optimizer.max_gradient_norm=10",
    "Exploration.epsilon=0.1",
]
_REPLAY = ("Atari.game=pong", "Replay.warmup_steps=200", "Experiment.log_period_steps=160")
_ROLLOUT = ("Atari.game=pong", "Experiment.log_period_steps=1024")


class Workload(NamedTuple):
    config: str
    bindings: Sequence[str]
    megaflops_a_step: float
    peer_envs: Sequence[int] = ()  # those that the peer is tried with; if none, stock layers are the baseline
    one_core: bool = False
    measured_from_step: int = 320  # by then, everything is compiled


def megaflops(layers: Sequence[int], samples: int, forwards: int) -> float:
    """Returns a step's arithmetic: acting, and for each sample that it replays, forward passes and a backward one."""
    forward = sum(layers)
    backward = 2 * sum(layers) - layers[0]
    return 2e-6 * (forward + samples * (forwards * forward + backward))


WORKLOADS = {
    "dqn": Workload("dqn", (*_REPLAY, *EQUAL_WORK), megaflops(NATURE, 8, 2), peer_envs=(1, 4, 16)),
    "ppo": Workload("ppo", _ROLLOUT, megaflops(NATURE, 4, 1), peer_envs=(8,), measured_from_step=2048),
    "pong_ddqn": Workload("pong_ddqn", _REPLAY, megaflops(SMALL, 8, 3)),
    "fast": Workload("fast", _REPLAY, megaflops(SMALL, 6, 2), one_core=True),
    "rainbow_data_efficient": Workload(
        "rainbow_data_efficient", _REPLAY, megaflops(DATA_EFFICIENT, 32, 3), one_core=True
    ),
}
