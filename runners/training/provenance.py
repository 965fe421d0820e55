"""What run.json says about a run."""

import contextlib
import functools
import hashlib
import importlib.metadata
import inspect
import json
import platform
import subprocess
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import keras
import numpy as np
from gymnasium.envs.registration import load_env_creator

import agents
from agents import backend
from agents.config import Config
from agents.networks.builder import Network
from agents.networks.torsos import TORSOS
from agents.registry import AGENTS
from envs.game import Game
from envs.gym import Gym
from envs.literals import loosened
from envs.wrappers import wrapper_classes
from runners.config import shipped
from runners.config.experiment import Experiment
from runners.system import hardware
from runners.training.request import Request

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


_ROOT = Path(agents.__file__).parent.parent
_QCADE = [_ROOT / name for name in ("agents", "envs", "runners", "qcade")]
_LIBRARIES = [*_QCADE, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))]


@functools.cache
def qcade_digest() -> str:
    """Of the code that decides what is learned. An installed Qcade has no commit, and its version seldom changes."""
    paths = sorted(path for name in ("agents", "envs") for path in (_ROOT / name).rglob("*.[pch]*"))
    paths += [_ROOT / "runners/training/build.py", _ROOT / "runners/training/loop.py"]
    sources = (path.read_text(encoding="utf-8") for path in paths if path.suffix in (".py", ".c", ".h"))
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:8]


def own_parts_digest(config: Config) -> str | None:
    """Of the user's agent, torso, env and wrappers as they are in memory, so that a notebook's count too."""
    recipe, game = AGENTS[config[Experiment].agent], config.get(Gym)
    parts: list[Any] = [recipe.agent, recipe.memory, *recipe.uses, TORSOS[config[Network].torso].build]
    if game:
        spec = gymnasium.registry.get(game.game.rpartition(":")[2])
        maker = spec and spec.entry_point
        parts += [
            load_env_creator(maker) if isinstance(maker, str) else maker,
            *wrapper_classes(game.wrappers).values(),
        ]
    if not (own := [part for part in parts if _is_own(getattr(part, "func", part))]):
        return None
    return hashlib.sha256("\n".join(_described(own, [])).encode()).hexdigest()[:16]


def _is_own(value: Any) -> bool:
    module = inspect.getmodule(value)
    if file := getattr(module, "__file__", None):
        return not any(map(Path(file).is_relative_to, _LIBRARIES))
    return callable(value) and getattr(module, "__name__", "__main__") == "__main__"


def _described(value: Any, seen: list[Any]) -> Iterator[str]:
    """What the user's code does, and the plain values and other code of theirs that it refers to. No line numbers."""
    inner: Any = ()
    if value is None or isinstance(value, (str, bytes, int, float, np.generic)):
        yield repr(value)
    elif any(value is earlier for earlier in seen):
        return
    elif isinstance(value, np.ndarray):
        yield hashlib.sha256(value.tobytes()).hexdigest()
    elif isinstance(value, (tuple, list)):
        inner = value
    elif isinstance(value, (set, frozenset)):
        inner = sorted(value, key=repr)
    elif isinstance(value, dict):
        inner = list(value.items())
    elif isinstance(value, types.CodeType):
        inner = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, functools.partial):
        inner = [value.func, value.args, value.keywords]
    elif isinstance(value, (staticmethod, classmethod, property, functools.cached_property)):
        inner = [getattr(value, name, None) for name in ("__func__", "fget", "func")]
    elif not _is_own(value):
        yield getattr(value, "__qualname__", type(value).__qualname__)
    elif isinstance(value, types.FunctionType):
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        inner = [value.__code__, value.__defaults__, value.__kwdefaults__, used, cells]
    else:  # a class, a module or an instance
        members = getattr(value, "__dict__", {}).items()
        inner = [getattr(value, "__bases__", type(value)), *(m for m in members if callable(m[1]) or m[0][:2] != "__")]
    if inner:
        seen.append(value)
    for item in inner:
        yield from _described(item, seen)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
