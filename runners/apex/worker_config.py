"""What the learner tells a new worker."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class WorkerConfig:
    """All that a worker knows of the run: it inherits nothing from the learner, and shares no disk with it."""

    config_text: str
    sources: dict[str, bytes]  # of the user's modules
    backend: str
    threads: int
    scaling: tuple[np.ndarray, ...] | None
    warmup_policy: bytes | None
    start_folder: str = "."  # the learner's, which another node may lack
