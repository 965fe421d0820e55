"""Bindings from flags, read as the user meant them."""

import argparse
import re
from typing import Any

from envs.games import parse_game
from envs.settings import InputError
from runners.config.gin_files import Binding
from runners.config.gin_text import parse

_WORDS = {"true": True, "false": False, "none": None}
_STRING_OR_WORD = re.compile(r"""(['"]).*?\1|(?<![\w.])[A-Za-z_]\w*""")
# A command that was pasted from a slide or a web page. A path may hold such characters in earnest.
_LOOKS_TYPESET = "[\u2018\u201c\u201e\u2212\u2013(\\[{\\d]"
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u2212\u2013", '\'\'"""--')


def parse_value(text: str) -> Any:
    """A gin literal, in which words need no quotes. Anything else, such as a path, is text."""
    text = text.strip()
    if re.match(_LOOKS_TYPESET, text):
        text = text.translate(_PLAIN)
    if not re.match(r"""[-+.\d(\[{'"]|r['"]""", text):
        return _WORDS.get(text.lower(), text)
    quoted = _STRING_OR_WORD.sub(lambda m: m[0] if m[1] or m[0] == "r" else repr(_WORDS.get(m[0].lower(), m[0])), text)
    try:
        (statement,) = parse(f"A.b = {quoted.removeprefix('+')}", "--gin_param")
    except (InputError, ValueError):
        return text  # if the binding takes no text, its own check names it
    return statement.value


def parse_parameter(text: str) -> Binding:
    if text.startswith(("\u2018", "\u201c")):
        raise InputError(f"--gin_param={text}: the shell does not know curly quotes. Type straight ones.")
    name, equals, value = text.partition("=")
    if not equals or not value.strip():
        raise InputError(f"--gin_param={text!r}: expected a name and a value, as in 'Replay.capacity = 1e5'.")
    return Binding(name.strip(), parse_value(value), "--gin_param")


def game_binding(game: str) -> Binding:
    game = game.strip().strip("\u2018\u2019\u201c\u201d")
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
