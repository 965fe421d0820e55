"""What runs in each Ray process. It imports no Keras until it has chosen the backend."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runners.apex.worker_config import WorkerConfig
from runners.system import startup


class Worker:
    """One Ray process, in the role of an actor or of the evaluator.

    It builds its role on the first task, so that a failure reaches the learner as an error, and not as a death.
    """

    def __init__(self, worker_config: WorkerConfig, role: str, *arguments: Any) -> None:
        self._worker_config = worker_config
        self._role_name = role
        self._arguments = arguments
        self._role: Callable[..., Any] | None = None

    def work(self, *arguments: Any) -> Any:
        """Runs one task, and returns its result."""
        if self._role is None:
            self._role = self._build()
        return self._role(*arguments)

    def _build(self) -> Callable[..., Any]:
        """Starts the backend, rebuilds the run's config from its text, and returns the role."""
        worker_config = self._worker_config
        if os.path.isdir(worker_config.start_folder):  # where the config's relative paths lead
            os.chdir(worker_config.start_folder)
        startup.start_backend(worker_config.backend, worker_config.threads, gpu=-1)
        from runners.apex import roles
        from runners.config.gin_files import read_gin_files
        from runners.config.resolve import resolve

        with tempfile.TemporaryDirectory() as folder:
            for name, content in (worker_config.sources | {"config.gin": worker_config.config_text.encode()}).items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            bindings = read_gin_files([Path(folder, "config.gin")]).bindings
            config = resolve([binding._replace(inherited=True) for binding in bindings])
            return roles.ROLES[self._role_name](config, worker_config, *self._arguments)
