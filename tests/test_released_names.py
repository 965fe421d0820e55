"""What release 0.1.0's docs and examples show must import, and take the arguments that it took."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

LINES = Path(__file__).with_name("released_names.txt").read_text(encoding="utf-8").splitlines()[2:]


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.partition("(")[0])
def test_a_released_name_takes_its_arguments(line):
    name, listed = re.fullmatch(r"([\w.:]+)(?:\((.*)\))?", line).groups()
    found = pkgutil.resolve_name(name) if ":" in name else importlib.import_module(name)
    if listed is None:
        return
    signature, words = inspect.signature(found), [word for word in listed.split(", ") if word]
    positional = words[: next((at for at, word in enumerate(words) if word[0] == "*"), len(words))]
    named = [word for word in words if word[0] != "*"]
    assert list(signature.parameters)[: len(positional)] == [word.rstrip("=") for word in positional]
    signature.bind_partial(*positional)
    signature.bind(**{word.rstrip("="): None for word in named})
    signature.bind(**{word: None for word in named if not word.endswith("=")})  # nothing new is required
