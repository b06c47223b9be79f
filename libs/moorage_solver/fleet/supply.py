"""How much the fleet has of each resource that queues share."""

from collections.abc import Mapping
from operator import sub
from typing import TYPE_CHECKING

from moorage_schemas.meta import Key, Object
from moorage_schemas.quantity import UNIT
from moorage_schemas.quota import DEVICES, REQUESTS
from moorage_schemas.resource import ResourceSlice
from moorage_solver.devices import PoolId
from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.inventory.device_set import DeviceSet, DeviceSetLayout, Vector
from moorage_solver.masks import bits
from moorage_solver.pods.requests import is_extended
from moorage_solver.pods.standing import claim_keys
from moorage_solver.queues.amounts import Tally, is_device, of_zone
from moorage_topology.compute import DRIVER

if TYPE_CHECKING:
    from moorage_solver.fleet.fleet import Fleet


class Supply:
    """Counts what pods could be given, and on a cordoned node only what they have already."""

    def __init__(self, fleet: "Fleet") -> None:
        self._fleet = fleet
        self._total = Tally()
        self._parts: dict[str | PoolId, Tally] = {}  # of nodes and of pools
        self._stale: set[str | PoolId] | None = None  # None: everything is
        self._closed: set[str] = set()  # nodes that take no more pods
        self._tick = 0  # of the placed pods

    def replace(self, key: Key, old: Object | None, new: Object | None) -> None:
        """Note one change to one object."""
        if self._stale is None:
            return
        if key.kind in ("DeviceClass", "DeviceTaintRule") or not self._fleet.queues:
            self._stale = None
        elif key.kind in ("Node", "NodeResourceTopology"):
            node_info = self._fleet.nodes.get(key.name)
            self._stale.update([key.name], node_info.parts if node_info else ())
        elif key.kind == "ResourceSlice":
            for spec in (each.spec for each in (old, new) if isinstance(each, ResourceSlice)):
                self._stale.update([spec.node_name or "", (spec.driver, spec.pool.name)])

    def of(self, resource: str) -> int | None:
        """Return the fleet's amount, or None for CPU or memory that no node lists."""
        if self._stale is None:
            self._total, self._parts = Tally(), {}
            self._stale = {*self._fleet.nodes, *self._fleet.pools}
        placed = self._fleet.placed_pods
        if self._closed and self._tick != placed.changed.tick:
            changed = placed.nodes_since(self._tick)
            self._stale |= self._closed if changed is None else self._closed.intersection(changed)
        self._tick = placed.changed.tick
        while self._stale:
            name = self._stale.pop()
            self._total.subtract(self._parts.pop(name, ()))
            if part := self._of_node(name) if isinstance(name, str) else self._of_pool(name):
                self._parts[name] = part
                self._total.update(part)
        return self._total[resource] or (0 if is_device(resource) else None)

    def _of_node(self, name: str) -> Tally:
        node_info, tally = self._fleet.nodes.get(name), Tally()
        self._closed.discard(name)
        if not (node_info and node_info.exists):
            return tally
        if not node_info.takes_pods:
            self._closed.add(name)
            return self._held_on(name)
        for resource, amount in node_info.totals:
            if resource in ("cpu", "memory") or is_extended(resource):
                tally[self._fleet.queues.measurer.resource(REQUESTS + resource)] += amount
        if zones := self._fleet.pools.get((DRIVER, name)):  # for a host that has no Node
            own = ({n: c.value for n, c in each.spec.capacity.items()} for each in zones.devices)
            return Tally({**sum(map(of_zone, own), Tally()), **tally})
        return tally

    def _held_on(self, node: str) -> Tally:
        fleet, measurer = self._fleet, self._fleet.queues.measurer
        pods = fleet.placed_pods.on.get(node, {}).values()
        tally = sum(map(measurer.of_pod, pods), Tally())
        for key in {key for pod in pods for key in claim_keys(pod) if key in fleet.claims}:
            if allocation := (claim := fleet.claims[key]).status.allocation:
                tally += measurer.of_allocation(claim.spec.devices, allocation)
        return tally

    def _of_pool(self, pool_id: PoolId) -> Tally:
        if (pool := self._fleet.pools.get(pool_id)) is None or pool_id[0] == DRIVER:
            return Tally()
        device_set, tally = DeviceSet(pool.as_parts()), Tally()
        for name, selectors in self._fleet.classes.selectors.items():
            usable = [
                index
                for index in bits(device_set.passing(selectors))
                if not device_set.layout.taints[index]
                and _is_open(self._fleet.nodes, device_set.devices[index].node_name)
            ]
            totals = [stock.totals for stock in device_set.layout.stocks]
            tally[name + DEVICES] = UNIT * at_once(device_set.layout, usable, totals)
        return +tally


def at_once(layout: DeviceSetLayout, devices: list[int], left: list[Vector]) -> int:
    """Return how many of some devices could be held together, and take their counters off `left`.

    The smallest partitions are taken first, since the most of those fit.
    """
    count = 0
    for index in sorted(devices, key=lambda at: sum(sum(draw) for _, draw in layout.draws[at])):
        if all(layout.stocks[at].affords(draw, left[at]) for at, draw in layout.draws[index]):
            count += 1
            for at, draw in layout.draws[index]:
                left[at] = tuple(map(sub, left[at], draw))
    return count


def _is_open(nodes: Mapping[str, NodeInfo], name: str | None) -> bool:
    return name is None or (name in nodes and nodes[name].takes_pods)
