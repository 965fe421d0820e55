"""Plain values, such as `Gym.kwargs`, and how files hold them so that they come back exactly."""

import ast
import json
import math
import os
from collections.abc import Callable
from typing import Any

_LITERAL = "python_literal"


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """Returns a copy of nested dicts, lists and tuples, with `function` applied to all else in them, keys too."""
    if isinstance(value, dict):
        return {mapped(key, function): mapped(item, function) for key, item in value.items()}
    if isinstance(value, list):
        return [mapped(item, function) for item in value]
    if isinstance(value, tuple):
        return tuple(mapped(item, function) for item in value)
    return function(value)


def plain(value: Any) -> Any:
    """Returns a copy of the containers, with Python's own types in place of NumPy's numbers and of paths."""
    return mapped(value, _plain_item)


def _plain_item(item: Any) -> Any:
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    is_numpy_number = type(item).__module__ == "numpy" and getattr(item, "shape", None) == ()
    return item.item() if is_numpy_number else item


def check_literal(value: Any) -> None:
    """Raises ValueError for a value that no file can hold."""
    mapped(value, _check_item)


def _check_item(item: Any) -> None:
    if isinstance(item, float) and math.isnan(item):
        raise ValueError("a file cannot hold NaN")
    if item is not None and type(item) not in (bool, int, float, str, bytes):
        raise ValueError(
            f"a file holds only numbers, text, True, False and None, in lists, tuples and dicts, and no "
            f"{type(item).__name__}. Give it as those, or make it in your own env or wrapper"
        )


class _Verbatim(str):
    """Text that `repr` shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def literal(value: Any) -> str:
    """Returns text that both gin and `ast.literal_eval` read back as `value`."""
    return repr(mapped(value, _readable))


def _readable(item: Any) -> Any:
    """Returns `item`, or text to stand for it if its `repr` would not be read back exactly."""
    if isinstance(item, float) and math.isinf(item):
        return _Verbatim("1e999" if item > 0 else "-1e999")
    if isinstance(item, bytes):
        return _Verbatim("b'" + "".join(f"\\x{byte:02x}" for byte in item) + "'")
    if isinstance(item, str) and ("\\" in repr(item).replace("\\\\", "") or "\N{REPLACEMENT CHARACTER}" in item):
        # In a gin file, a lone backslash is that of a Windows path, unless the text has a prefix.
        return _Verbatim("u'" + item.encode("unicode_escape").decode().replace("'", "\\x27") + "'")
    return item


def to_json(value: Any) -> Any:
    """Returns `value`, or `{"python_literal": text}` if JSON would change a dict in it: its tuples or its keys."""
    return value if _suits_json(value, in_dict=False) else {_LITERAL: literal(value)}


def from_json(value: Any) -> Any:
    """Undoes `to_json`. Raises ValueError for a literal that is damaged."""
    if not (isinstance(value, dict) and value.keys() == {_LITERAL}):
        return value
    try:
        restored = ast.literal_eval(value[_LITERAL])
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(f"a {_LITERAL} cannot be read") from None
    check_literal(restored)
    return restored


def _suits_json(value: Any, in_dict: bool) -> bool:
    """Returns whether `value` survives JSON. A tuple outside any dict does, since a setting's type restores it."""
    if isinstance(value, dict):
        has_plain_keys = all(isinstance(key, str) and key != _LITERAL for key in value)
        return has_plain_keys and all(_suits_json(item, in_dict=True) for item in value.values())
    if isinstance(value, (list, tuple)):
        return not (in_dict and isinstance(value, tuple)) and all(_suits_json(item, in_dict) for item in value)
    return not (isinstance(value, bytes) or (isinstance(value, float) and math.isinf(value)))


def loosened(value: Any) -> Any:
    """Returns `value` as bare JSON would hold it, with lists for tuples and text for keys. Use it only to compare."""
    if isinstance(value, dict):
        return {key if isinstance(key, str) else json.dumps(loosened(key)): loosened(value[key]) for key in value}
    if isinstance(value, (list, tuple)):
        return [loosened(item) for item in value]
    return repr(value) if isinstance(value, bytes) else value
