"""Recorded episodes: one .npz file each, with replay's own rows and the protocol that they were played under."""

import contextlib
import json
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from agents.config import Config
from agents.experience import Decision
from agents.memory.streams import Rows, closing_rows, to_rows
from envs.filters import Filters
from envs.game import Game
from envs.literals import loosened
from envs.protocol import Observation, Spec, Transition
from envs.roles import TRAINING_FIELDS
from envs.settings import InputError
from envs.words import counted
from runners import migrations
from runners.storage.archives import open_archive
from runners.storage.atomic import atomic
from runners.storage.state_file import DAMAGE
from runners.system.hardware import available_memory_bytes, show_bytes
from runners.system.paths import fixed, shown

_HEADER = "qcade"
_COPIES = 3  # of a game, on its way into the replay
# These change no row: a row holds one raw frame, and games may start and stop anywhere.
_FREE_FIELDS = TRAINING_FIELDS | {
    *("history", "noop_max", "random_start_steps", "fire", "max_episode_frames", "max_episode_steps")
}


def protocol_of(config: Config, training: bool) -> dict[str, Any]:
    """Returns every setting that shapes a step's observation, action and reward, as JSON holds it."""
    prefix, filters = f"{type(config[Game]).__name__}.", config.get(Filters)
    values = {name: value for name, value in config.bindings().items() if name.startswith(prefix)}
    values = {name: value for name, value in values.items() if name.removeprefix(prefix) not in _FREE_FIELDS}
    values["Filters"] = [repr(step) for step in filters.chain(training)] if filters else []
    return dict(loosened(values))


class Recorder:
    """Writes the episodes of every env. An episode's rows wait on disk, so RAM does not grow with its length."""

    def __init__(self, folder: Path, spec: Spec, protocol: dict[str, Any], player: str) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(f"--record={folder} cannot be written: {error.strerror}.") from None
        self.folder, self.games, self.steps = folder, 0, 0
        self.failure: str | None = None  # a full disk ends the recording, not the games
        self._spec, self._header = spec, {"format": migrations.FORMAT, "player": player, "protocol": protocol}
        self._stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"  # so that no earlier game is replaced
        self._spools: dict[int, IO[bytes]] = {}
        self._row = np.dtype([])
        self._newest: Observation | None = None

    def add(self, observation: Observation, transition: Transition, included: np.ndarray) -> None:
        """Records one step of the envs where `included`, an [env] array, is True."""
        if self.failure:
            return
        self._newest = transition.successor
        with self._writing():
            for envs, rows in to_rows(self._spec, observation, Decision(transition.actions), transition):
                kept = included[envs]
                self._spool(envs[kept], {name: column[kept] for name, column in rows.items()})
            for episode in transition.episodes:
                if included[episode.env]:
                    self._write(episode.env, episode.score)

    def close(self) -> None:
        """Writes the episodes that were left unfinished, as if a time limit had cut them."""
        with self._writing():
            for env in list(self._spools):
                assert self._newest
                rows = closing_rows(self._spec, self._newest)
                self._spool(np.array([env]), {name: column[[env]] for name, column in rows.items()})
                self._write(env, None)

    def summary(self) -> str:
        return f"Recorded: {counted(self.games, 'game')}, {self.steps:,} steps, in {shown(self.folder)}"

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = f"writing to {self.folder} failed: {error}."
            self._spools.clear()

    def _spool(self, envs: np.ndarray, rows: Rows) -> None:
        """Appends one row to the temporary file of each of `envs`."""
        if not self._row.names:
            self._row = np.dtype([(name, column.dtype, column.shape[1:]) for name, column in rows.items()])
        records = np.zeros(len(envs), self._row)
        for name, column in rows.items():
            records[name] = column
        for env, record in zip(envs.tolist(), records, strict=True):
            if env not in self._spools:
                self._spools[env] = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
            self._spools[env].write(record.tobytes())

    def _write(self, env: int, score: float | None) -> None:
        with self._spools.pop(env) as spool, atomic(self.folder / f"{self._stem}-{self.games + 1:04}.npz") as temporary:
            spool.seek(0)
            records = np.fromfile(spool, self._row)
            columns: dict[str, Any] = {name: records[name] for name in self._row.names or ()}
            columns[_HEADER] = json.dumps(self._header | {"score": score})
            np.savez_compressed(temporary, **columns)
        self.games, self.steps = self.games + 1, self.steps + int(records["is_start"].sum())


def find_recordings(name: str, binding: str) -> Sequence[Path]:
    """Returns the recordings in a folder and its sub-folders, oldest first, or the one that `name` is."""
    path = fixed(name)
    found = [path] if path.is_file() else sorted(path.rglob("[!.]*.npz"))
    if not found:
        problem = "holds no recorded games" if path.is_dir() else "does not exist"
        raise InputError(f"{binding}: {name} {problem}. `qcade play --record=D` and `--eval --record=D` make them.")
    return found


def read_recording(path: Path, config: Config, binding: str) -> Rows:
    """Returns one episode's rows. Refuses an episode that was played under another protocol."""
    origin = f"{binding}: {shown(path)}"
    try:
        with open_archive(path, binding) as archive, contextlib.closing(np.load(path, allow_pickle=False)) as arrays:
            needed = _COPIES * sum(member.file_size for member in archive.infolist())
            available = available_memory_bytes()
            if needed > available:
                raise InputError(
                    f"{origin} needs {show_bytes(needed)} of memory to be read, and {show_bytes(available)} is "
                    "available. Record shorter games, or lower Replay.capacity."
                )
            header = migrations.recording_header(json.loads(arrays[_HEADER].item()), path)
            _check_protocol(header["protocol"], config, origin)
            return {name: arrays[name] for name in arrays if name != _HEADER}
    except (*DAMAGE, TypeError, AttributeError, MemoryError) as error:  # the last, if an array claims a false size
        raise InputError(f"{origin} is cut short, damaged, or no Qcade recording ({error}).") from None


def _check_protocol(theirs: dict[str, Any], config: Config, origin: str) -> None:
    game, ours = config[Game], protocol_of(config, training=True)
    played = theirs.get("Atari.game") or theirs.get("Gym.game")
    if played is None:
        raise ValueError("its protocol names no game")
    if played != game.game:
        raise InputError(f"{origin} is a game of {played}, and this run plays {game.game}.")
    if "Gym.revision" in theirs and not game.reads_otherwise_at(theirs["Gym.revision"]):
        del ours["Gym.revision"]
    # A setting that only one side has is one that the other's settings leave unused.
    names = [name for name in ours if name in theirs and theirs[name] != ours[name]]
    if names:
        differences = "".join(f"  {name} was {theirs[name]!r}, and is {ours[name]!r} here\n" for name in names)
        raise InputError(
            f"{origin} was recorded under another protocol:\n{differences}"
            "Record with this run's --gin_file, or train with the recording's settings."
        )
