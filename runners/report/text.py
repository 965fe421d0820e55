"""Formats numbers, lists and users' own words for the page and the figures."""

import math
from collections.abc import Iterable


def printable(text: str) -> str:
    """Returns the text with control characters and undecodable bytes escaped, since SVG and UTF-8 cannot hold them."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def number(value: float | None) -> str:
    """Returns the value to about three significant figures, with no exponent. A missing value is a dash."""
    if value is None or not math.isfinite(value):
        return "\N{EN DASH}"
    if abs(value) >= 1000:
        decimals = 0
    elif abs(value) >= 10:
        decimals = 1
    elif abs(value) >= 1:
        decimals = 2
    else:
        decimals = 3
    return f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def compact(value: float) -> str:
    """Returns the value in a short form, such as "400k" or "2.5M"."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.7g}{suffix}"
    return f"{value:z.6g}"


def listing(names: Iterable[str], most: int = 8) -> str:
    """Returns the first `most` names, separated by commas, and says how many more there are."""
    names = list(names)
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown
