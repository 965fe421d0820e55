"""Frozen settings that validate themselves: the only things that a config binds."""

import dataclasses
import difflib
import functools
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Self, dataclass_transform

from envs.literals import plain

_KIND_NAMES = {int: "a whole number", float: "a number", bool: "True or False", str: "text", type(None): "None"}


class InputError(Exception):
    """Bad input from the user: shown as one message, with exit status 2."""


def nearest(name: str, choices: Iterable[str]) -> str:
    """Returns a sentence that suggests the choice closest to `name`, or an empty one."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(name[:200].lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean {by_lower_case[matches[0]]}?" if matches else ""


def number_hint(text: str) -> str:
    """Returns a sentence on how to write a number that has a comma or a space in it, or an empty one."""
    found = re.search(r"(?<![\w.])[1-9]\d{0,2}([,\s]\d{3})+(?![\d.])", text[:200])
    if found:
        return f" Write {found[0]} as {re.sub(r'[^0-9]', '_', found[0])}."
    found = re.fullmatch(r"\s*(-?\d+),(\d+(e-?\d+)?)\s*", text[:200])
    return f" Write {found[0].strip()} as {found[1]}.{found[2]}, or a list in brackets." if found else ""


def choose(what: str, name: str, choices: Collection[str]) -> str:
    """Returns `name` if it is one of `choices`, and otherwise refuses it as a value of `what`."""
    if name not in choices:
        raise InputError(f"{what} = {name!r} is unknown.{nearest(name, choices)} The choices: {', '.join(choices)}.")
    return name


@dataclasses.dataclass(frozen=True)
class Rule:
    """What `setting` knows about one field."""

    doc: str = ""
    low: float = -math.inf
    high: float = math.inf
    choices: Collection[str] | None = None
    when: Callable[[Any], bool] | None = None
    neutral: bool = False


def setting(
    default: Any,
    doc: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    choices: Collection[str] | None = None,
    when: Callable[[Any], bool] | None = None,
    neutral: bool = False,
) -> Any:
    """Declares a field, with its help text and its allowed values.

    `when` takes the settings object, and says whether the field has an effect. A `neutral` one never affects learning.
    """
    return dataclasses.field(default=default, metadata={"rule": Rule(doc, low, high, choices, when, neutral)})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Every subclass is a frozen dataclass whose name is its name in gin."""

    __dataclass_fields__: typing.ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __new__(cls, **fields: Any) -> Self:
        settings = super().__new__(cls)
        vars(settings)["_given"] = frozenset(fields)
        return settings

    def was_given(self, field: str) -> bool:
        """Returns whether the constructor got this field, even at its default."""
        return field in vars(self)["_given"]

    def __post_init__(self) -> None:
        for name in self.rules():
            object.__setattr__(self, name, self.clean(name, getattr(self, name)))
        self.validate()

    def validate(self) -> None:
        """Refuses fields that contradict each other."""

    @classmethod
    def rules(cls) -> dict[str, Rule]:
        return {field.name: field.metadata.get("rule", Rule()) for field in dataclasses.fields(cls)}

    @classmethod
    def clean(cls, name: str, value: Any) -> Any:
        """Returns `value` as the field `name` stores it. Raises an InputError that names the binding."""
        binding, rule, kind = f"{cls.__name__}.{name}", cls.rules()[name], _kinds(cls)[name]
        if value is None and "none" in (rule.choices or ()):  # the word, typed without quotes
            value = "none"
        try:
            cleaned = _convert(value, kind)
        except TypeError:
            hint = number_hint(value) if isinstance(value, str) else ""
            raise InputError(f"{binding} = {value!r:.200}: expected {_describe(kind)}.{hint}") from None
        except ValueError as error:
            raise InputError(f"{binding} = {value!r:.200}: {error}.") from None
        if rule.choices is not None and isinstance(cleaned, str):
            choose(binding, cleaned, rule.choices)
        if not all(rule.low <= number <= rule.high for number in _numbers(cleaned)):
            limits = [(word, x) for word, x in (("at least", rule.low), ("at most", rule.high)) if math.isfinite(x)]
            allowed = " and ".join(f"{word} {limit:,}" for word, limit in limits)
            raise InputError(f"{binding} = {value!r} is out of range: it must be {allowed}.")
        return cleaned

    def literals(self) -> dict[str, Any]:
        """Returns the fields as plain values that gin and JSON can hold, and that the constructor takes back."""
        values = {name: getattr(self, name) for name in self.rules()}
        return {name: value.literal if hasattr(value, "literal") else value for name, value in values.items()}


_kinds: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _convert(value: Any, kind: Any) -> Any:
    """Returns `value` as the annotated type `kind`, or raises TypeError."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        for option in arguments:
            try:
                return _convert(value, option)
            except TypeError:
                continue
    elif origin is tuple:
        if isinstance(value, (list, tuple)):
            kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
            if len(kinds) == len(value):
                return tuple(map(_convert, value, kinds))
    elif origin is dict:
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return plain(value)
    elif kind in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and -1e300 < value < 1e300 and (kind is float or int(value) == value):
            return kind(value)
    elif kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    elif isinstance(value, kind):
        return value
    elif hasattr(kind, "parse"):
        return kind.parse(value)
    raise TypeError


def _describe(kind: Any) -> str:
    """Returns the annotated type `kind` in words, for a message."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return ", or ".join(map(_describe, arguments))
    if origin is tuple:
        if len(set(arguments) - {...}) > 1:
            return f"a pair of {' and '.join(map(_describe, arguments))}"
        length = "" if arguments[-1] is ... else f" of {len(arguments)}"
        return f"a list{length} in which each item is {_describe(arguments[0])}"
    if origin is dict:
        return "a dict such as {'name': 1}"
    return _KIND_NAMES.get(kind) or getattr(kind, "expected", kind.__name__)


def _numbers(value: Any) -> Iterator[float]:
    """Yields every number in `value` that a range applies to."""
    if isinstance(value, tuple):
        for item in value:
            yield from _numbers(item)
    elif isinstance(value, (int, float)):
        yield value
    else:
        yield from getattr(value, "levels", ())
