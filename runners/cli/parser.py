"""The argument parser and the flag types that all commands use."""

import argparse
import math
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from envs.settings import InputError, nearest
from runners.config.other_names import flag_hint

ALLOW_IMPORTS = "trust the code that a run folder or a policy names, now and later"


class Parser(argparse.ArgumentParser):
    """An ArgumentParser that raises InputError for a mistake, and suggests the nearest flag."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See --help.")

    def parse(self, argv: Sequence[str] | None) -> argparse.Namespace:
        arguments, unknown = self.parse_known_args(argv)
        if unknown:
            flag = unknown[0].partition("=")[0]
            hint = " Did you mean --gin_file?" if flag.endswith(".gin") else flag_hint(flag)
            hint = hint or nearest(flag, re.findall(r"--\w+", self.format_help()))
            raise InputError(f"{unknown[0]} is not a flag of this command.{hint}")
        return arguments


def shell_command(*words: object) -> str:
    """Returns the words as one command, quoted for this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])


def number(low: float, high: float = math.inf, whole: bool = True) -> Callable[[str], float]:
    """Returns an argparse type for a number from `low` to `high`. It accepts 1e6 and 1_000_000 too."""

    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and low <= value <= high) or (whole and not value.is_integer()):
            limits = f"from {low:,} to {high:,}" if math.isfinite(high) else f"of at least {low:,}"
            kind = "whole number" if whole else "number"
            raise argparse.ArgumentTypeError(f"expected a {kind} {limits}, got {text!r}")
        return int(value) if whole else value

    return parse
