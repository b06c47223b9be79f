"""Discovery: sysfs and procfs, under any root, as a zone tree."""

import os
import re
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct, structs

from moorage_topology.cpuset import format_cpuset
from moorage_topology.discovery import _numa
from moorage_topology.discovery._cpus import CPU_DIR, Cpus, Group, cpu_groups, online_cpus
from moorage_topology.discovery._files import Files
from moorage_topology.discovery._kfd import KFD_DIR, gpu_links
from moorage_topology.discovery._pci import PCI_DIR, Device, pci_devices
from moorage_topology.wiring import GPU_TYPE, SWITCH_TYPE, Wiring, wired, zones_of
from moorage_topology.zones import (
    BOOT_ID,
    CPU,
    CPU_IDS,
    MACHINE_ID,
    MEMORY,
    NUMA_NODE,
    SWAP,
    SYSTEM_UUID,
    Cost,
    Resource,
    Tree,
    Zone,
    ZoneType,
    numa_name,
)

Root = str | os.PathLike[str]

_MACHINE = "machine"
_BOOT_ID_FILE = "proc/sys/kernel/random/boot_id"
_ID_FILES = {
    MACHINE_ID: ("etc/machine-id", "var/lib/dbus/machine-id"),
    BOOT_ID: (_BOOT_ID_FILE,),
    SYSTEM_UUID: (
        "sys/class/dmi/id/product_uuid",
        "sys/devices/virtual/dmi/id/product_uuid",
        "proc/device-tree/vm,uuid",
        "proc/device-tree/system-id",
    ),
}
_POLLS_BETWEEN_FULL_READS = 60


class NoSysfs(Exception):
    """The root shows no CPU at all, so there is no machine to describe."""


class Discovery(Struct, frozen=True):
    """A machine's zone tree, with warnings about what could not be read."""

    tree: Tree
    warnings: tuple[str, ...]


def discover(root: Root = "/") -> Discovery:
    """Read the machine whose sys and proc are under this root. Raises `NoSysfs`."""
    files = Files(root)
    cpus = online_cpus(files)
    if not cpus:
        raise NoSysfs(f"{os.fspath(root)} has no sysfs: {CPU_DIR} shows no online CPU")
    nodes = _numa.numa_nodes(files, cpus)
    groups = [
        Group(ZoneType.MACHINE, _MACHINE, cpus, _machine_attributes(files)),
        *cpu_groups(files, cpus),
        *(Group(ZoneType.NUMA_NODE, numa_name(node.id), node.cpus) for node in nodes),
    ]
    parents = _nest(groups) | _parents_without_cpus(nodes, groups)
    zones = {
        group.name: Zone(
            group.name,
            group.type.value,
            parents[group.name],
            attributes={CPU_IDS: format_cpuset(group.cpus)} | group.attributes,
        )
        for group in sorted(groups, key=lambda group: list(ZoneType).index(group.type))
    }
    totals = _resources(cpus, _total_memory(files, nodes))
    zones[_MACHINE] = structs.replace(zones[_MACHINE], resources=totals)
    for node in nodes:
        zones[numa_name(node.id)] = structs.replace(
            zones[numa_name(node.id)],
            costs=tuple(Cost(numa_name(other), cost) for other, cost in node.distances.items()),
            resources=_resources(node.cpus, node.memory),
        )
    devices = pci_devices(files, nodes, cpus)
    tree = Tree((*zones.values(), *_pci_zones(devices)))
    return Discovery(with_wiring(tree, _wiring(files, devices)), files.warnings())


def with_wiring(tree: Tree, wiring: Wiring) -> Tree:
    """Return a discovered tree with these switches and links in place of its own."""
    kept = (zone for zone in tree.zones if zone.type not in (SWITCH_TYPE, GPU_TYPE))
    added = (Zone(name, kind, _MACHINE, (), dict(has)) for name, kind, has in zones_of(wiring))
    return Tree((*kept, *added))


def online(root: Root = "/") -> frozenset[int]:
    """Return the CPUs that are online. None at all means that there is no sysfs."""
    return online_cpus(Files(root))


def identity(root: Root = "/") -> dict[str, str]:
    """Return those of the machine id, boot id and system UUID that can be read."""
    return _identity(Files(root))


def host_name(root: Root = "/") -> str | None:
    """Return the machine's host name, if it can be read."""
    files = Files(root)
    return files.text("proc/sys/kernel/hostname") or files.text("etc/hostname")


def probe(root: Root = "/") -> object:
    """Return a value that differs after a hot plug or a reboot, from only a few files."""
    files = Files(root)
    return (
        files.text(f"{CPU_DIR}/online") or online_cpus(files),
        [(node, _numa.node_memory(files, node)) for node in _numa.online_nodes(files)],
        _numa.machine_memory(files),
        _numa.swap(files),
        files.names(PCI_DIR),
        files.names(KFD_DIR),
        files.text(_BOOT_ID_FILE),
    )


