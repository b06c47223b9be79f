"""Finds the name that was probably meant."""

from collections.abc import Iterable


def closest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name most like this one. The part after a domain counts most."""
    from difflib import SequenceMatcher

    def likeness(one: str, other: str) -> int:
        blocks = SequenceMatcher(None, one.lower(), other.lower()).get_matching_blocks()
        return 2000 * sum(block.size for block in blocks) // max(1, len(one) + len(other))

    def score(other: str) -> int:
        without_domains = likeness(name.rpartition("/")[2], other.rpartition("/")[2])
        return 3 * without_domains + likeness(name, other)

    return max(sorted(known), key=score, default=None)
