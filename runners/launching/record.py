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
from runners import machine, shipped
from runners.config.experiment import Experiment
from runners.config.request import Request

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
        "recipes": request.recipes,
        "agent": experiment.agent,
        "game": game.game,
        "seed": experiment.seed,
        "protocol": {"env": type(game).__name__} | game.literals(),
        "frames_per_step": game.frame_skip,
        "neutral_bindings": list(config.bindings(neutral=True)),
        "backend": name,
        "code": {"version": packages.get("qcade"), "commit": _commit()},
        "modules": request.code.hashes,
        "packages": {"python": platform.python_version()} | packages,
        "hardware": {
            "cpu": machine.cpu_name(),
            "threads": backend.threads() or threads,
            "gpu": next(iter(backend.current().gpus()), None),
            "kernels": kernels,
            "platform": platform.platform(),
        },
        "bit_exact": True,
    }
    return dict(json.loads(json.dumps(record)))  # as it will read back


def exactness_changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Differences between two records that change how numbers round."""

    def facts(record: dict[str, Any]) -> dict[str, Any]:
        hardware = {name: record["hardware"].get(name, "stock") for name in ("cpu", "threads", "gpu", "kernels")}
        libraries = {name: record["packages"].get(name) for name in ("keras", "ale-py", record["backend"])}
        return {"backend": record["backend"], **hardware, **libraries}

    if not before["hardware"]:  # a record that was rebuilt from a checkpoint
        return []
    old, new = facts(before), facts(now)
    return [f"{name} was {old[name]} and is {new[name]}" for name in old if name in new and old[name] != new[name]]


def _commit() -> str | None:
    if not (shipped.ROOT / ".git").exists():
        return None
    try:
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        return subprocess.run(command, cwd=shipped.ROOT, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
