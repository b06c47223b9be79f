"""NUMA nodes from sysfs: their CPUs, memory, hugepages and distances."""

import re

from msgspec import Struct

from moorage_schemas.quantity import UNIT, quantity
from moorage_topology.cpuset import format_cpuset, parse_cpuset
from moorage_topology.discovery._cpus import CPU_DIR, Cpus
from moorage_topology.discovery._files import Files
from moorage_topology.zones import HUGEPAGES, MEMORY

NODE_DIR = "sys/devices/system/node"

_HUGEPAGE_FOLDER = re.compile(r"hugepages-([1-9][0-9]{0,11})kB")


class Node(Struct, frozen=True):
    """One NUMA node as sysfs describes it."""

    id: int
    cpus: Cpus
    memory: dict[str, int]  # bytes of each kind; a kind that is not known is left out
    distances: dict[int, int]


def online_nodes(files: Files) -> list[int]:
    """Return the ids of the NUMA nodes that are online."""
    present = files.numbered(NODE_DIR, "node")
    online = files.parsed(f"{NODE_DIR}/online", parse_cpuset) or frozenset()
    return [node for node in present if node in online] or present


def numa_nodes(files: Files, online: Cpus) -> list[Node]:
    """Return the machine's NUMA nodes. A machine that shows none counts as one."""
    ids = online_nodes(files)
    if not ids:
        files.warn("no NUMA nodes, so the machine counts as one", NODE_DIR)
        return [Node(0, online, machine_memory(files), {0: 10})]

    memories = [node_memory(files, node) for node in ids]
    if len(ids) == 1:
        memories = [machine_memory(files) | memories[0]]
    sizes = {kind: 0 for memory in memories for kind in memory if kind != MEMORY}
    nodes = []
    left = online
    for node, memory in zip(ids, memories, strict=True):
        cpus = _node_cpus(files, node, online)
        if not cpus <= left:
            files.warn("names CPUs of an earlier node, which keeps them", f"{NODE_DIR}/node{node}")
        if MEMORY not in memory:
            files.warn("no MemTotal, so its memory is unknown", f"{NODE_DIR}/node{node}/meminfo")
        nodes.append(Node(node, cpus & left, sizes | memory, _distances(files, node, ids)))
        left -= cpus
    if left == online:
        files.warn("no node names an online CPU, so the first gets them all", NODE_DIR)
        nodes[0] = Node(ids[0], online, nodes[0].memory, nodes[0].distances)
    elif left:
        files.warn(f"CPUs {format_cpuset(left)} are in no NUMA node, so no zone offers them")
    return nodes


def _node_cpus(files: Files, node: int, online: Cpus) -> Cpus:
    folder = f"{NODE_DIR}/node{node}"
    cpus = files.cpus(f"{folder}/cpulist", f"{folder}/cpumap")
    if cpus is None:
        files.warn("no cpulist or cpumap, so links to CPUs are followed", folder)
        cpus = frozenset(files.numbered(folder, "cpu")) or frozenset(
            cpu for cpu in online if node in files.numbered(f"{CPU_DIR}/cpu{cpu}", "node")
        )
    return cpus & online


def _distances(files: Files, node: int, ids: list[int]) -> dict[int, int]:
    path = f"{NODE_DIR}/node{node}/distance"
    row = files.parsed(path, lambda text: [int(word) for word in text.split()]) or []
    if len(row) == len(ids) and all(0 < distance < 2**31 for distance in row):
        return dict(zip(ids, row, strict=True))  # a row follows the sorted ids, which can be sparse
    files.warn("not one distance for each node, so distances are unknown", path)
    return {}


def node_memory(files: Files, node: int) -> dict[str, int]:
    """Return the bytes of memory, and of each size of hugepages, on one NUMA node."""
    folder = f"{NODE_DIR}/node{node}"
    return _memory(files, f"{folder}/meminfo", f"{folder}/hugepages")


def machine_memory(files: Files) -> dict[str, int]:
    """Return the bytes of memory, and of each size of hugepages, on the whole machine."""
    return _memory(files, "proc/meminfo", "sys/kernel/mm/hugepages")


def swap(files: Files) -> int | None:
    """Return the bytes of swap space, if that is known."""
    return _meminfo(files, "proc/meminfo", "SwapTotal")


def _memory(files: Files, meminfo: str, hugepages: str) -> dict[str, int]:
    total = _meminfo(files, meminfo, "MemTotal")
    memory = {} if total is None else {MEMORY: total}
    for match in filter(None, map(_HUGEPAGE_FOLDER.fullmatch, files.names(hugepages))):
        size = int(match[1]) * 1024
        pages = files.integer(f"{hugepages}/{match[0]}/nr_hugepages") or 0
        memory[HUGEPAGES + quantity(size * UNIT)] = size * pages if 0 < pages < 2**40 else 0
    return memory


def _meminfo(files: Files, path: str, field: str) -> int | None:
    match = re.search(rf"\b{field}:\s*([0-9]{{1,15}})\s*kB", files.text(path) or "")
    return int(match[1]) * 1024 if match else None
