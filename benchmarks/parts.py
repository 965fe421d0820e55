"""Where a step's time goes, and what a full replay of a million steps costs. Needs 9 GB and an idle machine."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.workloads import EQUAL_WORK
from runners.system import hardware, startup

THREADS = hardware.usable_cores()


def milliseconds(function: Callable[[], Any], repeats: int = 30) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def warm_loop(config: str, bindings: Sequence[str], warmup_steps: int = 320) -> Any:
    from runners.config.command_line import parse_parameter
    from runners.config.gin_files import read_gin_files
    from runners.config.resolve import resolve
    from runners.training.build import build_trainer

    overrides = [parse_parameter(text) for text in (*bindings, f"Replay.warmup_steps={warmup_steps}")]
    loop, _ = build_trainer(resolve(read_gin_files([config]).bindings, overrides), THREADS)
    loop.start()
    while loop.step < warmup_steps + 100:
        loop.iterate()
    return loop


def time_parts(name: str, loop: Any) -> None:
    memory = loop.memory
    agent = loop.agent
    env = loop.env
    shape = (memory.updates_a_call, memory.settings.batch_size)
    batch = memory.sample(shape)
    actions = np.zeros(env.num_envs, np.int32)
    parts = {
        "whole iteration": milliseconds(loop.iterate),
        f"{shape[0]} updates alone": milliseconds(lambda: np.asarray(agent.learn(batch, 0).errors)),
        "sampling": milliseconds(lambda: memory.sample(shape)),
        "acting": milliseconds(lambda: agent.act(env.observation, 0)),
        "emulator alone": milliseconds(lambda: env.step(actions)),
    }
    print(f"{name}, ms for {env.num_envs} steps: {', '.join(f'{k} {v:.2f}' for k, v in parts.items())}", flush=True)


def replay_of(loop: Any, capacity: int, prioritized: bool, shared: Any = None) -> Any:
    """Returns a full replay that repeats the loop's real frames, since playing a million steps would take minutes."""
    from agents.config import Config
    from agents.memory.replay import Replay, ReplayMemory

    source = loop.memory.streams
    width = loop.env.num_envs
    settings = Replay(**loop.memory.settings.literals() | {"capacity": capacity, "prioritized": prioritized})
    memory = ReplayMemory(Config([settings]), source.spec, width, discount=0.99, seed=0, schedule_steps=1)
    if shared:
        memory.streams.columns = shared.streams.columns
    streams = np.arange(width)
    played = source.counts.min()
    for position in range(memory.streams.slots):
        index = source.index(streams, np.full(width, position % played))
        memory.append(streams, {name: column[index] for name, column in source.columns.items() if name != "ages"})
    memory.updates += memory.updates_due
    return memory


def time_replay(loop: Any) -> None:
    from runners.storage.checkpoints import Checkpoints

    memories = {"100k": replay_of(loop, 100_000, False), "1M": replay_of(loop, 1_000_000, False)}
    memories["1M, prioritized"] = replay_of(loop, 1_000_000, True, shared=memories["1M"])
    times: dict[str, list[float]] = {name: [] for name in memories}
    for _ in range(5):  # in turns, so that drift hits all alike
        for name, memory in memories.items():
            loop.memory = memory
            times[name].append(milliseconds(loop.iterate, 12))
    print(
        f"An iteration with a full replay, ms: {', '.join(f'{k} {statistics.median(v):.2f}' for k, v in times.items())}"
    )

    streams = memories["1M"].streams
    process = psutil.Process()
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = Checkpoints(Path(folder), 2)
        before = process.memory_info().rss
        for label in ("all 1M steps", "the next 100k steps"):
            state = {"agent": loop.agent.state(), "memory": memories["1M"].state(), "loop": loop.state()}
            started = time.perf_counter()
            checkpoints.save(int(streams.counts.sum()), state, streams)
            size = sum(path.stat().st_size for path in Path(folder).rglob("*.z*"))
            print(f"Saving {label}: {time.perf_counter() - started:.2f} s; {size / 1e6:.0f} MB on disk", flush=True)
            streams.counts += 100_000 // len(streams.counts)  # as if that many rows had been overwritten
        print(f"Resident memory grew by {(process.memory_info().rss - before) / 1e6:.0f} MB while saving")


def main() -> None:
    started = time.perf_counter()
    startup.start_backend(None, THREADS)
    print(f"Importing the backend: {time.perf_counter() - started:.1f} s")
    from envs.atari import Atari

    print(
        f"Building and seeding 16 envs: {milliseconds(lambda: Atari().build(16, (), THREADS).reset(0), 1) / 1e3:.1f} s"
    )
    with contextlib.closing(warm_loop("dqn", EQUAL_WORK)) as loop:
        time_parts("Equal work", loop)
    with contextlib.closing(warm_loop("pong_ddqn", [], warmup_steps=16_000)) as loop:
        time_parts("pong_ddqn", loop)
        time_replay(loop)


if __name__ == "__main__":
    main()
