"""The one reader of run.json and config.gin. It needs no Keras, so the report uses it too."""

import json
from pathlib import Path
from typing import Any

from envs.settings import InputError
from runners.config.gin_files import read_gin_files
from runners.system.paths import fixed, shown

FORMAT = 1  # of run.json, sweep.json, checkpoints and policies
RECORD, CONFIG = "run.json", "config.gin"
_REQUIRED = {"status": str, "step": int, "steps": int, "seed": int, "agent": str, "game": str, "protocol": dict}
_OPTIONAL = {
    **dict.fromkeys(("name", "backend"), str),
    **dict.fromkeys(("seconds", "frames_per_step"), float),
    **dict.fromkeys(("code", "modules", "packages", "hardware"), dict),
    "episodes": int,
    "neutral_bindings": list,
}


class DamagedRun(InputError):
    """Its message is a short reason, which names the file but not the folder."""


def check_format(version: Any, path: Path) -> None:
    if not isinstance(version, int) or version > FORMAT:
        raise InputError(f"{path} has format {version}, and this Qcade reads up to format {FORMAT}. Upgrade Qcade.")


def read_record(folder: Path) -> dict[str, Any]:
    """run.json, with an empty value for each optional key that it lacks."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except OSError as error:
        raise DamagedRun(f"{RECORD} cannot be read ({error.strerror})") from None
    except (ValueError, RecursionError):
        raise DamagedRun(f"{RECORD} is not valid JSON") from None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise DamagedRun(f"{RECORD} has no format number")
    check_format(record["format"], folder / RECORD)
    return checked(record)


def checked(record: dict[str, Any]) -> dict[str, Any]:
    for key, kind in (_REQUIRED | _OPTIONAL).items():
        if key in _OPTIONAL and record.get(key) is None:
            record[key] = kind()
        if not isinstance(record.get(key), (int, float) if kind is float else kind):
            raise DamagedRun(f"{RECORD} has no valid {key!r}")
    return {"recent_score": None} | record


def read_bindings(folder: Path) -> dict[str, Any]:
    """config.gin by name, with `"import module": True` for each import. Nothing is imported."""
    path = folder / CONFIG
    try:
        path.stat()  # or a shipped config of a like name would be suggested
        files = read_gin_files([path], run_imports=False)
    except OSError as error:
        raise DamagedRun(f"{CONFIG} cannot be read ({error.strerror})") from None
    except InputError as error:
        raise DamagedRun(str(error).replace(str(shown(fixed(path))), CONFIG).rstrip(".")) from None
    if not files.bindings:
        raise DamagedRun(f"{CONFIG} has no bindings")
    return {f"import {module}": True for module in files.imports} | {b.name: b.value for b in files.bindings}
