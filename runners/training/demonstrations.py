"""Replay.demonstrations: recorded games go into a new replay before the first step."""

from collections.abc import Iterable, Iterator

import numpy as np

from agents.config import Config
from agents.experience import Memory
from agents.memory.replay import ReplayMemory
from agents.memory.streams import Rows
from envs.protocol import Spec
from envs.settings import InputError
from runners.storage.recordings import find_recordings, read_recording
from runners.system.paths import shown

_BINDING = "Replay.demonstrations"
_GROUP_BYTES = 10**8  # of games that are held at once


def fill_replay(memory: Memory, config: Config) -> None:
    """These rows are no steps of the run: they shorten no warm-up, and make no update due."""
    if not isinstance(memory, ReplayMemory) or not memory.settings.demonstrations:
        return
    settings, before = memory.settings, memory.steps
    paths = find_recordings(memory.settings.demonstrations, _BINDING)
    games = (_checked(read_recording(path, config, _BINDING), memory.streams.spec, shown(path)) for path in paths)
    try:
        for rows in _grouped(games):
            _spread(memory, rows)
    except MemoryError:
        raise InputError(
            f"{_BINDING}: the games in {settings.demonstrations} do not fit in memory beside the replay. "
            "Record shorter games, or lower Replay.capacity."
        ) from None
    added, memory.steps = memory.steps - before, before
    if added <= memory.reach_steps:
        raise InputError(f"{_BINDING}: {settings.demonstrations} holds {added} steps, too few for Replay.n_step.")
    kept = int(memory.streams.columns["is_start"].sum())
    overflow = f", of which Replay.capacity holds {kept:,}" * (kept < added)
    source = f"{len(paths)} game{'s' * (len(paths) > 1)} from {settings.demonstrations}"
    memory.demonstrations_note = f"{source}: {added:,} steps{overflow}"


def _checked(rows: Rows, spec: Spec, path: object) -> Rows:
    """The same protocol may give other shapes, if the env's code has changed. The first rows set the replay's types."""
    layout: dict[str, tuple[tuple[int, ...], str]] = {
        "frames": (spec.frame_shape, spec.dtype),
        "actions": ((spec.num_actions,), "float32") if spec.continuous else ((), "int32"),
        "rewards": ((), "float32"),
        **dict.fromkeys(("terminated", "game_over", "is_start"), ((), "bool")),
        **({"masks": ((spec.num_actions,), "bool")} if spec.masked else {}),
    }
    length = np.size(rows.get("game_over", ()))
    for name, (shape, dtype) in layout.items():
        column = rows.get(name, np.zeros(()))
        if not (length and column.shape == (length, *shape) and np.can_cast(column.dtype, dtype, "same_kind")):
            raise InputError(
                f"{_BINDING}: {path} does not fit this env: expected {name} of {dtype} {(length, *shape)}."
            )
    with np.errstate(over="ignore"):
        cast = {name: rows[name].astype(dtype, copy=False) for name, (_, dtype) in layout.items()}
    for name, column in cast.items():
        if column.dtype.kind == "f" and not np.isfinite(column).all():
            raise InputError(f"{_BINDING}: {path} has {name} that are not finite: NaN or an infinity.")
    low, high = np.array((spec.action_low, spec.action_high) if spec.continuous else (0, spec.num_actions - 1), "f4")
    taken = (cast if spec.continuous else rows)["actions"][cast["is_start"] | (not spec.continuous)]
    if ((taken < low) | (taken > high)).any():
        raise InputError(f"{_BINDING}: {path} has an action out of range.")
    if not cast["game_over"][-1]:
        raise InputError(f"{_BINDING}: {path} has a game with no end.")
    return cast


def _grouped(games: Iterable[Rows]) -> Iterator[Rows]:
    """Whole games, end to end."""
    group: list[Rows] = []
    size_bytes = 0
    for game in games:
        if size_bytes > _GROUP_BYTES:
            yield _joined(group)
            group, size_bytes = [], 0
        group.append(game)
        size_bytes += game["frames"].nbytes
    yield _joined(group)


def _joined(games: list[Rows]) -> Rows:
    return {name: np.concatenate([game[name] for game in games]) for name in games[0]}


def _spread(memory: ReplayMemory, rows: Rows) -> None:
    """Each stream takes an equal piece, since one long game could overflow a stream while the others stay empty.

    A piece starts with the frames that its first stack needs, and ends with a closing row. Neither is ever sampled.
    """
    total, counts = len(rows["frames"]), memory.streams.counts
    streams = np.argsort(counts, kind="stable")[: max(1, total // (memory.reach_steps + 1))]
    length = -(-total // len(streams))
    for offset in range(1 - memory.streams.spec.history, length + 1):
        positions = np.arange(len(streams)) * length + offset
        row = {name: column[positions % total] for name, column in rows.items()}  # before the first lies a game's end
        row["is_start"] &= (0 <= offset < length) & (positions < total)
        row["terminated"] &= row["is_start"]
        row["game_over"] |= offset == length
        memory.append(streams, row)
