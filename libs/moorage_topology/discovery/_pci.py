"""PCI devices from sysfs, each with its root and NUMA node."""

import re
from collections.abc import Iterator

from msgspec import Struct

from moorage_topology.discovery._files import Files
from moorage_topology.discovery._numa import Node
from moorage_topology.pci import pci_address, pcie_root, pcie_switches

PCI_DIR = "sys/bus/pci/devices"

_DEEPEST_BRIDGE = 16
_PLUMBING = ("0600", "0604")  # host and PCI-to-PCI bridges
_KINDS = {
    "01": "storage",
    "02": "nic",
    "0c06": "nic",
    "03": "gpu",
    "0b40": "accelerator",
    "12": "accelerator",
}


class Device(Struct, frozen=True):
    """One PCI device as sysfs describes it."""

    address: str
    root: str | None
    numa: int | None
    attributes: dict[str, str]
    switches: list[str]  # those above it

    @property
    def is_plumbing(self) -> bool:
        """Tell whether the device is a bridge, which no workload would ask for."""
        return self.attributes.get("class") in _PLUMBING


def pci_devices(files: Files, nodes: list[Node], cpus: frozenset[int]) -> list[Device]:
    """Return all of the machine's PCI devices, in the order of their addresses."""
    links = {name: files.link(f"{PCI_DIR}/{name}") for name in _addresses(files, PCI_DIR)}
    # A copy that lost its links still shows the roots in the device hierarchy.
    folders = {} if links and all(links.values()) else dict(_hierarchy(files))
    devices = []
    for address in sorted(links or folders):
        folder = f"{PCI_DIR}/{address}" if links else folders[address]
        if not files.names(folder):
            files.warn("the device is gone, so it is left out", folder)
            continue
        path = links.get(address) or folders.get(address, "")
        root = pcie_root(path)
        if root is None:
            files.warn("its PCIe root is unknown", folder)
        numa = _locality(files, folder, nodes, cpus)
        devices.append(Device(address, root, numa, _attributes(files, folder), pcie_switches(path)))
    return devices


def _addresses(files: Files, folder: str) -> list[str]:
    return [name for name in files.names(folder) if pci_address(name) == name]


def _hierarchy(files: Files) -> Iterator[tuple[str, str]]:
    level = [f"sys/devices/{name}" for name in files.names("sys/devices") if pcie_root(name)]
    for _ in range(_DEEPEST_BRIDGE):
        found = [(name, f"{above}/{name}") for above in level for name in _addresses(files, above)]
        yield from found
        level = [folder for _, folder in found]


def _locality(files: Files, folder: str, nodes: list[Node], cpus: frozenset[int]) -> int | None:
    reported = files.integer(f"{folder}/numa_node")
    if reported is not None and reported >= 0:
        if any(node.id == reported for node in nodes):
            return reported
        files.warn(f"names NUMA node {reported}, which is not online: locality unknown", folder)
        return None
    # Firmware often says nothing. That is no loss where the CPUs near the device are on one node.
    near = (files.cpus(f"{folder}/local_cpulist", f"{folder}/local_cpus") or cpus) & cpus
    return next((node.id for node in nodes if near and near <= node.cpus), None)


def _attributes(files: Files, folder: str) -> dict[str, str]:
    attributes = {}
    for name in "class", "vendor", "device":
        if match := re.match(r"0x([0-9a-f]{4})", files.text(f"{folder}/{name}") or ""):
            attributes[name] = match[1]
    code = attributes.get("class", "")
    if kind := _KINDS.get(code) or _KINDS.get(code[:2]):
        attributes["kind"] = kind
    if driver := files.link(f"{folder}/driver"):
        attributes["driver"] = driver.rpartition("/")[2]
    return attributes
