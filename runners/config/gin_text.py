"""Text to gin's statements, as people type it, in time that grows only with its length."""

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
        """Gin drops a minus before a macro."""
        negated = self.current_token.string == "-"
        value = super().parse_value()
        return value._replace(negated=True) if negated and isinstance(value, Macro) else value


def parse(text: str, source: str) -> list[Any]:
    if "\0" in text:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.")
    parser = None
    try:
        parser = _Parser(io.StringIO(as_meant(text) + "\n"), _Delegate())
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
        if name := re.match(r"([\w.]+) *(:|= *@)", line):  # a line of RL Zoo's YAML, or a reference of Dopamine's
            hint = binding_hint(name[1]) + " A binding looks like Experiment.steps = 1e6." * (name[2] == ":")
        raise InputError(f"{source}, line {number}: {reason}, in: {line}.{hint}") from None


def as_meant(text: str) -> str:
    """Without comments, and with plain quotes, spaces, minus signs and constants outside of strings."""
    # Gin reads indentation only inside `Part:` blocks, but Python's tokenizer would insist on it everywhere.
    has_blocks, pieces, adjoining = _BLOCK.search(text), [], 0
    for number, line in enumerate(text.split("\n"), 1):
        for match in _PIECE.finditer(line):
            kind, piece = match.lastgroup, match[0]
            if kind == "comment":
                continue
            if kind == "space":
                is_indent = match.start() == 0
                pieces.append(" " * len(piece.expandtabs()) * bool(has_blocks) if is_indent else " ")
                continue
            adjoining = adjoining + 1 if kind in ("text", "curly") else adjoining * (piece == "\\")
            if problem := _problem(kind, piece, adjoining):
                raise SyntaxError(problem, (None, number, None, None))
            piece = piece.capitalize() if kind == "constant" else piece
            pieces.append(_string(match) if kind in ("text", "curly") else _AS_TYPED.get(piece, piece))
        pieces.append("\n")
    return "".join(pieces[:-1])


def _problem(kind: str | None, piece: str, adjoining: int) -> str | None:
    if kind == "grouped":  # in a list, gin would read 1,000 as 1 and 0
        return "a number cannot hold a comma"
    if kind == "word" and len(piece) > _LONGEST_WORD:
        return f"a name or number may have {_LONGEST_WORD:,} characters at most"
    if adjoining > _MOST_ADJOINING_STRINGS:  # gin reads them all again for each one
        return f"more than {_MOST_ADJOINING_STRINGS} strings follow each other with no comma"
    return "a value is not UTF-8 text; save the file as UTF-8" if "\ufffd" in piece else None


def _string(match: re.Match[str]) -> str:
    """A lone backslash belongs to a Windows path: as an escape, it would silently become a control character."""
    if match["curly"] is not None:
        return repr(match["curly"])
    is_path = not match["prefix"] and "\\" in match["text"].replace("\\\\", "")
    return repr(match["text"]) if is_path else match[0]
