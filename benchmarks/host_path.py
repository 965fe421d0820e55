"""What the host's own thread spends on a step of `btr` at 128 envs, with no network: the ceiling of any GPU."""

import collections
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from agents.config import Config
from agents.experience import Decision, Lesson
from agents.memory.device import Stacks
from agents.memory.replay import Replay, ReplayMemory
from envs.atari import Atari

GAME = Atari(game="qbert", num_envs=128, sticky_probability=0.25, reseed_after_steps=32_000)
REPLAY = Replay(capacity=100_000, warmup_steps=2000, batch_size=256, steps_per_update=64, n_step=3, prioritized=True)
PARTS = ("Gathering batches", "Acting's stacks", "`Env.receive`", "`memory.add`", "Priorities")


class CountingBuffer:
    """Stands in for a device's buffer, and counts what would cross to it."""

    sent_bytes = 0

    def write(self, rows: np.ndarray, frames: np.ndarray) -> None:
        self.sent_bytes += rows.nbytes + frames.nbytes

    def copy(self, rows: np.ndarray, source_rows: np.ndarray) -> None:
        self.sent_bytes += rows.nbytes + source_rows.nbytes

    def read(self, rows: np.ndarray) -> np.ndarray:
        raise AssertionError("frames never come back")

    def send(self, *arrays: Any) -> None:
        self.sent_bytes += sum((x.rows if isinstance(x, Stacks) else x).nbytes for x in arrays if hasattr(x, "shape"))


def measure(store: str, iterations: int) -> str:
    env = GAME.build(GAME.num_envs)
    buffer = CountingBuffer()
    random = np.random.default_rng(0)
    memory = ReplayMemory(Config([REPLAY]), env.spec, env.num_envs, discount=0.99, seed=0, schedule_steps=10**6)
    device = memory.use_device(lambda shape, dtype: buffer) if store == "device" else None
    spent: dict[str, float] = collections.defaultdict(float)

    def timed(name: str, function: Callable[..., Any], clock: Callable[[], float] = time.thread_time) -> Any:
        def call(*arguments: Any) -> Any:
            started = clock()
            result = function(*arguments)
            spent[name] += clock() - started
            return result

        return call

    env.reset(0)
    simulator: Any = env.simulator
    simulator.reset = timed("within", timed("Resets", simulator.reset, time.process_time))
    simulator.receive = timed("within", simulator.receive)  # it only waits for the emulator's threads
    memory.add(env.observation, Decision(np.zeros(env.num_envs, int)), env.step(np.zeros(env.num_envs, int)))
    memory.streams.columns["frames"].fill(0)  # a replay pays for fresh pages only until it is full
    for _ in range(iterations):
        observation = env.observation
        actions = random.integers(env.spec.num_actions, size=env.num_envs)
        buffer.send(*timed(PARTS[1], device.show if device else tuple)(observation))
        env.send(actions)
        for batch in timed(PARTS[0], list)(memory.due_batches(0)):
            buffer.send(*batch)
            memory.feedback(batch, Lesson(2, {}, random.random(batch.actions.shape)))
        transition = timed(PARTS[2], env.receive)()
        timed(PARTS[4], memory.read_errors)()
        timed(PARTS[3], memory.add)(observation, Decision(actions), transition)
    env.close()
    spent[PARTS[2]] -= spent["within"]
    steps = iterations * env.num_envs
    times = [spent[part] for part in PARTS]
    cells = [f"{1e6 * seconds / steps:.1f}" for seconds in (*times, sum(times), spent["Resets"])]
    return f"| {store} | {' | '.join(cells)} | {buffer.sent_bytes / steps / 1e3:.1f} KB |"


if __name__ == "__main__":
    print(f"| µs a step, by store | {' | '.join(PARTS)} | In all | Resets | To the device |\n|---{'|--:' * 8}|")
    for store in ("host", "device"):
        print(measure(store, 600), flush=True)
