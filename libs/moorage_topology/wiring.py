"""How a machine's PCI devices are wired below their roots: switches, and links between GPUs.

Neither nests with the rest of the machine. A virtual machine may show the devices of one switch on
different roots, and links are pairwise. So both are zones that list PCI addresses, spelled alike in
the zone tree and in a NodeResourceTopology.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from moorage_topology.pci import pci_address

SWITCH_TYPE, GPU_TYPE = "PCIeSwitch", "GPU"
PCI_DEVICES = "pci-devices"
GPU_LINKS = "gpu-links"
MAX_GPUS = 128
MAX_STRENGTH = 999_999_999

_SWITCH_PREFIX, _GPU_PREFIX = "switch-", "gpu-"
_STRENGTH = re.compile(r"[1-9][0-9]{0,8}")

Peers = tuple[tuple[str, int], ...]  # the address of each linked GPU, and the link's strength


class WiringZone(NamedTuple):
    """The parts of a zone that the tree and a NodeResourceTopology have in common."""

    name: str
    type: str
    attributes: Mapping[str, str]


class Wiring(Struct, frozen=True):
    """A machine's switches and GPUs. Only the ratios of its links' strengths mean anything."""

    switches: tuple[tuple[str, tuple[str, ...]], ...] = ()  # with all devices below; smallest first
    gpus: tuple[tuple[str, Peers], ...] = ()  # a link is listed at both of its ends

    @property
    def has_links(self) -> bool:
        """Tell whether any two GPUs are linked."""
        return any(peers for _, peers in self.gpus)

    def addresses(self) -> set[str]:
        """Return every PCI device that is named."""
        return set(dict(self.gpus)).union(*dict(self.switches).values())


def wired(switches: Mapping[str, Iterable[str]], gpus: Mapping[str, Mapping[str, int]]) -> Wiring:
    """Return the wiring in its one spelling. If the two ends of a link disagree, the more counts.

    A switch with only one card below it, as some GPUs have built in, is left out. Of switches with
    the same devices, one stands for all.
    """
    named = {tuple(sorted(set(switches[name]))): name for name in sorted(switches, reverse=True)}
    kept = [
        (name, below)
        for below, name in named.items()
        if len({address.rpartition(".")[0] for address in below}) > 1
    ]
    links: dict[str, dict[str, int]] = {gpu: {} for gpu in gpus}
    for gpu, peers in gpus.items():
        for peer, strength in peers.items():
            if strength and peer != gpu:
                most = min(MAX_STRENGTH, max(strength, links[gpu].get(peer, 0)))
                links[gpu][peer] = links.setdefault(peer, {})[gpu] = most
    return Wiring(
        tuple(sorted(kept, key=lambda switch: (len(switch[1]), switch[0]))),
        tuple((gpu, tuple(sorted(links[gpu].items()))) for gpu in sorted(links)),
    )


def overlaid(found: Wiring, given: Wiring) -> Wiring:
    """Return what was found, with what is given in its place for the devices that it names."""
    placed = set[str]().union(*dict(given.switches).values())
    switches = {name: below for name, below in found.switches if placed.isdisjoint(below)}
    linked = {gpu for gpu, peers in given.gpus if peers}
    gpus = {
        gpu: {peer: strength for peer, strength in peers if not {gpu, peer} <= linked}
        for gpu, peers in found.gpus
    }
    for gpu, peers in given.gpus:
        gpus.setdefault(gpu, {}).update(peers)
    return wired(switches | dict(given.switches), gpus)


def zones_of(wiring: Wiring) -> Iterator[WiringZone]:
    """Yield the zones that describe a wiring. There are none if it has no switch and no link."""
    for name, below in wiring.switches:
        yield WiringZone(_SWITCH_PREFIX + name, SWITCH_TYPE, {PCI_DEVICES: ",".join(below)})
    for gpu, peers in wiring.gpus if wiring.switches or wiring.has_links else ():
        links = ",".join(f"{peer}={strength}" for peer, strength in peers)
        yield WiringZone(_GPU_PREFIX + gpu, GPU_TYPE, {GPU_LINKS: links} if links else {})


def wiring_of(zones: Iterable[WiringZone]) -> Wiring:
    """Return the wiring that some zones describe. Zones with a `problem` are passed over."""
    switches, gpus = {}, {}
    for zone in zones:
        if problem(zone):
            continue
        if zone.type == SWITCH_TYPE:
            switches[zone.name.removeprefix(_SWITCH_PREFIX)] = _below(zone)
        elif zone.type == GPU_TYPE and (address := _gpu(zone)):
            gpus[address] = _peers(zone)
    return wired(switches, gpus)


def problem(zone: WiringZone) -> str | None:
    """Return why a switch's devices or a GPU's links cannot be read, if they cannot."""
    try:
        if zone.type == SWITCH_TYPE:
            _below(zone)
        elif zone.type == GPU_TYPE and _peers(zone) and not _gpu(zone):
            return f"a zone with {GPU_LINKS} is named for its GPU, as in gpu-0000:3b:00.0"
    except ValueError as error:
        return str(error)
    return None


def _gpu(zone: WiringZone) -> str | None:
    return pci_address(zone.name.removeprefix(_GPU_PREFIX))


def _below(zone: WiringZone) -> list[str]:
    below = []
    for text in filter(None, zone.attributes.get(PCI_DEVICES, "").split(",")):
        if not (address := pci_address(text)):
            raise ValueError(f"{PCI_DEVICES}: {text[:60]!r} is not a PCI address")
        below.append(address)
    return below


def _peers(zone: WiringZone) -> dict[str, int]:
    peers = {}
    for link in filter(None, zone.attributes.get(GPU_LINKS, "").split(",")):
        peer, _, strength = link.partition("=")
        if not ((address := pci_address(peer)) and _STRENGTH.fullmatch(strength.strip())):
            raise ValueError(f"{GPU_LINKS}: {link[:60]!r} is not a link such as 0000:3b:00.0=2")
        peers[address] = int(strength)
    return peers
