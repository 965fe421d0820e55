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
    """Reads a gin literal, in which words need no quotes. Anything else, such as a path, stays text."""
    text = text.strip()
    if re.match(_LOOKS_TYPESET, text):
        text = text.translate(_PLAIN)
    if not re.match(r"""[-+.\d(\[{'"]|r['"]""", text):
        return _WORDS.get(text.lower(), text)
    quoted = _STRING_OR_WORD.sub(_quote_word, text)
    try:
        (statement,) = parse(f"A.b = {quoted.removeprefix('+')}", "--gin_param")
    except (InputError, ValueError):
        return text  # if the binding takes no text, its own check names it
    return statement.value


def _quote_word(match: re.Match[str]) -> str:
    """Returns a bare word as a literal. A string, and the r before a raw one, stay as they are."""
    piece, is_string = match[0], bool(match[1])
    if is_string or piece == "r":
        return piece
    return repr(_WORDS.get(piece.lower(), piece))


def parse_parameter(text: str) -> Binding:
    """Reads one --gin_param, such as `Replay.capacity = 1e5`."""
    if text.startswith(("\u2018", "\u201c")):
        raise InputError(f"--gin_param={text}: the shell does not know curly quotes. Type straight ones.")
    name, equals, value = text.partition("=")
    if not equals or not value.strip():
        raise InputError(f"--gin_param={text!r}: expected a name and a value, as in 'Replay.capacity = 1e5'.")
    return Binding(name.strip(), parse_value(value), "--gin_param")


def game_binding(game: str) -> Binding:
    """Returns the binding that --game stands for: Atari.game for an Atari game, and otherwise Gym.game."""
    game = game.strip().strip("\u2018\u2019\u201c\u201d")
    return Binding("Atari.game" if parse_game(game) else "Gym.game", game, "--game")


def overrides(arguments: argparse.Namespace) -> list[Binding]:
    """Returns the bindings of --gin_param, and of the flags --game, --agent, --steps and --seed."""
    bindings = [parse_parameter(text) for text in arguments.gin_param]
    flags = [] if arguments.game is None else [game_binding(arguments.game)]
    for flag in ("agent", "steps", "seed"):
        text = getattr(arguments, flag)
        if text is not None:
            flags.append(Binding(f"Experiment.{flag}", parse_value(text), f"--{flag}"))
    for flag_binding in flags:
        for other in bindings:
            if other.name == flag_binding.name and other.value != flag_binding.value:
                raise InputError(f"{flag_binding.origin} and --gin_param give {other.name} different values.")
    return bindings + flags
