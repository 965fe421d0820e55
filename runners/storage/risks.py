"""Finds what a config, a folder or a policy would import or run, without doing so."""

import hashlib
import importlib.machinery
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from runners.config.user_code import UserCode
from runners.storage.trust import Risk

_MODULE_SUFFIXES = (".pyw", *importlib.machinery.all_suffixes())
_STOCK_MODULE = re.compile(
    r"builtins|keras|keras(\.src)?\.(layers|ops|models|activations|initializers|regularizers|constraints|dtype_policies)"
    r"(\.[a-z]\w*)*"
)
# Stock, but they load code or read a file that their config names.
_LOADERS = {"__lambda__", "__typespec__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_LOADERS |= {"StringLookup", "IntegerLookup", "IndexLookup", "TextVectorization", "FeatureSpace"}
# Envs whose text arguments are only words, such as FrozenLake's map_name.
_PLAIN_ENVS = tuple(f"gymnasium.envs.{family}." for family in ("classic_control", "toy_text", "box2d"))
_PLAIN_WRAPPERS = {
    prefix + name
    for prefix in ("", "gymnasium.wrappers.", "gymnasium.wrappers:")
    for name in (
        *("ClipAction", "RescaleAction", "StickyAction", "DiscretizeAction", "ClipReward", "NormalizeReward"),
        *("TimeLimit", "RecordEpisodeStatistics", "AtariPreprocessing", "AddRenderObservation", "DelayObservation"),
        *("DiscretizeObservation", "FilterObservation", "FlattenObservation", "FrameStackObservation"),
        *("GrayscaleObservation", "MaxAndSkipObservation", "NormalizeObservation", "RescaleObservation"),
        *("ReshapeObservation", "ResizeObservation", "TimeAwareObservation"),
    )
}


def in_imports(modules: Iterable[str]) -> Iterator[Risk]:
    return (Risk(("import", module), f"imports {module}") for module in modules)


def in_code(code: UserCode) -> Iterator[Risk]:
    yield from in_imports(code.imports)
    yield from (_file(name, source) for name, source in code.sources.items())


def importable(folder: Path) -> Iterator[Path]:
    """Yields each file and link in `folder` that could run once the folder is on Python's path."""
    for parent, folders, files in os.walk(folder):
        yield from filter(Path.is_symlink, (Path(parent, name) for name in folders))
        yield from (Path(parent, name) for name in files if name.lower().endswith(_MODULE_SUFFIXES))


def in_folder(folder: Path) -> Iterator[Risk]:
    for path in importable(folder):
        name = path.relative_to(folder).as_posix()
        if path.is_file():
            yield _file(name, path.read_bytes())
        else:
            yield Risk(("link", name, str(path.resolve())), f"has the link {name!r} among its modules")


def in_bindings(values: Mapping[str, Any], game: str | None = None) -> Iterator[Risk]:
    """Yields what building the env of these bindings would import. `game` is played if `values` choose none."""
    fields = {name.removeprefix("Gym."): value for name, value in values.items() if name.startswith("Gym.")}
    levels = values.get("Experiment.eval_levels")
    variants: list[Any] = [{}, *levels] if isinstance(levels, (list, tuple)) else [{}]
    for level in variants:
        if isinstance(level, dict) and (game or fields):
            yield from _in_game(str(level.get("game", game or fields.get("game"))), fields | level)


def in_training(values: Mapping[str, Any]) -> Iterator[Risk]:
    """Yields the risks that only training has: sending logs elsewhere."""
    project = values.get("Experiment.wandb")
    if project:
        yield Risk(("wandb", project), f"would send its logs to the Weights & Biases project {project!r}")


def in_layers(model_config: Any, registered_names: Collection[str]) -> Iterator[Risk]:
    """Yields the layers of a saved model that can import or run code.

    Safe mode alone still imports keras_hub, and what it lets a Lambda call depends on the version of Keras.
    """
    for node in _nested(model_config):
        if isinstance(node, dict) and "class_name" in node:
            is_function = node["class_name"] == "function"
            name, module = str(node.get("config") if is_function else node["class_name"]), node.get("module") or "keras"
            registered = name if is_function else str(node.get("registered_name"))
            if registered in registered_names:  # by code that the user has imported
                continue
            loads = {name, registered} & _LOADERS
            if loads or not (name.isidentifier() and _STOCK_MODULE.fullmatch(str(module))):
                text = f"holds the layer {f'{module}.{name}'[:200]!r}, which can import or run code"
                yield Risk(("layer", module, name, registered, node.get("config") if loads else None), text)


def _file(name: str, source: bytes) -> Risk:
    return Risk(("file", name, hashlib.sha256(source).hexdigest()), f"holds the module {name!r}, which could run")


def _in_game(game: str, fields: dict[str, Any]) -> Iterator[Risk]:
    module, colon, _ = str(fields.get("game", "")).partition(":")
    if colon:
        yield Risk(("import", module), f"plays {fields['game']!r}, which imports {module!r}")
    wrappers = fields.get("wrappers") or ()
    for wrapper in wrappers if isinstance(wrappers, (list, tuple)) else [wrappers]:
        name = wrapper[0] if wrapper and isinstance(wrapper, (list, tuple)) else wrapper
        if str(name) not in _PLAIN_WRAPPERS:
            yield Risk(("wrapper", wrapper), f"has {name!r} in Gym.wrappers, which would be imported and run")
    spec = gymnasium.registry.get(game)
    if not (spec and str(spec.entry_point).startswith(_PLAIN_ENVS)):
        for text in (value for value in _nested(fields.get("kwargs")) if isinstance(value, str)):
            yield Risk(("text", text), f"has {text!r} in Gym.kwargs, which {game} could take for a module or a file")


def _nested(value: Any) -> Iterator[Any]:
    """Yields `value`, and every value inside its dicts, lists and tuples."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        yield value
        if isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, (list, tuple)):
            waiting += value
