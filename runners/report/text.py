"""How numbers and users' words are written in the page and the figures."""

import math
from collections.abc import Iterable


def printable(text: str) -> str:
    """Spells out control characters and undecodable bytes, which SVG and UTF-8 cannot hold."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def number(value: float | None) -> str:
    """Three significant figures or so, with no exponent."""
    if value is None or not math.isfinite(value):
        return "\N{EN DASH}"
    decimals = 0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 2 if abs(value) >= 1 else 3
    return f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def compact(value: float) -> str:
    """400k or 2.5M."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.7g}{suffix}"
    return f"{value:z.6g}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listing(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")
