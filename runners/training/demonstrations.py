"""Replay.demonstrations: recorded episodes go into a new replay before the first step."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from agents.config import Config
from agents.experience import Memory
from agents.memory.replay import ReplayMemory
from agents.memory.streams import Rows
from envs.protocol import Spec
from envs.settings import InputError
from envs.words import counted
from runners.storage.recordings import find_recordings, read_recording
from runners.system.paths import shown

_BINDING = "Replay.demonstrations"
_GROUP_BYTES = 10**8  # of episodes that are held at once


def fill_replay(memory: Memory, config: Config) -> None:
    """Adds the recorded episodes. They are no steps of the run, so they shorten no warm-up and make no update due."""
    if not isinstance(memory, ReplayMemory) or not memory.settings.demonstrations:
        return
    settings, before = memory.settings, memory.steps
    paths = find_recordings(memory.settings.demonstrations, _BINDING)
    episodes = (_checked(read_recording(path, config, _BINDING), memory.streams.spec, shown(path)) for path in paths)
    try:
        for rows in _grouped(episodes):
            _share_among_streams(memory, rows)
    except MemoryError:
        raise InputError(
            f"{_BINDING}: the games in {settings.demonstrations} do not fit in memory beside the replay. "
            "Record shorter games, or lower Replay.capacity."
        ) from None
    added, memory.steps = memory.steps - before, before
    if added <= memory.reach_steps:
        raise InputError(f"{_BINDING}: {settings.demonstrations} holds {added} steps, too few for Replay.n_step.")
    kept = int(memory.streams.columns["is_start"].sum())
    note = f"{counted(len(paths), 'game')} from {settings.demonstrations}: {added:,} steps"
    if kept < added:
        note += f", of which Replay.capacity holds {kept:,}"
    memory.demonstrations_note = note


def _checked(rows: Rows, spec: Spec, path: object) -> Rows:
    """Returns an episode's rows in the replay's types. Refuses other shapes, as after a change to the env's code."""
    layout: dict[str, tuple[tuple[int, ...], str]] = {
        "frames": (spec.frame_shape, spec.dtype),
        "actions": ((spec.num_actions,), "float32") if spec.continuous else ((), "int32"),
        "rewards": ((), "float32"),
        **dict.fromkeys(("terminated", "game_over", "is_start"), ((), "bool")),
    }
    if spec.masked:
        layout["masks"] = ((spec.num_actions,), "bool")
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
    if spec.continuous:
        low, high = np.array((spec.action_low, spec.action_high), np.float32)
        taken = cast["actions"][cast["is_start"]]
    else:
        low, high = 0, spec.num_actions - 1
        taken = rows["actions"]  # before the cast, which could wrap a large one around
    if ((taken < low) | (taken > high)).any():
        raise InputError(f"{_BINDING}: {path} has an action out of range.")
    if not cast["game_over"][-1]:
        raise InputError(f"{_BINDING}: {path} has a game with no end.")
    return cast


def _grouped(episodes: Iterable[Rows]) -> Iterator[Rows]:
    """Yields whole episodes, joined end to end into groups of about 100 MB."""
    group: list[Rows] = []
    size_bytes = 0
    for episode in episodes:
        if size_bytes > _GROUP_BYTES:
            yield _joined(group)
            group, size_bytes = [], 0
        group.append(episode)
        size_bytes += episode["frames"].nbytes
    yield _joined(group)


def _joined(episodes: list[Rows]) -> Rows:
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}


def _share_among_streams(memory: ReplayMemory, rows: Rows) -> None:
    """Gives each stream an equal piece, since one long episode could overflow a stream while the others stay empty.

    A piece starts with the frames that its first stack needs, and ends with a closing row. Neither is ever sampled.
    """
    total, counts = len(rows["frames"]), memory.streams.counts
    streams = np.argsort(counts, kind="stable")[: max(1, total // (memory.reach_steps + 1))]
    length = math.ceil(total / len(streams))
    for offset in range(1 - memory.streams.spec.history, length + 1):
        positions = np.arange(len(streams)) * length + offset
        row = {name: column[positions % total] for name, column in rows.items()}  # before the first lies an end
        row["is_start"] &= (0 <= offset < length) & (positions < total)
        row["terminated"] &= row["is_start"]
        row["game_over"] |= offset == length
        memory.append(streams, row)
