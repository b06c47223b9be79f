"""Turns the misses of a whole fleet into a few plain lines."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage_solver.search import Miss


class Missed(NamedTuple):
    miss: Miss
    nodes: Sequence[str]  # sorted


def why_not(missed: Iterable[Missed]) -> tuple[str, str]:
    """The cause, which holds no numbers, and the explanation."""
    by_cause: dict[str, list[Missed]] = {}
    for each in sorted(missed, key=lambda each: each.nodes[0]):
        by_cause.setdefault(each.miss.cause, []).append(each)
    if not by_cause:
        return "no nodes", "There are no nodes."
    lines = ["No node fits."]
    for cause, alike in sorted(by_cause.items()):
        count = sum(len(each.nodes) for each in alike)
        miss, nodes = alike[0]
        example = f" ({nodes[0]}: {miss.detail})" if miss.detail else ""
        lines.append(f"{count} node{'s' * (count != 1)}: {cause}{example}.")
    return "; ".join(sorted(by_cause)), "\n".join(lines)
