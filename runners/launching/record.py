"""What run.json says about a run."""

import contextlib
import importlib.metadata
import json
import platform
import subprocess
from typing import Any

import keras

from agents import backend
from envs.game import Game
from envs.literals import loosened
from runners.config import shipped
from runners.config.experiment import Experiment
from runners.launching.fingerprints import own_parts_digest, qcade_digest
from runners.requests.request import Request
from runners.system import hardware

_PACKAGES = ("qcade", "keras", "ale-py", "gymnasium", "numpy")


def new_record(request: Request, threads: int, kernels: str = "stock") -> dict[str, Any]:
    config, name = request.config, keras.backend.backend()
    experiment, game, packages = config[Experiment], config[Game], {}
    for package in (*_PACKAGES, name):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[package] = importlib.metadata.version(package)
    record = {
        "status": "running",
        "step": 0,
        "steps": experiment.steps,
        "seconds": 0,
        "cpu_seconds": 0,
        "episodes": 0,
        "recent_score": None,
        "name": request.name,
        "recipes": request.copies,
        "agent": experiment.agent,
        "game": game.game,
        "seed": experiment.seed,
        "protocol": {"env": type(game).__name__} | loosened(game.literals()),
        "frames_per_step": game.frame_skip,
        "neutral_bindings": list(config.bindings(neutral=True)),
        "backend": name,
        "code": {"version": packages.get("qcade"), "commit": _commit(), "digest": qcade_digest()},
        "modules": request.code.hashes,
        # Where a gin file imported them, their files are compared instead.
        "own_parts": None if request.code.sources else own_parts_digest(config),
        "packages": {"python": platform.python_version()} | packages,
        "hardware": {
            "cpu": hardware.cpu_name(),
            "threads": backend.threads() or threads,
            "gpu": next(iter(backend.current().gpus()), None),
            "kernels": kernels,
            "platform": platform.platform(),
        },
        "bit_exact": not backend.current().gpus(),  # nothing asks a GPU for kernels that repeat
    }
    return dict(json.loads(json.dumps(record)))  # as it will read back


def exactness_changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Differences between two records that change what is learned, if only by rounding."""

    def facts(record: dict[str, Any]) -> dict[str, Any]:
        hardware = {name: record["hardware"].get(name, "stock") for name in ("cpu", "threads", "gpu", "kernels")}
        libraries = {name: record["packages"].get(name) for name in (*_PACKAGES[1:], record["backend"])}
        return {"backend": record["backend"], **hardware, **libraries}

    changes = ["your code has changed"] * (before["modules"] != now["modules"])
    if not before["hardware"]:  # a record that was rebuilt from a checkpoint
        return changes
    if not changes and before.get("own_parts") != now["own_parts"]:
        changes = ["your code has changed" if "own_parts" in before else "your code cannot be compared with the run's"]
    if before["code"].get("digest") != now["code"]["digest"]:
        changes.append("Qcade's own learning code has changed")
    old, new = facts(before), facts(now)
    return changes + [
        f"{name} was {old[name]} and is {new[name]}" for name in old if old[name] != new.get(name, old[name])
    ]


def earlier_code(before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """For the `code` of a run that another Qcade began, so that the report pools it with neither's runs."""
    began = before["code"].get("began") or before["code"]
    return {"began": began} if began and began.get("digest") != now["code"]["digest"] else {}


def _commit() -> str | None:
    if not (shipped.ROOT / ".git").exists():
        return None
    try:
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        return subprocess.run(command, cwd=shipped.ROOT, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
