"""Small pieces of English."""

from collections.abc import Iterable


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 node` or `2 nodes`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(words: Iterable[str], most: int = 4) -> str:
    """Return one or more words as `a, b and c`. A long list ends in `and 5 more`."""
    *others, last = words = list(words)
    if len(words) > most + 1:
        return f"{', '.join(words[:most])} and {len(words) - most} more"
    return f"{', '.join(others)} and {last}" if others else last
