"""Gym.wrappers: Gymnasium wrappers by name, innermost first."""

import importlib
import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import gymnasium

from envs.literals import plain
from envs.settings import InputError, nearest

Wrappers = tuple[str | tuple[str, dict[str, Any]], ...]
# The classes that a program passed. One that was made in a function cannot be imported by its name.
_CLASSES_BY_NAME: dict[str, type] = {}


def named(entry: Any) -> Any:
    """Returns one entry of Gym.wrappers, with any class replaced by a name that a config can hold."""
    if isinstance(entry, (list, tuple)) and entry:
        return (named(entry[0]), *entry[1:])
    if not isinstance(entry, type):
        return entry
    module = "gymnasium.wrappers" if getattr(gymnasium.wrappers, entry.__name__, None) is entry else entry.__module__
    name = f"{module}.{entry.__qualname__.replace('<locals>.', '')}"
    _CLASSES_BY_NAME[name] = entry
    return name


def remember_classes(classes: Mapping[str, type]) -> None:
    """Makes these classes known by their names, as a worker process needs."""
    _CLASSES_BY_NAME.update(classes)


def wrapper_modules(wrappers: Iterable[Any]) -> list[str]:
    """Returns the modules that `wrap` would import."""
    return [module for module, _, _ in _entries(wrappers)]


def wrapper_classes(wrappers: Wrappers) -> dict[str, type[gymnasium.Wrapper]]:
    """Returns each wrapper's class, by its full name."""
    return {f"{module}.{name}": _find_class(module, name) for module, name, _ in _entries(wrappers)}


def wrap(env: gymnasium.Env, wrappers: Wrappers) -> gymnasium.Env:
    """Returns `env` inside the wrappers, the first of which is the innermost."""
    for module, name, options in _entries(wrappers):
        kind = _find_class(module, name)
        try:
            inspect.signature(kind).bind(env, **options)
        except TypeError as error:
            raise InputError(f"Gym.wrappers: {module}.{name} cannot take {options}: {error}.") from None
        env = kind(env, **{key: _with_tuples(value) for key, value in plain(options).items()})
    return env


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    """Yields every wrapper around `env`, outermost first, also those that the env's own maker put there."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def refuse_running_statistics(env: gymnasium.Env) -> None:
    """Refuses a normalising wrapper: each copy starts from nothing, so evaluation would see other inputs."""
    for wrapper in layers(env):
        if any(type(value).__name__ == "RunningMeanStd" for value in vars(wrapper).values()):
            name = type(wrapper).__name__
            kind = "rewards" if hasattr(wrapper, "return_rms") or "Reward" in name else "observations"
            raise InputError(
                f"The wrapper {name} keeps running statistics that reach neither checkpoints, evaluation nor "
                f"policies, so the scores would be wrong. Remove it, and set Gym.normalize_{kind} = True."
            )


def _entries(wrappers: Iterable[Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yields the module, the class name and the arguments of each wrapper."""
    for entry in wrappers:
        path, options = (entry, {}) if isinstance(entry, str) else entry
        module, _, name = path.replace(":", ".").rpartition(".")
        yield module or "gymnasium.wrappers", name, options


def _find_class(module: str, name: str) -> type[gymnasium.Wrapper]:
    if not all(word.isidentifier() for word in (*module.split("."), name)):
        raise InputError(f"Gym.wrappers: expected a name such as 'my_module.Shaping', and got '{module}.{name}'.")
    kind = _CLASSES_BY_NAME.get(f"{module}.{name}")
    if kind is None:
        try:
            source = importlib.import_module(module)
        except ImportError as error:
            raise InputError(f"Gym.wrappers: {module} cannot be imported: {error}.") from None
        kind = getattr(source, name, None)
        if kind is None:
            raise InputError(f"Gym.wrappers: {module} has no {name}.{nearest(name, dir(source))}")
    if not (isinstance(kind, type) and issubclass(kind, gymnasium.Wrapper)):
        raise InputError(f"Gym.wrappers: {module}.{name} is not a subclass of gymnasium.Wrapper.")
    return kind


def _with_tuples(value: Any) -> Any:
    """Returns `value` with tuples for its lists. Wrappers insist on tuples for shapes, and people write lists."""
    return tuple(map(_with_tuples, value)) if isinstance(value, (list, tuple)) else value
