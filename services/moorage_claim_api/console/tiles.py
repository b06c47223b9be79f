"""One node on the fleet's map. Its numbers are the rows of `moorage status` and `audit`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage_ledger.planning.inventory import Row
from moorage_ledger.usage.availability import Unpublished
from moorage_schemas.meta import Key
from moorage_schemas.quantity import UNIT, nanos
from moorage_solver.devices import DeviceId
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.footprints import results_of
from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.pods.node_rules import CORDON, NOT_READY
from moorage_solver.pods.requests import plugin_devices
from moorage_solver.queues.amounts import part_of
from moorage_topology.nrt import numa_zones
from moorage_topology.zones import CPU

# No name of a node or a namespace looks like these.
NETWORK = "(network-attached)"
FREE = ""  # a pod could get it
BLOCKED = "!"  # it is tainted, its node takes no pods, or another partition is in its way
STRANDED = "~"  # its node lacks the CPU or memory to go with it
REST = "+"  # what shares have left of a device
UNHELD = FREE, BLOCKED, STRANDED, REST

Run = tuple[str, float]  # a namespace or one of `UNHELD`, and so many devices in a row


class Stock(NamedTuple):
    """The devices of one class on one node: the numbers of an inventory's row, and their owners."""

    name: str
    total: int
    used: int
    free: int
    usable: int
    stranded: int
    runs: tuple[Run, ...]


class Tile(NamedTuple):
    """One node on the fleet's map: its standing, who has its devices, and how busy it is."""

    standing: str
    is_node: bool  # as `moorage status` counts them
    is_reserved: bool
    stocks: tuple[Stock, ...]
    unpublished: tuple[tuple[str, str], ...]  # the class and the owner of each such device
    cpus_used: int
    cpus: int
    pods: dict[str, int]  # by namespace
    labels: dict[str, str]


def tile_of(
    fleet: Fleet, node: str, rows: Sequence[Row], gone: dict[DeviceId, Unpublished]
) -> Tile | None:
    """Return the tile of a node, or with "" of network-attached devices, if there is anything.

    `gone` are its devices that are held and no longer published.
    """
    info = fleet.nodes.get(node)
    if not (rows or gone or (info and (info.exists or info.has_hardware))):
        return None
    return Tile(
        _standing(info) if node else "",
        bool(info and info.exists),
        bool(info and info.nominations),
        tuple([_stock(fleet, row) for row in rows]),
        tuple(
            (each.device_class, min(fleet.holdings[d].claims).namespace) for d, each in gone.items()
        ),
        *_cpus(fleet, info),
        Counter([key.namespace for key in fleet.placed_pods.on.get(node, ())]),
        info.labels if info and info.described else {},
    )


def parts_of(fleet: Fleet, device: DeviceId) -> list[tuple[Key, float]]:
    """Return the claims that hold a device, each with its part of it. They add up to 1 at most."""
    if (holding := fleet.holdings.get(device)) is None:
        return []
    if holding.whole:
        return [(claim, 1 / len(holding.claims)) for claim in sorted(holding.claims)]
    parts = [
        (claim, float(part_of(fleet.published(device), result)))
        for claim in sorted(holding.claims)
        for result in results_of(fleet.claims[claim])
        if (result.driver, result.pool, result.device) == device
    ]
    whole = max(1, sum(part for _, part in parts))  # each share may lead in another capacity
    return [(claim, part / whole) for claim, part in parts]


def joined(runs: Iterable[Run]) -> tuple[Run, ...]:
    """Return some runs with the neighbours of one owner as one, and without the empty ones."""
    found: list[Run] = []
    for owner, count in runs:
        if found and found[-1][0] == owner:
            found[-1] = owner, found[-1][1] + count
        elif count:
            found.append((owner, count))
    return tuple(found)


def _stock(fleet: Fleet, row: Row) -> Stock:
    each = row.counted
    runs = _of_devices(fleet, row) if each.devices else _of_plugin(fleet, row)
    counts = each.total, each.used, each.free, row.usable, row.stranded
    return Stock(each.device_class, *counts, joined(runs))


def _of_devices(fleet: Fleet, row: Row) -> Iterator[Run]:
    """Which of the idle devices are the usable ones is not settled, so they are the first."""
    idle, marks = set(row.counted.idle), iter([FREE] * row.usable + [STRANDED] * row.stranded)
    for device in row.counted.devices:
        if parts := parts_of(fleet, device):
            yield from ((claim.namespace, part) for claim, part in parts)
            yield REST, round(1 - sum(part for _, part in parts), 6)
        else:
            yield next(marks, BLOCKED) if device in idle else BLOCKED, 1


def _of_plugin(fleet: Fleet, row: Row) -> Iterator[Run]:
    counted, left = row.counted, row.counted.used
    for key, pod in sorted(fleet.placed_pods.on.get(counted.node, {}).items()):
        held = min(left, plugin_devices(pod).get(counted.device_class, 0))
        left -= held
        yield key.namespace, held
    yield FREE, row.usable
    yield STRANDED, row.stranded
    yield BLOCKED, left + counted.free - row.usable - row.stranded


def _standing(info: NodeInfo | None) -> str:
    if not (info and info.exists):
        return "gone"
    if NOT_READY in info.taints:
        return "not ready"
    return "cordoned" if CORDON in info.taints else ""


def _cpus(fleet: Fleet, info: NodeInfo | None) -> tuple[int, int]:
    """Return the CPUs that are held and that there are: of its NUMA zones, or else of its Node."""
    if info is None:
        return 0, 0
    if nrt := fleet.numa_accounts.of(info.name).nrt:
        stock = [r for zone in numa_zones(nrt).values() for r in zone.resources if r.name == CPU]
        cpus = sum(nanos(each.allocatable) for each in stock) // UNIT
        return cpus - sum(nanos(each.available) for each in stock) // UNIT, cpus
    cpus = dict(info.totals).get(CPU, 0) // UNIT
    return min(cpus, info.requested.get(CPU, 0) // UNIT), cpus
