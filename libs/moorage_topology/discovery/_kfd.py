"""AMD's GPUs and the xGMI links between them, from the topology of their kernel driver, KFD."""

import re
from math import gcd
from typing import NamedTuple

from moorage_topology.discovery._files import Files

KFD_DIR = "sys/class/kfd/kfd/topology/nodes"

_XGMI = 11
_PROPERTY = re.compile(r"(?m)^(\w+) ([0-9]{1,20})$")


class _Link(NamedTuple):
    ends: tuple[str, str]
    weight: int
    bandwidth: int


def gpu_links(files: Files) -> dict[str, dict[str, int]]:
    """Return the PCI address of each card, with the strength of its direct link to each other."""
    nodes = gpu_nodes(files).items()
    cards = {node: address(has, function=0) for node, has in nodes if "location_id" in has}
    links = [link for node in cards for link in _links(files, node, cards)]
    # KFD also lists pairs that are several hops apart, with more weight and no bandwidth.
    unit = gcd(*(link.bandwidth for link in links))
    nearest = min((link.weight for link in links), default=0)
    found: dict[str, dict[str, int]] = {card: {} for card in cards.values()}
    for (card, peer), weight, bandwidth in links:
        strength = bandwidth // unit if unit else int(weight == nearest)
        found[card][peer] = max(strength, found[card].get(peer, 0))
    return found


def gpu_nodes(files: Files) -> dict[int, dict[str, int]]:
    """Return the properties of each node that is a GPU or a partition of one, in ROCm's order."""
    nodes = {}
    for node in files.numbered(KFD_DIR, ""):
        has = _properties(files, f"{KFD_DIR}/{node}")
        if not has:
            files.warn("cannot be read, so its links are unknown", f"{KFD_DIR}/{node}/properties")
        elif has.get("simd_count"):
            nodes[node] = has
    return nodes


def address(node: dict[str, int], function: int | None = None) -> str:
    """Return a node's PCI address. A partition has its own number in place of the function."""
    location = node.get("location_id", 0)
    bus, slot = location >> 8 & 0xFF, location >> 3 & 0x1F
    function = location & 7 if function is None else function
    return f"{node.get('domain', 0) & 0xFFFFFFFF:04x}:{bus:02x}:{slot:02x}.{function}"


def _links(files: Files, node: int, cards: dict[int, str]) -> list[_Link]:
    links = []
    for folder in f"{KFD_DIR}/{node}/io_links", f"{KFD_DIR}/{node}/p2p_links":
        for number in files.numbered(folder, ""):
            has = _properties(files, f"{folder}/{number}")
            peer = cards.get(has.get("node_to", -1))
            if has.get("type") == _XGMI and peer and peer != cards[node]:
                weight, bandwidth = has.get("weight", 0), has.get("max_bandwidth", 0)
                links.append(_Link((cards[node], peer), weight, bandwidth))
    return links


def _properties(files: Files, folder: str) -> dict[str, int]:
    text = files.text(f"{folder}/properties") or ""
    return {name: int(value) for name, value in _PROPERTY.findall(text)}
