"""A machine's NVIDIA and AMD GPUs, from what their kernel drivers put in sysfs and procfs."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage_topology.discovery import _kfd
from moorage_topology.discovery._files import Files
from moorage_topology.discovery._pci import PCI_DIR
from moorage_topology.discovery.sysfs import Root
from moorage_topology.gpus import AMD, MOST, NVIDIA, Gpu
from moorage_topology.machine import PciDevice

_NVIDIA_DIR = "proc/driver/nvidia/gpus"
_VENDORS = {"0x10de": NVIDIA, "0x1002": AMD}
_CLASSES = ("0x03", "0x12")  # display controllers, and accelerators such as the MI300
_NVIDIA_UUID = re.compile(r"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Found(NamedTuple):
    """The GPUs that programs can use, and why any others are left out."""

    gpus: tuple[Gpu, ...]
    warnings: tuple[str, ...]


def find_gpus(root: Root, devices: Sequence[PciDevice]) -> Found:
    """Return the GPUs among a machine's PCI devices, in the order of their addresses."""
    files = Files(root)
    cards: dict[str, list[PciDevice]] = {NVIDIA: [], AMD: []}
    for device in devices:
        vendor = _VENDORS.get(_pci(files, device, "vendor"))
        if vendor and _pci(files, device, "class").startswith(_CLASSES):
            cards[vendor].append(device)
    found = [*_nvidia(files, cards[NVIDIA]), *_amd(files, cards[AMD])]
    found.sort(key=lambda gpu: gpu.address)
    if not found:
        files.warn("no NVIDIA or AMD GPU is there to offer")
    if len(found) > MOST:
        files.warn(f"only the first {MOST} GPUs are offered")
    return Found(tuple(found[:MOST]), files.warnings())


def probe(root: Root) -> object:
    """Return a value that differs once a driver has taken or let go of a card.

    It wakes no card, as reading NVIDIA's `information` does.
    """
    files = Files(root)
    return [files.names(folder) for folder in (_NVIDIA_DIR, _kfd.KFD_DIR)]


def _nvidia(files: Files, cards: Sequence[PciDevice]) -> Iterator[Gpu]:
    listed, index = files.names(_NVIDIA_DIR), 0
    drivers = {card: _driver(files, card) or _driver_by_listing(card, listed) for card in cards}
    # If the module is not loaded yet, the first program to use CUDA has it take every free card.
    usable = NVIDIA if NVIDIA in drivers.values() else ""
    for card, driver in drivers.items():
        if driver != usable:
            files.warn(f"not offered, since its driver is {driver or 'missing'}", card.address)
            continue
        facts = _fields(files.text(f"{_NVIDIA_DIR}/{card.address}/information"))
        if "Yes" in (facts.get("GPU Excluded"), facts.get("Blacklisted")):
            files.warn("not offered, since its driver excludes it", card.address)
            continue
        uuid, model = facts.get("GPU UUID", ""), facts.get("Model", "")
        if not _NVIDIA_UUID.fullmatch(uuid):
            files.warn("its driver gives no UUID, so it is named by its index", card.address)
            uuid = ""
        if model in ("", "Unknown"):
            model = _pci_id(files, card)
        yield Gpu(card.address, NVIDIA, model, card.root, card.numa, uuid, index)
        index += 1


def _driver_by_listing(card: PciDevice, listed: Sequence[str]) -> str:
    """Return the driver of a card in a copy of sysfs that has lost its links."""
    return NVIDIA if card.address in listed else ""


def _amd(files: Files, cards: Sequence[PciDevice]) -> Iterator[Gpu]:
    nodes, addresses = list(_kfd.gpu_nodes(files).values()), {card.address for card in cards}
    ids = Counter(node.get("unique_id", 0) for node in nodes)
    indexes: dict[str, list[int]] = {}
    for index, node in enumerate(nodes):
        address = _kfd.address(node)
        if address not in addresses:
            address = _kfd.address(node, function=0)
        indexes.setdefault(address, []).append(index)
    for card in cards:
        own = indexes.get(card.address)
        if not own or own[-1] - own[0] >= len(own):
            why = "lists its partitions apart" if own else "does not list it"
            files.warn(f"not offered, since KFD {why}", card.address)
            continue
        # ROCm finds nothing for an id that is 0, or that several partitions share.
        unique = nodes[own[0]].get("unique_id", 0)
        uuid = f"GPU-{unique:016x}" if unique and ids[unique] == len(own) == 1 else ""
        model = _pci(files, card, "product_name") or _pci_id(files, card)
        yield Gpu(card.address, AMD, model, card.root, card.numa, uuid, own[0], len(own))


def _fields(text: str | None) -> dict[str, str]:
    lines = (line.partition(":") for line in (text or "").splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}


def _pci(files: Files, card: PciDevice, name: str) -> str:
    return files.text(f"{PCI_DIR}/{card.address}/{name}") or ""


def _pci_id(files: Files, card: PciDevice) -> str:
    return ":".join(_pci(files, card, name).removeprefix("0x") for name in ("vendor", "device"))


def _driver(files: Files, card: PciDevice) -> str:
    return (files.link(f"{PCI_DIR}/{card.address}/driver") or "").rpartition("/")[2]
