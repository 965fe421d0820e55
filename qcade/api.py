"""Building, training and evaluating from Python, and registering your own parts."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from agents.networks.torsos import TORSOS, Torso
from agents.registry import AGENTS, Recipe
from envs.settings import InputError, Settings
from runners import machine
from runners.config.request import Request
from runners.config.resolve import config_from_parts, known_parts
from runners.evaluation.play import Scores
from runners.evaluation.saved import Trial
from runners.storage.policies import load_policy
from runners.training.assembly import assemble
from runners.training.launch import Options, Result, launch
from runners.training.loop import Loop

_BUILT_IN = {"agent": frozenset(AGENTS), "network": frozenset(TORSOS)}
_BUILT_IN_PARTS = known_parts()


def build(*settings: Settings, eager: bool = False) -> Loop:
    """A started loop, with `.agent`, `.env`, `.memory`, `.step` and `.iterate()`. It writes no file."""
    loop, _ = assemble(config_from_parts(settings), machine.usable_cores(), eager)
    loop.start()
    return loop


def train(*settings: Settings, run_dir: str | Path, fresh: bool = False, quiet: bool = False) -> Result:
    """Trains into an ordinary run folder, or continues the run that is there."""
    request = Request(config_from_parts(settings), Path(run_dir).name, Path(run_dir))
    return launch(request, Options(machine.usable_cores(), fresh=fresh, quiet=quiet))


def evaluate(
    policy: str | Path, episodes: int = 10, video: str | Path | None = None, video_minutes: float = 10
) -> Scores:
    """Scores a policy file, or a run folder's newest policy, and films the first game if `video` names a file."""
    if episodes < 1 or episodes % 1:
        raise InputError(f"episodes = {episodes!r}: expected a whole number of at least 1.")
    path = Path(policy, "latest.keras") if Path(policy).is_dir() else policy
    trial = Trial(load_policy(path, "policy"), threads=machine.usable_cores())
    return trial.score(int(episodes), Path(video) if video else None, video_minutes)


def register_agent(name: str, recipe: Recipe) -> None:
    """Makes `Experiment.agent = name` work, and the recipe's settings classes bindable in gin."""
    for part in recipe.uses:
        if _BUILT_IN_PARTS.get(part.__name__, part) is not part:
            raise InputError(f"Qcade has settings named {part.__name__} already. Give your class another name.")
    AGENTS[_own("agent", name)] = recipe


def register_network(name: str, torso: Torso) -> None:
    """Makes `Network.torso = name` work."""
    TORSOS[_own("network", name)] = torso


def register_env(name: str, make: Callable[..., gymnasium.Env], **options: Any) -> None:
    """Makes `--game=name` work. `options` go to `gymnasium.register`."""
    gymnasium.registry.pop(name, None)  # a notebook cell may run twice
    gymnasium.register(name, make, **options)


def _own(kind: str, name: str) -> str:
    if name in _BUILT_IN[kind]:
        raise InputError(f"Qcade has the {kind} {name!r} already. Register yours under another name.")
    return name
