"""A fleet's devices by class, team and node label: in all, free, and usable by a pod."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from moorage_ledger.planning.report import Block, Devices, Domain, NamespaceUse, Room, Stranded
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.quantity import UNIT
from moorage_schemas.resource import ResourceClaim
from moorage_solver.devices import DeviceId
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.fleet.usage import ClassUsage, usage
from moorage_solver.pods.node_rules import rack_key
from moorage_solver.pods.requests import is_extended, plugin_devices, pod_requests
from moorage_solver.pods.standing import claim_keys
from moorage_solver.queues.amounts import part_of
from moorage_topology.compute import CPU_CLASS, DRIVER, MEMORY_CLASS

_Ask = tuple[str, str]  # a class of devices, and cpu or memory


class Row(NamedTuple):
    """The devices of one class on one node."""

    counted: ClassUsage
    usable: int
    stranded: int
    lacks: str  # what strands them


class Inventory:
    """Counts the devices of a fleet as it stands. Zones of CPUs and memory are no devices here.

    Whoever keeps one while the fleet changes has it `recount` the nodes that have changed.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.rows_on: dict[str, list[Row]] = {}  # by node, or "" for network-attached devices
        self._classes_of: dict[DeviceId, list[str]] = {}
        # The least CPU and memory that running pods ask for each device of a class: on each node,
        # the number of nodes with each such amount, and in the whole fleet.
        self._asked_on: dict[str, dict[_Ask, int]] = {}
        self._askers: Counter[tuple[_Ask, int]] = Counter()
        self._least: dict[_Ask, int] = {}
        self.recount({"", *fleet.nodes})

    @property
    def rows(self) -> list[Row]:
        """All rows, by class and then by node."""
        rows = (row for own in self.rows_on.values() for row in own)
        return sorted(rows, key=lambda row: (row.counted.device_class, row.counted.node))

    def recount(self, nodes: Set[str]) -> set[str]:
        """Count some nodes anew. Return them, and any others of which more or less is stranded."""
        for row in (row for node in nodes for row in self.rows_on.pop(node, ())):
            for device in row.counted.devices:
                self._classes_of.pop(device, None)
        counted = usage(self._fleet, nodes)
        counted = [each for each in counted if each.device_class not in (CPU_CLASS, MEMORY_CLASS)]
        for class_usage in counted:
            for device in class_usage.devices:
                if device.driver != DRIVER and device in self._fleet.holdings:
                    self._classes_of.setdefault(device, []).append(class_usage.device_class)
        changed = set(nodes)
        if self._note_asks(nodes):
            for node, rows in self.rows_on.items():
                if rows != (anew := [self._row(row.counted) for row in rows]):
                    self.rows_on[node] = anew
                    changed.add(node)
        for class_usage in counted:
            self.rows_on.setdefault(class_usage.node, []).append(self._row(class_usage))
        return changed

    def classes(self, rows: Iterable[Row] | None = None) -> list[Devices]:
        """Return the totals of each class, with GPUs first and then those that are used most."""
        totals: dict[str, list[int]] = {}
        for counted, usable, stranded, _ in self.rows if rows is None else rows:
            more = counted.total, counted.used, counted.free, usable, stranded
            before = totals.get(counted.device_class, [0] * len(more))
            totals[counted.device_class] = [a + b for a, b in zip(before, more, strict=True)]
        return in_order(Devices(name, *counts) for name, counts in totals.items())

    def telling_label(self) -> str:
        """Return the key of a node label that seems to name racks or the like, or ""."""
        return rack_key({key for each in self._fleet.nodes.values() for key in each.labels})

    def domains(self, label: str) -> list[Domain]:
        """Return the totals for each value of a label, among the nodes that have devices."""
        rows: dict[str, list[Row]] = {}
        for row in (each for each in self.rows if label and each.counted.node):
            value = self._fleet.domains.value(row.counted.node, label)
            rows.setdefault(value or "", []).append(row)
        whole = whole_nodes_free(self._fleet)
        nodes = {value: {row.counted.node for row in own} for value, own in rows.items()}
        return [
            Domain(value, len(nodes[value]), len(nodes[value] & whole), self.classes(own))
            for value, own in sorted(rows.items(), key=lambda item: _as_people_sort(item[0]))
        ]

    def teams(self) -> list[NamespaceUse]:
        """Return what each namespace holds of each class, the most first."""
        held: dict[tuple[str, str], Fraction] = defaultdict(Fraction)
        for key, claim in self._fleet.claims.items():
            for name, part in self._parts(claim).items():
                held[key.namespace, name] += part
        for key, pod in self._fleet.placed_pods.pods.items():
            for name, count in plugin_devices(pod).items():
                held[key.namespace, name] += count
        order = sorted(held.items(), key=lambda item: (-item[1], item[0]))
        return [NamespaceUse(*names, round(float(part), 3)) for names, part in order if part]

    def room(self, label: str) -> list[Room]:
        """Return for each class its usable devices by the size of their blocks."""
        found, rows = [], self.rows
        for name in (each.name for each in self.classes()):
            own = [row for row in rows if row.counted.device_class == name and row.usable]
            sizes = Counter(row.usable for row in own if row.counted.node)
            largest = max(sizes, default=0)
            nodes = (row.counted.node for row in own if row.counted.node and row.usable == largest)
            domains = Counter(self._fleet.domains.value(node, label) for node in nodes if label)
            del domains[None]
            blocks = [Block(*each) for each in sorted(sizes.items(), reverse=True)]
            found.append(
                Room(name, largest, sizes[largest], max(domains.values(), default=0), blocks)
            )
        return found

    def stranded(self) -> list[Stranded]:
        """Return the nodes whose free devices no pod could use, the most first."""
        rows = sorted((row for row in self.rows if row.stranded), key=lambda row: -row.stranded)
        return [Stranded(c.node, c.device_class, stranded, lacks) for c, _, stranded, lacks in rows]

    def _row(self, counted: ClassUsage) -> Row:
        if not counted.node:
            return Row(counted, counted.at_once, 0, "")
        node_info = self._fleet.nodes[counted.node]
        if not (counted.at_once and node_info.takes_pods):
            return Row(counted, 0, 0, "")
        free = dict(node_info.free())
        enough: dict[str, int] = {
            name: max(0, free[name]) // self._least.get((counted.device_class, name), 1)
            for name in ("cpu", "memory")
            if name in free
        }
        if free.get("pods", UNIT) < UNIT:
            enough["pods"] = 0
        lacks = min(enough, key=enough.__getitem__, default="")
        usable = min(counted.at_once, enough.get(lacks, counted.at_once))
        return Row(counted, usable, counted.at_once - usable, lacks)

    def _note_asks(self, nodes: Set[str]) -> bool:
        """Take in what the pods of these nodes ask. Tell whether the fleet's least has changed."""
        for node in nodes:
            self._askers.subtract(self._asked_on.pop(node, {}).items())
            pods = self._fleet.placed_pods.on.get(node, {}).values()
            if asked := _least(each for pod in pods for each in self._asks(pod)):
                self._asked_on[node] = asked
                self._askers.update(asked.items())
        self._askers = +self._askers
        before, self._least = self._least, _least(self._askers)
        return before != self._least

    def _asks(self, pod: Pod) -> Iterator[tuple[_Ask, int]]:
        """Yield the CPU and the memory that a running pod asks for each device of each class."""
        asked = [each for each in pod_requests(pod.spec) if each[0] in ("cpu", "memory")]
        held: dict[str, Fraction | int] = dict(plugin_devices(pod))
        for key in filter(self._fleet.claims.__contains__, claim_keys(pod) if asked else ()):
            for name, part in self._parts(self._fleet.claims[key]).items():
                held[name] = held.get(name, 0) + part
        for name, devices in held.items():
            for resource, amount in asked if devices else ():
                if per_device := amount // max(1, int(devices)):
                    yield (name, resource), per_device

    def _parts(self, claim: ResourceClaim) -> dict[str, Fraction | int]:
        """A device counts for each class that selects it, as it does in the totals."""
        parts: dict[str, Fraction | int] = {}
        for result in claim.status.allocation.devices.results if claim.status.allocation else ():
            device = DeviceId(result.driver, result.pool, result.device)
            is_whole = not (result.share_id or result.admin_access)
            part = 1 if is_whole else part_of(self._fleet.published(device), result)
            for name in self._classes_of.get(device, ()):
                parts[name] = parts.get(name, 0) + part
        return parts