class Watcher:
    """Follows one machine at the cost of a probe for each poll."""

    def __init__(self, root: Root = "/") -> None:
        self._root = root
        self._probed: object = None
        self._last: Discovery | None = None
        self._polls_left = 0

    def poll(self) -> Discovery | None:
        """Return the machine at the first call and after each change, or else None.

        Raises `NoSysfs`.
        """
        probed = probe(self._root)
        changed = probed != self._probed
        if not changed and self._polls_left > 0:
            self._polls_left -= 1
            return None
        last = self._last
        # If discovery fails, the next poll tries again and reports whatever it finds.
        self._last = None
        self._polls_left = 0
        self._last = discover(self._root)
        self._probed = probed
        # A hot plug changes its files one by one, so the next poll reads them all again.
        self._polls_left = 0 if changed else _POLLS_BETWEEN_FULL_READS
        return None if self._last == last else self._last


def _identity(files: Files) -> dict[str, str]:
    ids = {}
    for name, paths in _ID_FILES.items():
        texts = (files.text(path) or "" for path in paths)
        if found := next((text for text in texts if re.fullmatch(r"[ -~]{1,128}", text)), None):
            ids[name] = found
        else:
            files.warn("cannot be read, so that id is unknown", paths[0])
    return ids


def _machine_attributes(files: Files) -> dict[str, str]:
    model = re.search(r"(?m)^(?:model name|cpu)\s*: *([ -~]+)", files.text("proc/cpuinfo") or "")
    return _identity(files) | ({"cpu-model": " ".join(model[1].split())} if model else {})


def _total_memory(files: Files, nodes: list[_numa.Node]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for node in nodes:
        total.update(node.memory)
    if any(MEMORY not in node.memory for node in nodes):
        if whole := _numa.machine_memory(files).get(MEMORY):
            total[MEMORY] = whole
        else:
            files.warn("no MemTotal, so the machine's memory is unknown", "proc/meminfo")
    if (swap := _numa.swap(files)) is not None:
        total[SWAP] = swap
    return total


def _resources(cpus: Cpus, memory: dict[str, int]) -> tuple[Resource, ...]:
    kinds = sorted(memory, key=lambda kind: (kind != MEMORY, kind))
    return (Resource(CPU, str(len(cpus))), *(Resource(kind, str(memory[kind])) for kind in kinds))


def _nest(groups: list[Group]) -> dict[str, str]:
    """Return each group's parent, the smallest that holds it. An L3 may be above a NUMA node."""
    order = list(ZoneType)
    around: dict[int, list[Group]] = {}
    parents = {}
    for group in sorted(groups, key=lambda group: (-len(group.cpus), order.index(group.type))):
        outer = reversed(around.get(min(group.cpus, default=-1), []))
        parents[group.name] = next((other.name for other in outer if group.cpus <= other.cpus), "")
        for cpu in group.cpus:
            around.setdefault(cpu, []).append(group)
    return parents


def _parents_without_cpus(nodes: list[_numa.Node], groups: list[Group]) -> dict[str, str]:
    """Give each NUMA node without CPUs to the package of its nearest CPUs, or the machine."""
    packages = [group for group in groups if group.type == ZoneType.PACKAGE]
    parents = {}
    for node in (node for node in nodes if not node.cpus):
        others = [(node.distances.get(other.id, 0), other.cpus) for other in nodes if other.cpus]
        least = min(distance for distance, _ in others)
        near = frozenset().union(*(cpus for distance, cpus in others if distance == least))
        around = (package.name for package in packages if near <= package.cpus)
        parents[numa_name(node.id)] = next(around, _MACHINE)
    return parents


def _wiring(files: Files, devices: list[Device]) -> Wiring:
    switches: dict[str, list[str]] = {}
    gpus: dict[str, dict[str, int]] = {}
    for device in devices:
        for switch in () if device.is_plumbing else device.switches:
            switches.setdefault(switch, []).append(device.address)
        if device.attributes.get("kind") in ("gpu", "accelerator"):
            gpus[device.address] = {}
    return wired(switches, gpus | gpu_links(files))


def _pci_zones(devices: list[Device]) -> Iterator[Zone]:
    def above(numa: int | None) -> str:
        return _MACHINE if numa is None else numa_name(numa)

    shown = [device for device in devices if not device.is_plumbing]
    for root in sorted({device.root for device in shown if device.root}):
        nodes = {device.numa for device in devices if device.root == root} - {None}
        yield Zone(root, ZoneType.PCIE_ROOT.value, above(nodes.pop() if len(nodes) == 1 else None))
    for device in shown:
        locality = {NUMA_NODE: str(-1 if device.numa is None else device.numa)}
        yield Zone(
            device.address,
            ZoneType.PCI_DEVICE.value,
            device.root or above(device.numa),
            attributes=locality | device.attributes,
        )
