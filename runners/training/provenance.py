"""Describes a launch for run.json: its config, its code and its machine, and whether the run is still bit-exact."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import inspect
import platform
import subprocess
import sysconfig
import uuid
from pathlib import Path
from typing import Any

import gymnasium
import keras
from gymnasium.envs.registration import load_env_creator

from agents import backend
from agents.config import Config
from agents.networks.builder import Network
from agents.networks.torsos import TORSOS
from agents.parts.updates import OPTIMIZERS, Optimizer
from agents.registry import AGENTS
from envs.game import Game
from envs.gym import Gym
from envs.literals import loosened
from envs.protocol import State
from envs.wrappers import wrapper_classes
from runners.config import shipped
from runners.config.experiment import Experiment
from runners.storage.record import RunRecord
from runners.system import hardware
from runners.training.request import Request

_LIBRARIES = ("keras", "ale-py", "gymnasium", "numpy")
_ROOT = Path(__file__).parents[2]
_NOT_THE_USERS = [
    *(_ROOT / package for package in ("agents", "envs", "runners", "qcade")),
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
]


def new_record(request: Request, threads: int, kernels: str = "stock") -> RunRecord:
    """Returns the record of a run that has taken no step yet."""
    config, earlier = request.config, request.previous
    experiment, game = config[Experiment], config[Game]
    backend_name = keras.backend.backend()
    gpus = backend.current().gpus()
    packages = {"python": platform.python_version()}
    for package in ("qcade", *_LIBRARIES, backend_name):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[package] = importlib.metadata.version(package)
    wandb_id = earlier.wandb_id if earlier else None
    if experiment.wandb and not wandb_id:
        wandb_id = uuid.uuid4().hex[:12]
    return RunRecord(
        status="running",
        step=0,
        steps=experiment.steps,
        agent=experiment.agent,
        game=game.game,
        seed=experiment.seed,
        protocol={"env": type(game).__name__} | loosened(game.literals()),
        cpu_seconds=0,
        name=request.name,
        shipped_configs=earlier.shipped_configs if earlier else list(request.shipped_configs),
        own_bindings=sorted(request.own_bindings.union(map(str, earlier.own_bindings if earlier else ()))),
        neutral_bindings=list(config.bindings(neutral=True)),
        frames_per_step=game.frame_skip,
        backend=backend_name,
        code={"version": packages.get("qcade"), "commit": _commit(), "digest": qcade_digest()},
        modules=request.code.hashes,
        own_parts=None if request.code.sources else _own_parts_digest(config),  # or else their files are compared
        packages=packages,
        hardware={
            "cpu": hardware.cpu_name(),
            "threads": backend.threads() or threads,
            "gpu": gpus[0] if gpus else None,
            "kernels": kernels,
            "platform": platform.platform(),
        },
        # Nothing asks a GPU for kernels that repeat, and actors deliver their steps in no fixed order.
        bit_exact=not gpus and not AGENTS[experiment.agent].distributed,
        wandb_id=wandb_id,
    )


def continued_record(record: RunRecord, earlier: RunRecord, checkpoint: State) -> RunRecord:
    """Returns this launch's `record` with the progress that the run had made, and with the Qcade that began it."""
    code = record.code.copy()
    began = earlier.code.get("began") or earlier.code
    if began and began.get("digest") != code["digest"]:
        code["began"] = began  # so that the report pools the run with those of neither
    return dataclasses.replace(
        record,
        step=checkpoint["loop"]["step"],
        seconds=earlier.seconds,
        cpu_seconds=checkpoint["cpu_seconds"],
        episodes=earlier.episodes,
        recent_score=earlier.recent_score,
        code=code,
        bit_exact=bool(record.bit_exact and earlier.bit_exact),
    )


def reasons_not_exact(record: RunRecord, earlier: RunRecord, checkpoint: State) -> list[str]:
    """Returns what has changed since the run's last launch that affects what it learns, if only by rounding."""
    reasons = []
    if earlier.modules != record.modules:
        reasons.append("your code has changed")
    if not earlier.damage:  # a record that was rebuilt knows nothing of code or machine
        if earlier.code.get("digest") != record.code["digest"]:
            reasons.append("Qcade's own learning code has changed, and the run gets today's fixes")
        elif not reasons and earlier.own_parts != record.own_parts:
            reasons.append("your code has changed")
        before, now = _machine(earlier), _machine(record)
        reasons += [
            f"{name} was {before[name]} and is {now[name]}" for name in now if before.get(name, now[name]) != now[name]
        ]
    if checkpoint["lost_chunks"]:
        reasons.append("part of the saved replay is lost")
    if checkpoint["memory"] is None:
        reasons.append("the saved replay was dropped, and will fill again")
    return reasons


def _machine(record: RunRecord) -> dict[str, Any]:
    """Returns the facts about hardware and libraries that decide how numbers round."""
    devices = {name: record.hardware.get(name) for name in ("cpu", "threads", "gpu", "kernels")}
    libraries = {name: record.packages.get(name) for name in (*_LIBRARIES, record.backend)}
    return {"backend": record.backend, **devices, **libraries}


def _commit() -> str | None:
    if not (shipped.ROOT / ".git").exists():
        return None
    try:
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        return subprocess.run(command, cwd=shipped.ROOT, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None


@functools.cache
def qcade_digest() -> str:
    """Returns a digest of the code that decides what is learned. An installed Qcade has no commit to go by."""
    paths = sorted(path for package in ("agents", "envs") for path in (_ROOT / package).rglob("*"))
    paths += [_ROOT / "runners/training/build.py", _ROOT / "runners/training/loop.py"]
    sources = (path.read_text(encoding="utf-8") for path in paths if path.suffix in (".py", ".c", ".h"))
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:8]


def _own_parts_digest(config: Config) -> str | None:
    """Returns a digest of the source of the user's agent, torso, optimizer, env and wrappers, if they have any."""
    recipe = AGENTS[config[Experiment].agent]
    parts: list[Any] = [recipe.agent, recipe.memory, *recipe.uses, TORSOS[config[Network].torso].build]
    parts.append(OPTIMIZERS[config[Optimizer].name])
    gym = config.get(Gym)
    if gym:
        parts += wrapper_classes(gym.wrappers).values()
        entry = gymnasium.registry.get(gym.game.rpartition(":")[2])
        if entry:
            parts.append(
                load_env_creator(entry.entry_point) if isinstance(entry.entry_point, str) else entry.entry_point
            )
    sources = [_source(function) for part in parts for function in _functions(part) if _is_the_users(function)]
    if not sources:
        return None
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:16]


def _functions(part: Any) -> list[Any]:
    """Returns a class's methods, or a function itself. A notebook keeps the source of functions only."""
    if isinstance(part, functools.partial):
        return _functions(part.func)
    if inspect.isclass(part):
        return [member for base in part.__mro__ for member in vars(base).values() if inspect.isfunction(member)]
    return [part] if inspect.isfunction(part) else []


def _is_the_users(function: Any) -> bool:
    module_file = function.__globals__.get("__file__")
    is_generated = function.__code__.co_filename.startswith("<") and module_file  # as a dataclass's methods are
    if is_generated or function.__module__ in ("dataclasses", "reprlib"):
        return False
    return not (module_file and any(map(Path(module_file).is_relative_to, _NOT_THE_USERS)))


def _source(function: Any) -> str:
    """Code that was typed at a prompt has no source, so its bytecode stands in."""
    try:
        return inspect.getsource(function)
    except OSError:
        return str(function.__code__.co_code.hex())
