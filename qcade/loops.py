"""Loops outside a launch: opened from a run folder, read as arrays, or saved as a policy."""

import contextlib
import os
import warnings
from pathlib import Path

import numpy as np

from envs.settings import InputError
from runners.config.resolve import resolve
from runners.storage import policies
from runners.storage.checkpoints import Checkpoints
from runners.storage.folder import RunFolder
from runners.system import hardware
from runners.system.paths import anchored
from runners.training.build import build_trainer
from runners.training.loop import Loop, restore_trainer, streams_of
from runners.training.memory_estimates import check_memory


@anchored()
def open_run(run_dir: str | Path, eager: bool = False, *, allow_imports: bool = False) -> Loop:
    """Returns the loop of a run's newest checkpoint: weights, optimizer, replay and episodes. It writes no file."""
    folder = RunFolder(Path(run_dir))
    checkpoints = Checkpoints(folder.checkpoints)
    state = checkpoints.newest(warnings.warn) if folder.read_record() else None
    if not state:
        raise InputError(f"{folder.path} holds no checkpoint of a run.")
    config = resolve(folder.open_config(allow_imports, keep_loaded=True).bindings)
    check_memory(config)
    loop, _ = build_trainer(config, hardware.usable_cores(), eager, state)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(loop.close)
        reason = restore_trainer(loop, state, checkpoints)
        if reason:
            warnings.warn(f"The games are not those that the run was playing: {reason}.", stacklevel=2)
        on_failure.pop_all()
    return loop


def replay_arrays(loop: Loop, newest: int | None = None) -> dict[str, np.ndarray]:
    """Returns the steps in replay, or the `newest` of them, by env and then by time. Each array is `[step, ...]`."""
    if newest is not None and not (isinstance(newest, (int, float, np.integer)) and newest >= 1 and newest % 1 == 0):
        raise InputError(f"newest = {newest!r}: expected a whole number of at least 1.")
    streams = streams_of(loop.memory)
    if streams is None or not streams.columns:
        raise InputError("This loop has no replay, or nothing in it yet.")
    # A step needs its whole stack, and the row after it.
    first = np.maximum(0, streams.counts - streams.slots + streams.spec.history - 1)
    stop = streams.counts - 1
    envs = np.repeat(np.arange(len(stop)), np.maximum(0, stop - first))
    positions = np.concatenate([np.arange(*span) for span in zip(first, stop, strict=True)])
    chosen = np.flatnonzero(streams.columns["is_start"][streams.index(envs, positions)])
    if newest is not None:
        chosen = np.sort(chosen[np.argsort((stop[envs] - positions)[chosen], kind="stable")[: int(newest)]])
    needed = 2 * len(chosen) * streams.spec.history * streams.spec.frame_bytes
    if needed > hardware.available_memory_bytes():
        raise InputError(f"{len(chosen):,} steps take {hardware.show_bytes(needed)} as arrays. Give a lower `newest`.")
    envs, positions = envs[chosen], positions[chosen]
    rows, next_rows = streams.index(envs, positions), streams.index(envs, positions + 1)
    columns = streams.columns
    return {
        "envs": envs,
        "observations": np.asarray(streams.observations(envs, positions)),
        **{name: columns[name][rows] for name in ("actions", "rewards", "terminated", "masks") if name in columns},
        "truncated": ~columns["is_start"][next_rows],
        "next_observations": np.asarray(streams.observations(envs, positions + 1)),
    }


def save_policy(loop: Loop, path: str | Path) -> Path:
    """Saves the loop's policy as a file that load, evaluate, --eval, export and Transfer.policy all take."""
    if not (isinstance(path, (str, os.PathLike)) and Path(path).suffix == ".keras"):
        raise InputError(f"path = {path!r}: expected the name of a .keras file.")
    file = Path(path).expanduser()
    policies.save_policy(loop.agent, loop.step, file)
    return file
