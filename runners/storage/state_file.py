"""Nested state as one zip file: JSON for the structure, .npy for arrays, a CRC-32 on each. No pickle."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from envs.protocol import State
from runners import migrations
from runners.storage.atomic import atomic

_STRUCTURE, _ARRAY = "state.json", "__array__"

# What reading a damaged zip file can raise.
DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def write_state(path: Path, state: State) -> None:
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:

        def store(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            member = zipfile.ZipInfo(f"{len(archive.filelist)}.npy")
            # Weights do not compress, and trying takes seconds.
            member.compress_type = zipfile.ZIP_STORED if value.dtype == np.float32 else zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=True) as file:
                np.lib.format.write_array(file, value, allow_pickle=False)
            return {_ARRAY: member.filename}

        archive.writestr(_STRUCTURE, json.dumps({"format": migrations.FORMAT} | state, default=store))


def read_state(path: Path, arrays: bool = True) -> State:
    """Reads a checkpoint. Without `arrays`, it is quick, and a placeholder stands for each array."""
    with zipfile.ZipFile(path) as archive:

        def load(node: dict[str, Any]) -> Any:
            if _ARRAY not in node:
                return node
            with archive.open(node[_ARRAY]) as file:
                return np.lib.format.read_array(file, allow_pickle=False)

        structure = archive.read(_STRUCTURE)
        state = migrations.checkpoint(json.loads(structure), path)  # a newer format may store its arrays otherwise
        if not arrays:
            return state
        damaged = archive.testzip()
        if damaged:
            raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
        return migrations.checkpoint(json.loads(structure, object_hook=load), path)


def checkpoint_paths(folder: Path) -> list[Path]:
    """Returns the checkpoint files in `folder`, newest first."""
    found = (path for path in folder.glob("*.zip") if path.stem.isdecimal())
    return sorted(found, key=lambda path: int(path.stem), reverse=True)
