"""What the learner tells a new worker. A worker reads it before it may import Keras, and its roles do afterwards."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class WorkerConfig:
    """All that a worker knows of the run: it inherits nothing from the learner, and shares no disk with it."""

    config_text: str
    sources: dict[str, bytes]  # the user's own modules, by file name
    backend: str
    threads: int
    scaling: tuple[np.ndarray, ...] | None  # how the network scales its inputs, measured in random play
    warmup_policy: bytes | None  # the content of the policy file that plays the warm-up
    start_folder: str = "."  # the learner's working directory, which another node may lack
