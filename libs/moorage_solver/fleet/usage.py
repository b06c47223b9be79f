"""How many devices of each class are free and used, node by node."""

from collections.abc import Iterator, Sequence, Set
from operator import add

from msgspec import Struct
from msgspec.structs import astuple

from moorage_schemas.quantity import UNIT
from moorage_solver.devices import DeviceId
from moorage_solver.fleet import supply
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.inventory.device_set import DeviceSet, DeviceSetLayout, Vector
from moorage_solver.inventory.pools import Pool
from moorage_solver.masks import bits
from moorage_solver.pods.requests import is_extended


class ClassUsage(Struct, frozen=True):
    """The devices of one class on one node, counted."""

    device_class: str  # or the resource of a device plugin
    node: str  # empty for network-attached devices
    total: int
    used: int  # held by a claim, whole or in part
    free: int  # held by none, untainted, and with the counters that it needs
    at_once: int  # of the free ones, since partitions of one card exclude each other
    devices: tuple[DeviceId, ...] = ()  # a device plugin names none
    idle: tuple[DeviceId, ...] = ()  # the free ones


def usage(fleet: Fleet, nodes: Set[str] | None = None) -> list[ClassUsage]:
    """Return a row for each class or device plugin and each node that has any, sorted by both.

    With `nodes`, only those are counted. Among them, "" stands for network-attached devices.
    """
    rows: dict[tuple[str, str], ClassUsage] = {}
    names = fleet.nodes if nodes is None else filter(fleet.nodes.__contains__, nodes)
    node_infos = [fleet.nodes[name] for name in names]
    pools = {pool_id for node_info in node_infos for pool_id in node_info.parts}
    if nodes is None or "" in nodes:
        pools.update(fleet.network_pools)
    parts = [row for pool_id in sorted(pools) for row in _of_pool(fleet, fleet.pools[pool_id])]
    for part in (*parts, *(row for each in node_infos for row in _of_plugins(each))):
        if nodes is None or part.node in nodes:
            place = part.device_class, part.node
            if before := rows.get(place):
                part = ClassUsage(*place, *map(add, astuple(before)[2:], astuple(part)[2:]))
            rows[place] = part
    return [rows[place] for place in sorted(rows)]


def _of_pool(fleet: Fleet, pool: Pool) -> Iterator[ClassUsage]:
    device_set = DeviceSet(pool.as_parts())
    busy, shared, left = device_set.usage(fleet.holdings)
    layout, devices, held = device_set.layout, device_set.devices, busy | shared
    for name, selectors in fleet.classes.selectors.items():
        on: dict[str, list[int]] = {}
        for index in bits(device_set.passing(selectors)):
            on.setdefault(devices[index].node_name or "", []).append(index)
        remaining = list(left)
        for node, own in on.items():
            unheld = [index for index in own if not held >> index & 1]
            idle = [i for i in unheld if not layout.taints[i] and _is_affordable(layout, i, left)]
            at_once = supply.at_once(layout, idle, remaining)
            ids = (tuple([devices[index].id for index in each]) for each in (own, idle))
            yield ClassUsage(name, node, len(own), len(own) - len(unheld), len(idle), at_once, *ids)


def _of_plugins(node_info: NodeInfo) -> Iterator[ClassUsage]:
    for name, amount in node_info.totals:
        if is_extended(name):
            count = amount // UNIT
            taken = min(count, node_info.requested.get(name, 0) // UNIT)
            yield ClassUsage(name, node_info.name, count, taken, count - taken, count - taken)


def left_out(fleet: Fleet) -> list[str]:
    """Return a line for each pool whose devices `usage` does not count, with the reason."""
    return [
        f"pool {'/'.join(pool_id)} {pool.fault}"
        for pool_id, pool in sorted(fleet.pools.items())
        if pool.fault
    ]


def _is_affordable(layout: DeviceSetLayout, device: int, left: Sequence[Vector]) -> bool:
    return all(layout.stocks[at].affords(draw, left[at]) for at, draw in layout.draws[device])
