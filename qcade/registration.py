"""Adding your own agents, networks, optimizers and envs. Registering a name again replaces it, as a notebook needs."""

from collections.abc import Callable
from typing import Any

import gymnasium
import keras

from agents.algorithms.iqn import IQNAgent
from agents.algorithms.q_learning import QActor, QAgent
from agents.algorithms.spr import SPRAgent
from agents.base import Agent
from agents.networks.torsos import TORSOS, Torso
from agents.parts.heads import Head, QuantileHead
from agents.parts.targets import Munchausen, Target
from agents.parts.updates import OPTIMIZERS
from agents.registry import AGENTS, Recipe
from envs.games import parse_game
from envs.settings import InputError, Settings
from runners.config.resolve import known_parts
from runners.config.user_code import IMPORTING_SAVED_RUN

_BUILT_IN = {"agent": frozenset(AGENTS), "network": frozenset(TORSOS), "optimizer": frozenset(OPTIMIZERS)}


def register_agent(name: str, recipe: Recipe) -> None:
    """Makes `Experiment.agent = name` work, and the recipe's settings classes bindable in gin."""
    _check_name("agent", name)
    if not (isinstance(recipe, Recipe) and _is_class(recipe.agent, Agent) and hasattr(recipe.memory, "uses")):
        raise InputError(f"The agent {name!r} needs a Recipe(summary, a subclass of Agent, a memory's class).")
    needs_target = getattr(recipe.agent, "loss", None) in (QAgent.loss, SPRAgent.loss, IQNAgent.loss)
    for kind, needed in ((Head, issubclass(recipe.agent, QActor)), (Target, needs_target)):
        if needed and not any(_is_class(part, kind) for part in recipe.uses):
            raise InputError(f"The recipe of {name!r} needs {kind.__name__.lower()}=, a subclass of {kind.__name__}.")
    _check_soft_target(name, recipe)
    known = known_parts()
    for part in (*recipe.uses, *Agent.uses):
        if not _is_class(part, Settings):
            raise InputError(f"The agent {name!r} uses {part!r}: expected a subclass of Settings, not an instance.")
        if part not in recipe.uses:
            raise InputError(f"The agent {name!r} needs {part.__name__} in `uses`. Start it with *Agent.uses.")
        owner = known.get(part.__name__, part).__module__
        if owner != part.__module__ and not IMPORTING_SAVED_RUN.get():  # gin knows a class by name alone
            raise InputError(f"{owner} has settings named {part.__name__} already. Give your class another name.")
    AGENTS[name] = recipe


def register_network(name: str, torso: Torso) -> None:
    """Makes `Network.torso = name` work."""
    _check_name("network", name)
    if not isinstance(torso, Torso):
        raise InputError(f"The network {name!r} needs a Torso(summary, function), and got {torso!r}.")
    TORSOS[name] = torso


def register_optimizer(name: str, optimizer: type[keras.Optimizer]) -> None:
    """Makes `Optimizer.name = name` work. The class gets the Optimizer settings that it names, and its `kwargs`."""
    _check_name("optimizer", name)
    if not _is_class(optimizer, keras.Optimizer):
        raise InputError(f"The optimizer {name!r} needs a subclass of keras.Optimizer, and got {optimizer!r}.")
    OPTIMIZERS[name] = optimizer


def register_env(name: str, make: Callable[..., gymnasium.Env], **options: Any) -> None:
    """Makes `Gym.game = name` and `--game=name` work. `options` go to `gymnasium.register`."""
    _check_name("env", name)
    if parse_game(name):
        raise InputError(f"{name!r} names an Atari game. Register yours under another name.")
    if not callable(make):
        raise InputError(f"The env {name!r} needs a class, or a function that makes one, and got {make!r}.")
    gymnasium.registry.pop(name, None)
    try:
        gymnasium.register(name, make, **options)
    except (gymnasium.error.Error, TypeError) as error:
        raise InputError(f"The env {name!r} cannot be registered: {error}") from None


def _check_soft_target(name: str, recipe: Recipe) -> None:
    """Refuses Munchausen targets on a head that may give logits or roots, which they would take for returns."""
    head = recipe.head
    if head and _is_class(head, Head) and _is_class(recipe.target, Munchausen):
        gives_returns = head.q_values is Head.q_values or issubclass(head, QuantileHead)
        if not gives_returns and head.soft_outputs is Head.soft_outputs:
            raise InputError(
                f"The recipe of {name!r} has Munchausen targets, so its head {head.__name__}, which has its own "
                "`q_values`, must also define `soft_outputs`."
            )


def _is_class(value: Any, kind: type) -> bool:
    return isinstance(value, type) and issubclass(value, kind)


def _check_name(kind: str, name: str) -> None:
    if not (isinstance(name, str) and name):
        raise InputError(f"register_{kind} takes a name first, and got {name!r}.")
    # A saved run may have taken a name before Qcade did. Its weights fit only its own code.
    if name in _BUILT_IN.get(kind, ()) and not IMPORTING_SAVED_RUN.get():
        raise InputError(f"Qcade has the {kind} {name!r} already. Register yours under another name.")
