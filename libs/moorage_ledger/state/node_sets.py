"""Sets of nodes in few bytes, since each member of a large gang may have to store one.

Nodes are numbered by the seq of their creation. A set is the ranges of numbers in which every node
belongs to it, which later nodes cannot fall into. It is written as the distances between the ends.
"""

from bisect import bisect_left
from collections.abc import Container
from itertools import accumulate, pairwise

_MOST_DECODED = 256

Packed = tuple[int, ...]


class NodeSets:
    """Packs and unpacks sets of the Nodes that exist."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._in_order: list[tuple[int, str]] | None = None
        self._unpacked: dict[Packed, frozenset[str]] = {}

    def replace(self, name: str, created: int | None) -> None:
        """Take in a Node that has come, or with None one that has gone."""
        self._in_order = None
        self._unpacked.clear()
        if created is None:
            del self.numbers[name]
        else:
            self.numbers[name] = created

    def pack(self, names: Container[str]) -> Packed:
        """Return the set, without any name that is no Node's."""
        ends: list[int] = []
        is_within = False
        for number, name in self._nodes():
            if name in names and is_within:
                ends[-1] = number + 1
            elif name in names:
                ends += number, number + 1
            is_within = name in names
        return tuple(end - before for before, end in pairwise([0, *ends]))

    def unpack(self, packed: Packed) -> frozenset[str]:
        """Return those nodes of a set that still exist."""
        if packed not in self._unpacked:
            if len(self._unpacked) >= _MOST_DECODED:
                self._unpacked.clear()
            nodes = self._nodes()
            ends = [bisect_left(nodes, (end, "")) for end in accumulate(packed)]
            ranges = (nodes[start:stop] for start, stop in zip(ends[::2], ends[1::2], strict=False))
            self._unpacked[packed] = frozenset(name for each in ranges for _, name in each)
        return self._unpacked[packed]

    def _nodes(self) -> list[tuple[int, str]]:
        if self._in_order is None:
            self._in_order = sorted((number, name) for name, number in self.numbers.items())
        return self._in_order
