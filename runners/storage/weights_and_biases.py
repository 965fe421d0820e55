"""A copy of the logs in Weights & Biases. Whatever fails there, training goes on."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from envs.literals import loosened
from runners.storage.local_paths import LocalPaths

_WAITS = dict.fromkeys(("init_timeout", "login_timeout", "finish_timeout"), 60)  # seconds
# By default, the library also sends the host's name, the command line, local paths and the git remote.
_PRIVATE = {
    **dict.fromkeys(("disable_code", "disable_git", "x_disable_meta", "x_disable_machine_info"), True),
    "x_save_requirements": False,
    "console": "off",
    "host": "unnamed",
    "program": "qcade",
}
_EXIT_CODES = {"finished": 0, "stopped": 255, "failed": 1}  # which it shows as finished, killed and failed


class WandbLogger:
    def __init__(self, project: str, folder: Path, run_id: str, bindings: Mapping[str, Any]) -> None:
        self._run: Any = None
        with self._guarded():
            import wandb

            entity, _, name = project.rpartition("/")
            local = LocalPaths()
            config = loosened(local.bindings(dict(bindings)))
            self._run = wandb.init(
                entity or None,
                name,
                folder,
                id=run_id,
                name=local.run_name(folder.resolve().name),
                config=config,
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(**_PRIVATE, **_WAITS),  # type: ignore[arg-type]
            )
            # Its own step may only rise, and ours goes back at a resume, and for a late evaluation.
            self._run.define_metric("*", step_metric="step")

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        if self._run:
            with self._guarded():
                self._run.log({"step": step, **values})

    def close(self, status: str) -> None:
        if self._run:
            with self._guarded():
                self._run.finish(_EXIT_CODES[status])

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            print(
                f"Note: Weights & Biases failed, and training goes on without it: {error}", file=sys.stderr, flush=True
            )
