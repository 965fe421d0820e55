"""Wording that messages share."""


def counted(amount: int, noun: str) -> str:
    """Returns the amount with its noun, such as "1 game" or "1,200 steps"."""
    if amount == 1:
        return f"1 {noun}"
    return f"{amount:,} {noun}s"
