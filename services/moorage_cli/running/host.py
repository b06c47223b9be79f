"""What this host offers in all, by which a command's claim is sized and checked."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from typing import NamedTuple

import msgspec

from moorage_cli.connecting import resource
from moorage_cli.exits import BadInput
from moorage_client import Client, Forbidden, NotFound
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.quantity import UNIT, nanos, quantity
from moorage_schemas.resource import Device, ResourceSlice
from moorage_schemas.text import plural
from moorage_solver.levels import BY_NAME, Level
from moorage_topology import compute, gpus
from moorage_topology.gpus import Gpu
from moorage_topology.layout import layout_of
from moorage_topology.nrt import numa_id
from moorage_topology.zones import CPU, MEMORY

_STEPS = {CPU: UNIT, MEMORY: UNIT << 20}
_FOR_GPUS = 3, 4  # of what is beside them. The rest is left for commands that have no GPU


class Host(NamedTuple):
    """A node's offer, whether it is in use or not."""

    name: str
    zones: Mapping[int | None, Mapping[str, int]]  # each NUMA node's amounts, in nano-units
    gpus: Mapping[str, Gpu] | None  # by device name, or None if its agent does not offer them
    packages: Mapping[int | None, int | None] = {}  # of each NUMA node
    switches: Sequence[Collection[str]] | None = None  # the PCI addresses below each, if known

    def beside(self, cards: int, align: str | None = None) -> dict[str, str]:
        """Return the CPUs and memory that go with so many GPUs, unless the user says otherwise.

        Each card gets as much as all can have on their own NUMA nodes.
        """
        if not cards or _is_within_numa(align):  # they would rule that alignment out
            return {}
        crowds = Counter(card.numa for card in (self.gpus or {}).values())
        capacity = {}
        for name, step in _STEPS.items():
            parts = [self._total(name) // max(1, crowds.total())]
            near = ((self.zones.get(numa, {}).get(name), crowd) for numa, crowd in crowds.items())
            parts += (amount // crowd for amount, crowd in near if amount)
            if steps := min(parts) // step:
                each = max(1, steps * _FOR_GPUS[0] // _FOR_GPUS[1])
                capacity[name] = _text(name, cards * each * step)
        return capacity

    def shortage(self, capacity: Mapping[str, str], cards: int, align: str | None) -> str:
        """Return why a claim could not be met even if nothing else ran here, or ""."""
        if cards and self.gpus is None:
            return f"{self.name} offers no GPUs: start its agent with --offer-gpus"
        vendors = Counter(card.vendor for card in (self.gpus or {}).values())
        if cards > (most := max(vendors.values(), default=0)):
            alike = " of one vendor" if len(vendors) > 1 else ""
            return f"it asks for {plural(cards, 'GPU')}, and {self.name} has {most}{alike}"
        if cards and (why := _never_aligned(align, cards, bool(capacity))):
            return f"{why}, so --align {align} cannot be met"
        level = BY_NAME[align] if align else Level.NODE
        if cards > (most := self._most_gpus_within(level)):
            asked = plural(cards, "GPU")
            return f"it asks for {asked} on one {level.words}, and none has over {most}"
        if not self.zones:  # its agent has yet to describe it
            return ""
        for name, text in capacity.items():
            asked = plural(int(text), "CPU") if name == CPU else f"{text} of memory"
            if nanos(text) > (total := self._total(name)):
                return f"it asks for {asked}, and {self.name} has {_text(name, total)} to offer"
            if nanos(text) > (most := self._most_within(level, name)):
                largest = _text(name, most)
                return f"it asks for {asked} on one {level.words}, and none has over {largest}"
        return ""

    def _most_gpus_within(self, level: Level) -> int:
        """Return the most cards of one vendor that one place of a level may have.

        It errs on the high side, since a command that is refused is never tried.
        """
        cards = list((self.gpus or {}).values())
        if level >= Level.NUMA:
            places = [[c for c in cards if c.numa in own] for own in self._numa_nodes_by(level)]
        elif self.switches is None:
            places = [cards]
        else:
            # A virtual machine may show the cards of one switch on several roots, and those
            # count as being on one.
            places = [[c for c in cards if c.address in below] for below in self.switches]
            if level is Level.PCIE_ROOT:
                places += ([c for c in cards if c.root in (card.root, None)] for card in cards)
        alike = (Counter(card.vendor for card in place).values() for place in places)
        return max([1, *chain.from_iterable(alike)])

    def _most_within(self, level: Level, name: str) -> int:
        """Return the most of a resource that one place of a level has, in nano-units."""
        return max(
            sum(amounts.get(name, 0) for numa, amounts in self.zones.items() if numa in place)
            for place in self._numa_nodes_by(level)
        )

    def _numa_nodes_by(self, level: Level) -> list[set[int | None]]:
        """Group the NUMA nodes by their place of a level. If one's is unknown, all are together."""
        every = {*self.zones, *(card.numa for card in (self.gpus or {}).values())}
        if level is Level.NUMA:
            return [{numa} for numa in every]
        packages = {self.packages.get(numa) for numa in every}
        if level is not Level.PACKAGE or None in packages:
            return [every]
        return [{numa for numa in every if self.packages[numa] == own} for own in packages]

    def _total(self, name: str) -> int:
        return sum(zone.get(name, 0) for zone in self.zones.values())


async def read_host(client: Client, node: str) -> Host:
    """Return what a node offers now. Raises `BadInput` if the cell does not have it."""
    try:
        await client.get(resource("Node"), node)
    except NotFound:
        raise BadInput(
            f"the cell has no node {node}: start an agent on this host, "
            "or give the name that it uses with --node-name"
        ) from None
    zones, packages, cards, switches = {}, {}, None, None
    with suppress(NotFound):
        for index in count():
            for zone in await _devices(client, compute.slice_name(node, index)):
                amounts = {name: nanos(each.value) for name, each in zone.capacity.items()}
                zones[numa_id(zone.name)] = amounts
                package = zone.attributes.get(compute.PACKAGE)
                packages[numa_id(zone.name)] = package.integer if package else None
    with suppress(NotFound):
        devices = await _devices(client, gpus.slice_name(node))
        cards = {device.name: gpus.gpu_of(device) for device in devices}
    with suppress(NotFound, Forbidden):  # a tenant may not read it
        found = await client.get(resource("NodeResourceTopology"), node)
        wiring = layout_of(msgspec.convert(found, NodeResourceTopology)).wiring
        switches = [below for _, below in wiring.switches]
    return Host(node, zones, cards, packages, switches)


def _is_within_numa(align: str | None) -> bool:
    return align is not None and BY_NAME[align] < Level.NUMA


def _never_aligned(align: str | None, cards: int, has_capacity: bool) -> str:
    """Return why no host's cards, with CPUs or memory if it has those, are that close, or ""."""
    level = BY_NAME[align] if align else Level.NODE
    if level is Level.FABRIC_PARTITION and (cards > 1 or has_capacity):
        return "the GPUs that the agent offers are in no fabric partition"
    if level is Level.CARD and cards > 1:
        return "each GPU is a whole card"
    if has_capacity and _is_within_numa(align):
        return f"CPUs and memory are on no {level.words}"
    return ""


async def _devices(client: Client, name: str) -> tuple[Device, ...]:
    found = await client.get(resource("ResourceSlice"), name)
    return msgspec.convert(found, ResourceSlice).spec.devices


def _text(name: str, amount: int) -> str:
    """Return an amount in whole CPUs or whole mebibytes."""
    return str(amount // UNIT) if name == CPU else quantity(amount - amount % _STEPS[MEMORY])
