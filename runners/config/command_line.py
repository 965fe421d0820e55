"""Bindings from flags, read as the user meant them."""

import argparse
import re
from typing import Any

from envs.games import parse_game
from envs.settings import InputError
from runners.config.gin_files import Binding, parse

_WORDS = {"true": True, "false": False, "none": None}
_STRING_OR_WORD = re.compile(r"""(['"]).*?\1|(?<![\w.])[A-Za-z_]\w*""")


def parse_value(text: str) -> Any:
    """A gin literal, in which words need no quotes. Anything else, such as a path, is text."""
    text = text.strip()
    if not re.match(r"""[-+.\d(\[{'"]|r['"]""", text):
        return _WORDS.get(text.lower(), text)
    quoted = _STRING_OR_WORD.sub(lambda m: m[0] if m[1] or m[0] == "r" else repr(_WORDS.get(m[0].lower(), m[0])), text)
    try:
        (statement,) = parse(f"A.b = {quoted.removeprefix('+')}", "--gin_param")
    except (InputError, ValueError):
        return text  # if the binding takes no text, its own check names it
    return statement.value


def parse_parameter(text: str) -> Binding:
    name, equals, value = text.partition("=")
    if not equals or not value.strip():
        raise InputError(f"--gin_param={text!r}: expected a name and a value, as in 'Replay.capacity = 1e5'.")
    return Binding(name.strip(), parse_value(value), "--gin_param")


def game_binding(game: str) -> Binding:
    return Binding("Atari.game" if parse_game(game) else "Gym.game", game, "--game")


def overrides(arguments: argparse.Namespace) -> list[Binding]:
    """What --gin_param and the short flags bind."""
    bindings = [parse_parameter(text) for text in arguments.gin_param]
    flags = [] if arguments.game is None else [game_binding(arguments.game)]
    for flag in ("agent", "steps", "seed"):
        if (text := getattr(arguments, flag)) is not None:
            flags.append(Binding(f"Experiment.{flag}", parse_value(text), f"--{flag}"))
    for flag_binding in flags:
        for other in bindings:
            if other.name == flag_binding.name and other.value != flag_binding.value:
                raise InputError(f"{flag_binding.origin} and --gin_param give {other.name} different values.")
    return bindings + flags
