"""One run of a sweep, as plain data that can cross to another process or machine."""

import dataclasses
import enum
from pathlib import Path

JOBS_FOLDER = "jobs"
LOGS_FOLDER = "logs"
ShippedConfigs = dict[str, dict[str, str]]  # by config, the text of each binding's value


class JobState(enum.StrEnum):
    """Where a job stands. The live table lists jobs in this order."""

    RUNNING = "running"
    FAILED = "failed"
    WAITING = "waiting"
    STOPPED = "stopped"
    PRUNED = "pruned"
    FINISHED = "finished"


@dataclasses.dataclass(eq=False)
class Job:
    """What one run needs in order to start, and where it stands in this launch."""

    name: str  # of its run folder
    sweep_dir: Path  # absolute
    config_name: str
    config_text: str  # resolved, so that editing a gin file does not change the runs that still wait
    sources: dict[str, bytes]  # the user's modules, for the same reason
    python_path: list[str]  # where those came from, for whatever they import later
    seed: int
    steps: int
    threads: int
    actor_cores: int  # of Ape-X's actors or of Gym.processes, besides the learner's threads
    memory_bytes: int
    disk_bytes: int
    flags: list[str]  # for runners.train
    has_actors: bool = False  # Ape-X's, which need a Ray of their own
    gpu_bytes: int = 0  # an estimate, with its frames
    shipped_configs: ShippedConfigs = dataclasses.field(default_factory=dict)  # that it was resolved from
    state: JobState = JobState.WAITING
    place: str = ""  # the node or GPU that it runs on
    failure: str = ""
    game: str = ""
    eval_period_steps: int = 0
    pruned: bool = False  # a search has given its trial up

    @property
    def cores(self) -> int:
        return self.threads + self.actor_cores

    @property
    def run_dir(self) -> Path:
        return self.sweep_dir / self.name

    @property
    def gin_file(self) -> Path:
        return self.sweep_dir / JOBS_FOLDER / self.name / f"{self.config_name}.gin"

    @property
    def log(self) -> Path:
        return self.sweep_dir / LOGS_FOLDER / f"{self.name}.log"

    def fail(self, reason: str) -> None:
        self.state = JobState.FAILED
        self.failure = reason

    def train_flags(self) -> list[str]:
        return [f"--gin_file={self.gin_file}", f"--run_dir={self.run_dir}", f"--threads={self.threads}", *self.flags]
