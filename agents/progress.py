"""The counters and arrays that Qcade's own code keeps in the "progress" section of an agent's checkpoint."""

import dataclasses
from typing import Any, Generic, TypeVar

from envs.protocol import State
from envs.settings import InputError

Value = TypeVar("Value")


@dataclasses.dataclass
class Entry(Generic[Value]):
    """One value that checkpoints hold. Only its owner writes it, and it is left out of them while it is None."""

    value: Value
    default: Value  # what it becomes when a checkpoint without it is restored


class ProgressEntries:
    """An agent's entries, by their keys in a checkpoint. They share that flat dict with the user's `Agent.progress`."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry[Any]] = {}

    def declare(self, key: str, default: Value) -> Entry[Value]:
        """Returns a new entry that starts at `default`, for the caller to own."""
        if key in self._entries:
            raise ValueError(f"the progress entry {key!r} has an owner already")
        entry = Entry(default, default)
        self._entries[key] = entry
        return entry

    def merged_with(self, user_progress: State) -> State:
        """Returns the "progress" section of a checkpoint: the user's values, and each entry that is not None."""
        merged = dict(user_progress)
        for key, entry in self._entries.items():
            if key in user_progress:
                raise InputError(f"Qcade saves a value of its own as {key!r}. Choose another key in `self.progress`.")
            if entry.value is not None:
                merged[key] = entry.value
        return merged

    def restore(self, saved: State) -> State:
        """Sets every entry from the "progress" section of a checkpoint. Returns the rest, which is the user's."""
        for key, entry in self._entries.items():
            entry.value = saved.get(key, entry.default)
        return {key: value for key, value in saved.items() if key not in self._entries}
