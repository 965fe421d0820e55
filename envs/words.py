"""Wording that messages share."""


def counted(amount: int, noun: str) -> str:
    """Returns the amount with its noun, such as "1 game" or "1,200 steps"."""
    return f"{amount:,} {noun}" if amount == 1 else f"{amount:,} {noun}s"
