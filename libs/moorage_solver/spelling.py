"""Finds the name that was probably meant."""

from collections.abc import Iterable


def closest(name: str, known: Iterable[str]) -> str | None:
    """Of qualified names, the part after the domain counts most."""
    from difflib import SequenceMatcher

    def likeness(one: str, other: str) -> int:
        blocks = SequenceMatcher(None, one.lower(), other.lower()).get_matching_blocks()
        return 2000 * sum(block.size for block in blocks) // max(1, len(one) + len(other))

    def score(other: str) -> int:
        return 3 * likeness(name.rpartition("/")[2], other.rpartition("/")[2]) + likeness(
            name, other
        )

    return max(sorted(known), key=score, default=None)
