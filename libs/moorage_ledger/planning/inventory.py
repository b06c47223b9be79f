"""A fleet's devices by class, team and node label: in all, free, and usable by a pod."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import NamedTuple

from moorage_ledger.planning.report import Block, Devices, Domain, Room, Stranded, Team
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.quantity import UNIT
from moorage_schemas.resource import ResourceClaim
from moorage_solver.devices import DeviceId
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.fleet.usage import ClassUsage, usage
from moorage_solver.inventory.device_set import DeviceSet
from moorage_solver.masks import bits
from moorage_solver.pods.node_rules import CORDON, NOT_READY
from moorage_solver.pods.requests import is_extended, plugin_devices, pod_requests
from moorage_solver.pods.standing import claim_keys
from moorage_solver.queues.amounts import part_of
from moorage_topology.compute import CPU_CLASS, DRIVER, MEMORY_CLASS

_DOMAIN_WORDS = ("rack", "clique", "block", "zone")  # in a label's key, the most telling first


class Row(NamedTuple):
    """The devices of one class on one node."""

    counted: ClassUsage
    usable: int
    stranded: int
    lacks: str  # what strands them


class Inventory:
    """Counts the devices of a fleet as it stands. Zones of CPUs and memory are no devices here."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        counted = (row for row in usage(fleet) if row.device_class not in (CPU_CLASS, MEMORY_CLASS))
        self.rows = [self._row(each) for each in counted]

    def classes(self, rows: Iterable[Row] | None = None) -> list[Devices]:
        """Return the totals of each class, with GPUs first and then those that are used most."""
        totals: dict[str, list[int]] = {}
        for each, usable, stranded, _ in self.rows if rows is None else rows:
            more = each.total, each.used, each.free, usable, stranded
            before = totals.get(each.device_class, [0] * len(more))
            totals[each.device_class] = [a + b for a, b in zip(before, more, strict=True)]
        found = (Devices(name, *counts) for name, counts in totals.items())
        return sorted(found, key=lambda each: ("gpu" not in each.name, -each.used, each.name))

    def telling_label(self) -> str:
        """Return the key of a node label that seems to name racks or the like, or ""."""
        keys = sorted({key for node_info in self._fleet.nodes.values() for key in node_info.labels})
        return next((key for word in _DOMAIN_WORDS for key in keys if word in key.lower()), "")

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

    def teams(self) -> list[Team]:
        """Return what each namespace holds of each class, the most first."""
        held: dict[tuple[str, str], Fraction] = defaultdict(Fraction)
        for key, claim in self._fleet.claims.items():
            for name, part in self._parts(claim).items():
                held[key.namespace, name] += part
        for key, pod in self._fleet.placed_pods.pods.items():
            for name, count in plugin_devices(pod).items():
                held[key.namespace, name] += count
        order = sorted(held.items(), key=lambda item: (-item[1], item[0]))
        return [Team(*names, round(float(part), 3)) for names, part in order if part]

    def room(self, label: str) -> list[Room]:
        """Return for each class its usable devices by the size of their blocks."""
        found = []
        for name in (each.name for each in self.classes()):
            own = [row for row in self.rows if row.counted.device_class == name and row.usable]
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
        if not (counted.at_once and _takes_pods(node_info)):
            return Row(counted, 0, 0, "")
        free, least = dict(node_info.free()), self._least_asked.get(counted.device_class, {})
        enough: dict[str, int] = {
            name: max(0, free[name]) // least.get(name, 1)
            for name in ("cpu", "memory")
            if name in free
        }
        if free.get("pods", UNIT) < UNIT:
            enough["pods"] = 0
        lacks = min(enough, key=enough.__getitem__, default="")
        usable = min(counted.at_once, enough.get(lacks, counted.at_once))
        return Row(counted, usable, counted.at_once - usable, lacks)

    @cached_property
    def _least_asked(self) -> dict[str, dict[str, int]]:
        """For each class, the least CPU and memory that any running pod asks for each device."""
        least: dict[str, dict[str, int]] = {}
        for pod in self._fleet.placed_pods.pods.values():
            held: dict[str, Fraction | int] = dict(plugin_devices(pod))
            for key in filter(self._fleet.claims.__contains__, claim_keys(pod)):
                for name, part in self._parts(self._fleet.claims[key]).items():
                    held[name] = held.get(name, 0) + part
            for name, devices in held.items():
                own = least.setdefault(name, {})
                for resource, amount in pod_requests(pod.spec) if devices else ():
                    if resource in ("cpu", "memory") and (each := amount // max(1, int(devices))):
                        own[resource] = min(each, own.get(resource, each))
        return least

    @cached_property
    def _classes_of(self) -> dict[DeviceId, list[str]]:
        """The classes of each device that is held."""
        found: dict[DeviceId, list[str]] = {}
        for pool_id in {each[:2] for each in self._fleet.holdings} & self._fleet.pools.keys():
            device_set = DeviceSet(self._fleet.pools[pool_id].as_parts())
            for name, selectors in self._fleet.classes.selectors.items():
                for index in bits(device_set.passing(selectors) & ~device_set.ours):
                    found.setdefault(device_set.devices[index].id, []).append(name)
        return found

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
    return bool(has_devices) and not is_used and _takes_pods(node_info)


def _takes_pods(node_info: NodeInfo) -> bool:
    return node_info.exists and CORDON not in node_info.taints and NOT_READY not in node_info.taints
