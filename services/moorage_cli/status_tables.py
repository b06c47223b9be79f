"""`moorage status` for people. Of a large fleet it shows only the totals."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from moorage_cli import output, queue_texts
from moorage_ledger.usage.availability import Availability, QosClass, Unpublished
from moorage_schemas.queues import Queue
from moorage_schemas.quota import Use
from moorage_schemas.text import listed, plural

_MOST_ROWS = 16
_MOST_NAMED = 8
_NETWORK = "(network)"


class Zone(NamedTuple):
    """One resource of one NUMA zone, in nano-units."""

    node: str
    zone: str
    resource: str
    total: int
    free: int


def show(
    counts: Availability,
    zones: Sequence[Zone],
    quotas: Sequence[tuple[str, str, Use]],
    queues: Sequence[Queue],
    *,
    all_nodes: bool,
) -> None:
    """Print each table that has rows, and the number of nodes."""
    is_cut = False

    def fits(rows: Sequence[object]) -> bool:
        nonlocal is_cut
        is_too_long = len(rows) > _MOST_ROWS and not all_nodes
        is_cut |= is_too_long
        return not is_too_long

    if not (counts.devices or zones or counts.left_out or counts.unpublished):
        output.say("No DeviceClass matches any device.\n")
    if fits(counts.devices):
        on = ((d.device_class, d.node or _NETWORK, d.total, d.used, d.free) for d in counts.devices)
        _table(("CLASS", "NODE", "TOTAL", "USED", "FREE"), on)
    totals = ((c.name, c.total, c.used, c.free, c.usable) for c in counts.classes)
    _table(("CLASS", "TOTAL", "USED", "FREE", "USABLE"), totals)
    gone = _unpublished(counts.unpublished)
    _table(("CLASS", "NODE", "HELD, AND NO LONGER PUBLISHED"), gone if fits(gone) else _sum(counts))
    classes = counts.qos_classes if fits(counts.qos_classes) else _qos_totals(counts.qos_classes)
    _table(
        ("QOS RESOURCE", "CLASS", "NODE", "TOTAL", "USED", "FREE"),
        ((q.resource, q.name, q.node, _limit(q.total), q.used, _limit(q.free)) for q in classes),
    )
    _table(
        ("NODE", "ZONE", "RESOURCE", "TOTAL", "FREE"),
        (
            (*names, resource, output.amount(resource, total), output.amount(resource, free))
            for *names, resource, total, free in (zones if fits(zones) else _zone_totals(zones))
        ),
    )
    _table(
        ("NAMESPACE", "QUOTA", "RESOURCE", "CLASS", "UNIT", "USED", "LIMIT"),
        (
            (*quota, use.resource, use.class_name or "-", _unit(use), *use.amounts)
            for *quota, use in quotas
        ),
    )
    _table(queue_texts.HEADER, queue_texts.table_rows(queues))
    more = " --all-nodes lists each." if is_cut else ""
    # Only a node with devices can be wholly free, so with none an idle fleet would look busy.
    free = f", of which {counts.whole_nodes_free} wholly free" if counts.classes else ""
    output.say(f"Nodes: {counts.nodes}{free}.{more}")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if lines := list(rows):
        output.table(header, lines)
        output.say()


def _unit(use: Use) -> str:
    """The table spells CPU as a manifest does, so 2 is two CPUs."""
    return "cpus" if use.unit == "millicores" else use.unit


def _limit(count: object) -> object:
    return "unlimited" if count is None else count


def _unpublished(devices: Sequence[Unpublished]) -> list[tuple[str, str, str]]:
    names: dict[tuple[str, str], list[str]] = {}
    for each in devices:
        names.setdefault((each.device_class, each.node or _NETWORK), []).append(each.device)
    return [(*place, listed(own, _MOST_NAMED)) for place, own in sorted(names.items())]


def _sum(counts: Availability) -> Iterable[tuple[str, str, str]]:
    for name in sorted({each.device_class for each in counts.unpublished}):
        nodes = [each.node for each in counts.unpublished if each.device_class == name]
        yield name, plural(len(set(nodes)), "node"), plural(len(nodes), "device")


def _qos_totals(classes: Sequence[QosClass]) -> Iterable[QosClass]:
    def total(counts: list[int | None]) -> int | None:
        return None if None in counts else sum(filter(None, counts))

    for (resource, name), group in groupby(classes, lambda each: (each.resource, each.name)):
        own = list(group)
        most, free = total([q.total for q in own]), total([q.free for q in own])
        yield QosClass(
            resource, name, plural(len(own), "node"), most, sum(q.used for q in own), free
        )


def _zone_totals(zones: Sequence[Zone]) -> Iterable[Zone]:
    for resource in dict.fromkeys(zone.resource for zone in zones):
        own = [zone for zone in zones if zone.resource == resource]
        nodes = plural(len({zone.node for zone in own}), "node")
        total, free = sum(zone.total for zone in own), sum(zone.free for zone in own)
        yield Zone(nodes, plural(len(own), "zone"), resource, total, free)