def in_order(classes: Iterable[Devices]) -> list[Devices]:
    """Sort classes with GPUs first, and then those that are used most."""
    return sorted(classes, key=lambda each: ("gpu" not in each.name, -each.used, each.name))


def whole_nodes_free(fleet: Fleet) -> set[str]:
    """Return the nodes that take pods and have devices, of which none is held. Overlays count.

    In a fleet with accelerators only their nodes count, since any node may publish its NICs.
    """
    devices = (fleet.published(each) for each in fleet.holdings if each.driver != DRIVER)
    busy = {each.node_name for each in devices if each}
    nodes = [each for each in fleet.nodes.values() if _has_accelerators(each)]
    counted = nodes or fleet.nodes.values()
    return {each.name for each in counted if each.name not in busy and _is_idle(each)}


def holders(fleet: Fleet) -> Iterator[tuple[Key, Pod]]:
    """Yield the placed pods that hold any device."""
    for key, pod in fleet.placed_pods.pods.items():
        if fleet.placed_pods.devices_of([pod]):
            yield key, pod


def _least(amounts: Iterable[tuple[_Ask, int]]) -> dict[_Ask, int]:
    """Return the smallest amount of each ask."""
    return dict(sorted(amounts, reverse=True))  # of equal keys, the last stays


def _as_people_sort(name: str) -> str:
    """Return a key by which `rack-2` comes before `rack-10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _has_accelerators(node_info: NodeInfo) -> bool:
    names = [driver for driver, _ in node_info.parts]
    names += (name for name, amount in node_info.totals if amount)
    return any(map(_is_accelerator, names))


@lru_cache(maxsize=1024)
def _is_accelerator(name: str) -> bool:
    """Tell by its name whether a driver or a device plugin's resource is one of accelerators."""
    return bool(re.search(r"gpu|\b(tpu|npu|neuron|gaudi|ascend)|^nvidia\.com/mig", name.lower()))


def _is_idle(node_info: NodeInfo) -> bool:
    plugins = [name for name, _ in node_info.totals if is_extended(name)]
    has_devices = plugins or any(driver != DRIVER for driver, _ in node_info.parts)
    is_used = any(node_info.requested.get(name) for name in plugins)
    return bool(has_devices) and not is_used and node_info.takes_pods
