"""What one Ape-X actor and the learner cost, and from that, a projection to many actors. It starts a local Ray.

    python -m benchmarks.scaling --gin_file=pong_apex

Costs are CPU time, which other work on the machine changes little. The wall-clock lines need two idle cores.
"""

import argparse
import collections
import contextlib
import pickle
import time
from collections.abc import Iterator

import psutil

from runners.system import cluster, hardware, startup

ACTOR_COUNTS = (8, 64, 360)
LINK_BYTES_PER_SECOND = 125e6  # 1 Gbit/s


class Meter:
    """Adds up costs by name. `meter[name]` is that cost for one step."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = collections.defaultdict(float)
        self._steps: dict[str, float] = collections.defaultdict(float)

    def add(self, name: str, amount: float, steps: float) -> None:
        self._totals[name] += amount
        self._steps[name] += steps

    @contextlib.contextmanager
    def timing(self, name: str, steps: float) -> Iterator[None]:
        cpu = time.process_time()
        wall = time.monotonic()
        yield
        self.add(name, time.process_time() - cpu, steps)
        self.add(f"{name}, wall", time.monotonic() - wall, steps)

    def __getitem__(self, name: str) -> float:
        return self._totals[name] / self._steps[name]


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(gin_file: str, game: str, steps_a_round: int, rounds: int) -> Meter:
    from agents.algorithms.apex import Apex, SharedReplay
    from agents.memory.intake import Intake
    from agents.memory.replay import Replay
    from envs.game import Game
    from runners.apex.assembly import make_worker_config
    from runners.apex.remote import TASKS_PER_ACTOR, ActorPool
    from runners.apex.roles import Actor, ActorResult, weights_of
    from runners.config.command_line import game_binding
    from runners.config.gin_files import Binding, read_gin_files
    from runners.training.build import build_memory, prepare
    from runners.training.request import make_request

    request = make_request(read_gin_files([gin_file]), [game_binding(game), Binding("Apex.num_actors", 1)])
    config = request.config
    meter = Meter()
    apex = config[Apex]
    replay = config[Replay]
    num_envs = config[Game].num_envs
    agent, random_play, _ = prepare(config, 1, False, None)
    memory = build_memory(agent, num_envs)
    worker_config = make_worker_config(request, random_play)
    step = replay.warmup_steps
    assert isinstance(memory, SharedReplay)
    intake = Intake(memory, num_envs)
    local = Actor(config, worker_config, 0, seed=1)
    weights = weights_of(agent)
    chunk_steps = apex.chunk_steps * num_envs
    chunks = max(1, steps_a_round // chunk_steps)
    steps = chunks * chunk_steps
    meter.add("weight bytes", sum(array.nbytes for array in weights), apex.publish_period_steps)

    with cluster.connect(None, cpus=1):
        fleet = ActorPool(apex, worker_config, [0], lambda: step)

        def receive() -> ActorResult:
            fleet.publish(fleet.version + 1, weights_of(agent))  # new weights with every chunk: the worst case
            while (arrival := fleet.receive()) is None:
                pass
            assert arrival.result, "the actor died"
            return arrival.result

        fleet.publish(0, weights)
        fleet.start()
        receive()
        local(step, weights)
        on_ray = psutil.Process().children(recursive=True)  # the actor, and all of Ray's own processes
        for _ in range(rounds):  # in turns, so that both meet the same machine
            with meter.timing("actor without Ray", steps):
                for _ in range(chunks):
                    local(step, weights)
            deliveries = [receive() for _ in range(TASKS_PER_ACTOR + 1)]  # or it would start with a lead
            before = _cpu_seconds(on_ray)
            with meter.timing("receive", steps):
                deliveries += [receive() for _ in range(chunks)]
            meter.add("actor on Ray", _cpu_seconds(on_ray) - before, steps)
            meter.add("bytes", sum(len(pickle.dumps(one)) for one in deliveries), len(deliveries) * chunk_steps)
            with meter.timing("store", len(deliveries) * chunk_steps):
                for delivery in deliveries:
                    intake.extend(0, delivery.chunk.unpack(agent.spec))
                    while not intake.is_empty:
                        intake.feed()

    shape = (1, replay.batch_size)
    steps_a_call = replay.steps_per_update
    agent.learn(memory.sample(shape), step)  # traces
    for _ in range(max(3, int(steps_a_round / 8 / steps_a_call))):
        with meter.timing("sample", steps_a_call):
            batch = memory.sample(shape)
        with meter.timing("update", steps_a_call):
            memory.feedback(batch, agent.learn(batch, step))
    return meter


def report(meter: Meter) -> Iterator[str]:
    intake = meter["receive"] + meter["store"]
    yield f"Measured on {hardware.cpu_name()}, one thread a process; CPU microseconds a step"
    for name in ("actor without Ray", "actor on Ray", "receive", "store", "sample", "update"):
        yield f"  {name:<20}{1e6 * meter[name]:>10,.0f}"
    yield f"  Bytes a step: {meter['bytes']:,.0f} to the learner, {meter['weight bytes']:,.0f} of weights to each node"
    yield f"  Intake limit: {1 / intake:,.0f} steps/s"
    by_cpu = meter["actor without Ray"] / meter["actor on Ray"]
    by_clock = meter["actor without Ray, wall"] / meter["receive, wall"]
    yield f"  One actor on Ray, against the same loop without: {by_cpu:.0%} by CPU time, {by_clock:.0%} by the clock"
    yield "Projection, in steps/s, with a core for each actor"
    learners = {
        "one core learns": {"updates": 1 / (intake + meter["sample"] + meter["update"])},
        "free updates": {"sampling and intake": 1 / (intake + meter["sample"])},
        "no updates": {"intake": 1 / intake},
    }
    for actors in ACTOR_COUNTS:
        limits = {"actors": actors / meter["actor on Ray"], "a 1 Gbit/s link": LINK_BYTES_PER_SECOND / meter["bytes"]}
        yield f"  {actors} actors could play {limits['actors']:,.0f}"
        for learner, own in learners.items():
            cause, speed = min((limits | own).items(), key=lambda limit: limit[1])
            yield f"    {learner:<18}{speed:>10,.0f}, limited by {cause}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gin_file", default="pong_apex")
    parser.add_argument("--game", default="pong")
    parser.add_argument("--steps", type=int, default=2000, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    startup.start_backend(None, threads=1, gpu=-1)
    print(*report(measure(arguments.gin_file, arguments.game, arguments.steps, arguments.rounds)), sep="\n")


if __name__ == "__main__":
    main()
