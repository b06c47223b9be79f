"""What joins a node's devices pair by pair: links between GPUs, and the NICs beside each GPU."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from math import gcd
from typing import NamedTuple

from msgspec import Struct

from moorage_solver.inventory.locality import Locality
from moorage_solver.masks import bits, by_key, mask_of, union

_FULL = 1_000_000  # the node's strongest link between two cards, in a `Connection`
_WITHIN_CARD = 2  # times that link


class Connection(NamedTuple):
    """How well some devices are connected. The lower is the better, on any two nodes.

    Strengths are negated parts of the node's strongest link. So GPUs that have no link are as good
    as GPUs of which nothing is known, and any node's best links are as good as another's.
    """

    weakest: int = 0  # of the pairs of GPUs
    mean: int = 0  # of those pairs
    paired: int = 0  # minus the GPUs that have a NIC on their switch, and the NICs that have a GPU


class Links(Struct, frozen=True, cache_hash=True, dict=True):
    """The links of one node. Any device on a GPU's switch that is no GPU counts as a NIC."""

    gpus: int = 0
    best: int = 0  # the strongest link between two cards; 0 if there is none
    strengths: tuple[tuple[int, ...], ...] = ()  # between devices; empty if all GPUs' are `best`
    nics: tuple[int, ...] = ()  # for each GPU, those on the nearest switch that has any; or empty

    @cached_property
    def all_nics(self) -> int:
        """Return the devices that share a switch with some GPU."""
        return union(self.nics)

    def connection(self, devices: int) -> Connection:
        """Return how well these devices are connected."""
        if not self.gpus:
            return Connection()
        return Connection(*self.strength(devices & self.gpus), -self.paired(devices))

    def strength(self, gpus: int) -> tuple[int, int]:
        """Return the first two parts of these GPUs' `Connection`."""
        if not self.best or gpus.bit_count() < 2:
            return 0, 0
        if not self.strengths:
            return -_FULL, -_FULL
        pairs = [self.strengths[one][other] for one, other in combinations(bits(gpus), 2)]
        return -_FULL * min(pairs) // self.best, -_FULL * sum(pairs) // (self.best * len(pairs))

    def paired(self, devices: int) -> int:
        """Count the GPUs that have one of these NICs beside them, and the NICs that have a GPU."""
        if not devices & self.all_nics:
            return 0
        beside = [self.nics[gpu] & devices for gpu in bits(devices & self.gpus)]
        return sum(map(bool, beside)) + union(beside).bit_count()

    def lost(self, taken: int, idle: int) -> int:
        """Return the strength of the links among idle GPUs that go if some devices are taken."""
        total, idle = 0, idle & self.gpus
        for gpu in bits(taken & idle if self.strengths else 0):
            idle &= ~(1 << gpu)
            total += sum(map(self.strengths[gpu].__getitem__, bits(idle)))
        return total


def links_of(localities: Sequence[Locality], switches: Sequence[int]) -> Links:
    """Return the links among some devices, given the devices below each of their switches."""
    gpus = mask_of(locality.links is not None for locality in localities)
    nearest_first = sorted((switch for switch in switches if switch & ~gpus), key=int.bit_count)
    nics = tuple(
        next((switch & ~gpus for switch in nearest_first if (switch & gpus) >> device & 1), 0)
        for device in range(len(localities))
    )
    cards = by_key(() if each.links is None else (each.address,) for each in localities)
    peers = {each.address: dict(each.links) for each in localities if each.links is not None}
    between = {peers[card].get(other, 0) for card, other in combinations(cards, 2)}
    if not any(between):
        return Links(gpus, nics=nics) if any(nics) else Links()
    unit = gcd(*between)  # so that nodes are equal whatever their source counts in
    best, strengths = max(between) // unit, []
    if len(between) > 1 or len(cards) < gpus.bit_count():
        rows = {
            card: tuple(
                _WITHIN_CARD * best if each.address == card else own.get(each.address, 0) // unit
                for each in localities
            )
            for card, own in peers.items()
        }
        unlinked = (0,) * len(localities)
        strengths = [rows.get(each.address, unlinked) for each in localities]
    return Links(gpus, best, tuple(strengths), nics if any(nics) else ())
