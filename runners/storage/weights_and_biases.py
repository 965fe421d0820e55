"""A copy of the logs in Weights & Biases. Whatever fails there, training goes on."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_WAIT_SECONDS = 60


class Mirror:
    def __init__(self, project: str, folder: Path, run_id: str, bindings: Mapping[str, Any]) -> None:
        self._run: Any = None
        with self._guarded():
            import wandb

            entity, _, name = project.rpartition("/")
            waits = dict.fromkeys(("init_timeout", "login_timeout", "finish_timeout"), _WAIT_SECONDS)
            self._run = wandb.init(
                entity or None,
                name,
                folder,
                id=run_id,
                name=folder.resolve().name,
                config=dict(bindings),
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(console="off", **waits),  # type: ignore[arg-type]
            )
            # Its own step may only rise, and ours goes back at a resume, and for a late evaluation.
            self._run.define_metric("*", step_metric="step")

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        if self._run:
            with self._guarded():
                self._run.log({"step": step, **values})

    def close(self) -> None:
        if self._run:
            with self._guarded():
                self._run.finish()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            print(
                f"Note: Weights & Biases failed, and training goes on without it: {error}", file=sys.stderr, flush=True
            )
