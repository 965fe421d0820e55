"""Checkpoints. Each is one state file, plus chunks of replay that it shares with its neighbours."""

import contextlib
import functools
import hashlib
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from agents.memory.streams import Streams
from envs.protocol import State
from envs.settings import InputError
from runners.storage.atomic import atomic, writing
from runners.storage.state_file import DAMAGE, checkpoint_paths, read_state, write_state

COMPRESSION_LEVEL = 1


class Checkpoints:
    def __init__(self, folder: Path, kept: int = 2) -> None:
        self.folder = folder
        self._replay_folder = folder / "replay"
        self._kept = kept
        self._chunks: list[dict[str, Any]] = []  # oldest first

    def paths(self) -> list[Path]:
        """Returns the checkpoint files, newest first."""
        return checkpoint_paths(self.folder)

    @writing()
    def save(self, step: int, state: State, streams: Streams | None, prune: bool = True) -> None:
        """Writes `state`, and the rows of `streams` that no chunk holds yet. With `prune`, old checkpoints go."""
        chunks = [] if streams is None else self._extended(streams)
        write_state(self.folder / f"{step}.zip", state | {"chunks": chunks})
        self._chunks = chunks
        if prune:
            self._prune()

    def newest(self, warn: Callable[[str], None]) -> State | None:
        """Returns the newest checkpoint that is whole, or else the newest whose only damage is in its replay.

        Its `memory` is None if the replay was dropped, and its `lost_chunks` lists the damaged chunks. Returns None if
        there is no checkpoint.
        """
        problems, partial = [], None
        is_whole = functools.cache(self._is_whole)
        for path in self.paths():
            try:
                state: State = read_state(path) | {"lost_chunks": []}
                if state["chunks"] and not self._replay_folder.exists():
                    return state | {"memory": None, "chunks": []}
                lost = [chunk for chunk in state["chunks"] if not is_whole(chunk["file"], chunk["sha256"])]
            except DAMAGE as error:
                problems.append(f"{path} is damaged ({error})")
                continue
            if not lost:
                for problem in problems:
                    warn(f"{problem}; continuing from {path.name}.")
                return state
            names = ", ".join(f"replay/{chunk['file']}" for chunk in lost)
            problems.append(f"{path} is damaged (the checksum of {names} is wrong)")
            if partial is None:
                partial = (state | {"lost_chunks": lost}, path, list(problems))
        if partial:
            state, path, problems = partial
            warn(f"{'; '.join(problems)}. Continuing from {path.name}, with its weights and the rest of its replay.")
            return state
        if problems:
            raise InputError(f"{'; '.join(problems)}. Restore the files from a backup, or start again with --fresh.")
        return None

    def load_replay(self, state: State, streams: Streams) -> None:
        """Decompresses a checkpoint's chunks straight into the replay's own arrays."""
        for chunk in (chunk for chunk in state["chunks"] if chunk not in state["lost_chunks"]):
            with zstandard.open(self._replay_folder / chunk["file"], "rb") as file:
                for view in streams.views(np.array(chunk["starts"]), np.array(chunk["stops"])):
                    while len(view):
                        count = file.readinto(view)
                        if not count:
                            raise EOFError(f"{chunk['file']} ends too soon")
                        view = view[count:]
        for chunk in state["lost_chunks"]:
            streams.forget(np.array(chunk["starts"]), np.array(chunk["stops"]))
        self._chunks = [] if state["lost_chunks"] else state["chunks"]  # rows have changed, so all are saved anew

    def _is_whole(self, name: str, digest: str) -> bool:
        try:
            return _digest(self._replay_folder / name) == digest
        except OSError:
            return False

    @writing()
    def discard_after(self, step: int) -> None:
        for path in self.paths():
            if int(path.stem) > step:
                path.unlink()

    @writing()
    def drop_replay(self) -> None:
        if self._replay_folder.exists():  # renamed first: half a folder would read as damage
            shutil.rmtree(self._replay_folder.rename(self.folder / f"dropped-{uuid.uuid4().hex}"))

    def _extended(self, streams: Streams) -> list[dict[str, Any]]:
        """Writes a chunk with the rows that are new, and returns all the chunks that now hold the replay."""
        oldest = np.maximum(0, streams.counts - streams.slots)
        starts = np.maximum(oldest, self._chunks[-1]["stops"] if self._chunks else 0)
        chunks = [chunk for chunk in self._chunks if (np.array(chunk["stops"]) > oldest).any()]
        if (starts == streams.counts).all():
            return chunks
        path = self._replay_folder / f"{streams.counts.sum()}-{uuid.uuid4().hex[:8]}.zst"
        compressor = zstandard.ZstdCompressor(COMPRESSION_LEVEL)
        with atomic(path) as temporary, zstandard.open(temporary, "wb", compressor) as file:
            for view in streams.views(starts, streams.counts):
                file.write(view)
        new = {"file": path.name, "sha256": _digest(path), "starts": starts.tolist(), "stops": streams.counts.tolist()}
        return [*chunks, new]

    def _prune(self) -> None:
        """Deletes all but the newest checkpoints, and then the chunks that none of those needs."""
        paths, needed = self.paths(), {chunk["file"] for chunk in self._chunks}
        for path in paths[self._kept :]:
            path.unlink()
        for path in paths[: self._kept]:
            with contextlib.suppress(*DAMAGE):
                needed |= {chunk["file"] for chunk in read_state(path, arrays=False)["chunks"]}
        for path in self._replay_folder.glob("*.zst"):
            if path.name not in needed:
                path.unlink()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
