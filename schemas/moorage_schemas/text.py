"""Small pieces of English."""

from collections.abc import Iterable


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(words: Iterable[str], most: int = 4) -> str:
    *others, last = words = list(words)
    if len(words) > most + 1:
        return f"{', '.join(words[:most])} and {len(words) - most} more"
    return f"{', '.join(others)} and {last}" if others else last
