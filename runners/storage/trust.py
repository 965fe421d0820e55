"""What a policy from a stranger may not choose: anything that would import a module, run code or touch a file."""

import re
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
import keras

from envs.settings import InputError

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


def _refuse(origin: object, what: str) -> InputError:
    return InputError(
        f"{origin} {what}. If you trust whoever made it, add --allow_imports (in Python, allow_imports=True)."
    )


def _nested(value: Any) -> Iterator[Any]:
    waiting = [value]
    while waiting:
        yield (value := waiting.pop())
        waiting += value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()


def check_layers(model_config: Any, origin: object) -> None:
    """Safe mode alone still imports keras_hub, and what it lets a Lambda call depends on the version of Keras."""
    for node in _nested(model_config):
        if isinstance(node, dict) and "class_name" in node:
            is_function = node["class_name"] == "function"
            name, module = str(node.get("config") if is_function else node["class_name"]), node.get("module") or "keras"
            registered = name if is_function else str(node.get("registered_name"))
            if registered in keras.saving.get_custom_objects():  # by code that the user has imported
                continue
            if {name, registered} & _LOADERS or not (name.isidentifier() and _STOCK_MODULE.fullmatch(str(module))):
                raise _refuse(origin, f"holds the layer {f'{module}.{name}'[:200]!r}, which can import or run code")


def check_game(game: str, chosen: dict[str, Any], origin: object) -> None:
    """`chosen` holds the fields of Gym that the policy sets, as opposed to those that the user does."""
    module, colon, _ = str(chosen.get("game", "")).partition(":")
    if colon and module not in sys.modules:
        raise _refuse(origin, f"plays {chosen['game']!r}, which imports {module}")
    wrappers = chosen.get("wrappers") or ()
    for wrapper in wrappers if isinstance(wrappers, (list, tuple)) else [wrappers]:
        name = wrapper[0] if wrapper and isinstance(wrapper, (list, tuple)) else wrapper
        if str(name) not in _PLAIN_WRAPPERS:
            raise _refuse(origin, f"has {name!r} in Gym.wrappers, which would be imported and run")
    spec = gymnasium.registry.get(game)
    if not (spec and str(spec.entry_point).startswith(_PLAIN_ENVS)):
        for value in _nested(chosen.get("kwargs")):
            if isinstance(value, str):
                raise _refuse(origin, f"has {value!r} in Gym.kwargs, which {game} could take for a module or a file")
