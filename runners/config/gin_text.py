"""Parses gin text as people really type it, in time that grows only with its length."""

import io
import re
import tokenize
from typing import Any, NamedTuple

from gin.config_parser import ConfigParser, ParserDelegate

from envs.settings import InputError, number_hint
from runners.config.other_names import binding_hint

_LONGEST_WORD, _MOST_ADJOINING_STRINGS = 1000, 100
_CURLY = "\u2018\u2019\u201a\u201c\u201d\u201e"
# Each of these scans a character once, or fails at most a few times in a line.
_PIECE = re.compile(
    rf"""(?P<comment>\#.*)
    | (?P<prefix>[rRbBuU]?)(?P<quote>['"])(?P<text>.*?)(?P=quote)
    | [{_CURLY}](?P<curly>[^{_CURLY}'"\n]*)[{_CURLY}'"]
    | (?P<grouped>(?<![\w.])\d{{1,3}},0\d\d)
    | (?P<constant>(?<![.%])(?i:true|false|none)\b(?![^\S\n]*+[=.]))
    | (?P<word>\w+)
    | (?P<space>[^\S\n]+)
    | (?P<other>.)""",
    re.VERBOSE,
)
# What word processors and web pages put in place of a minus, and what they leave unseen.
_AS_TYPED = {"\u2212": "-", "\u2013": "-", "\u200b": "", "\u2060": "", "\ufeff": ""}
_BLOCK = re.compile(r"^[^\S\n]*+[\w.]++[^\S\n]*+:[^\S\n]*+(#.*)?$", re.MULTILINE)


class Macro(NamedTuple):
    name: str
    negated: bool = False


class _Delegate(ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Any:
        raise ValueError(f"@{scoped_configurable_name}: Qcade takes plain values, such as names in quotes")

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)


class _Parser(ConfigParser):
    def parse_value(self) -> Any:
        """Parses a value, and keeps the minus before a macro, which gin would drop."""
        negated = self.current_token.string == "-"
        value = super().parse_value()
        return value._replace(negated=True) if negated and isinstance(value, Macro) else value


def parse(text: str, source: str) -> list[Any]:
    """Returns gin's statements. An error names `source` and the line."""
    if "\0" in text:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.")
    parser = None
    try:
        parser = _Parser(io.StringIO(plain_text(text) + "\n"), _Delegate())
        statements = []
        while statement := parser.parse_statement():  # iterating would take a file that ends too soon for a whole one
            statements.append(statement)
        return statements
    except (SyntaxError, tokenize.TokenError, ValueError, TypeError, RecursionError, StopIteration) as error:
        lines = text.rstrip().split("\n")
        number = min(len(lines), getattr(error, "lineno", None) or (parser.current_token.start[0] if parser else 1))
        line = lines[number - 1].strip()[:200]
        reason = str(error.args[0] if error.args else error).partition("\n")[0].rstrip(".")[:200] or "it ends early"
        hint = number_hint(line.partition("=")[2].partition("#")[0])
        if "parse value" in reason or "malformed node" in reason:
            reason, hint = "the value cannot be read", " Text needs quotes."
        foreign = re.match(r"([\w.]+) *(:|= *@)", line)  # a line of RL Zoo's YAML, or a reference of Dopamine's
        if foreign:
            hint = binding_hint(foreign[1])
            if foreign[2] == ":":
                hint += " A binding looks like Experiment.steps = 1e6."
        raise InputError(f"{source}, line {number}: {reason}, in: {line}.{hint}") from None


def plain_text(text: str) -> str:
    """Returns `text` without comments, and with plain quotes, spaces, minus signs and constants outside of strings."""
    # Gin reads indentation only inside `Part:` blocks, but Python's tokenizer would insist on it everywhere.
    has_blocks = _BLOCK.search(text)
    pieces = []
    adjoining = 0  # strings in a row, with only spaces or backslashes between them
    for number, line in enumerate(text.split("\n"), 1):
        for match in _PIECE.finditer(line):
            kind, piece = match.lastgroup, match[0]
            if kind == "comment":
                continue
            if kind == "space":
                if match.start() > 0:
                    pieces.append(" ")
                elif has_blocks:
                    pieces.append(" " * len(piece.expandtabs()))
                continue
            is_string = kind in ("text", "curly")
            if is_string:
                adjoining += 1
            elif piece != "\\":
                adjoining = 0
            problem = _problem(kind, piece, adjoining)
            if problem:
                raise SyntaxError(problem, (None, number, None, None))
            if is_string:
                pieces.append(_string(match))
            elif kind == "constant":
                pieces.append(piece.capitalize())
            else:
                pieces.append(_AS_TYPED.get(piece, piece))
        pieces.append("\n")
    return "".join(pieces[:-1])


def _problem(kind: str | None, piece: str, adjoining: int) -> str | None:
    """Returns why a piece of text cannot be parsed, or None."""
    if kind == "grouped":  # in a list, gin would read 1,000 as 1 and 0
        return "a number cannot hold a comma"
    if kind == "word" and len(piece) > _LONGEST_WORD:
        return f"a name or number may have {_LONGEST_WORD:,} characters at most"
    if adjoining > _MOST_ADJOINING_STRINGS:  # gin reads them all again for each one
        return f"more than {_MOST_ADJOINING_STRINGS} strings follow each other with no comma"
    return "a value is not UTF-8 text; save the file as UTF-8" if "\ufffd" in piece else None


def _string(match: re.Match[str]) -> str:
    """Returns a string literal that gin reads as the user meant it.

    A lone backslash belongs to a Windows path. As an escape, it would silently become a control character.
    """
    if match["curly"] is not None:
        return repr(match["curly"])
    is_path = not match["prefix"] and "\\" in match["text"].replace("\\\\", "")
    return repr(match["text"]) if is_path else match[0]
