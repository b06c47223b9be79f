"""A request for CPUs and memory that no one NUMA zone can hold is spread over several.

This extends Kubernetes' rules, and only for Moorage's own driver. It is a last resort: it is tried
on a node only after the search has failed there. The request becomes one part for each zone, and
the ordinary search then judges the parts, so constraints and alignment hold as they always do.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage_schemas.quantity import nanos
from moorage_schemas.resource import Allocation
from moorage_solver.inventory.device_set import DeviceUsage
from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.masks import bits, mask_of
from moorage_solver.pods.demand import Subrequest
from moorage_solver.search.eligibility import eligible
from moorage_solver.search.problem import Budget
from moorage_solver.search.search import Found, Task, search
from moorage_topology.compute import DRIVER

_MOST_STARTS = 8  # zones to grow a span from

_Room = dict[int, dict[str, int]]  # what each zone's device has left


class _Split(NamedTuple):
    task: Task
    ranks: tuple[tuple[int | None, int], ...]  # for each request: a chosen alternative, its parts


def spanned(
    task: Task, device_view: DeviceView, usage: DeviceUsage, steps: int
) -> tuple[Found | None, int]:
    """The tightest way to meet the task with spans, if there is any, and the steps that it took."""
    zones = _zones(device_view) & ~usage.busy
    if zones.bit_count() < 2:
        return None, 0
    room = {
        device: dict(zip(device_view.stocks[stock].columns, usage.left[stock], strict=True))
        for device in bits(zones)
        if (stock := device_view.own[device]) is not None
    }
    roomiest = sorted(room, key=lambda device: [-left for left in room[device].values()])
    splits = (_split(task, device_view, usage, room, start) for start in roomiest[:_MOST_STARTS])
    best, spent = None, 0
    for split in dict.fromkeys(filter(None, splits)):
        found, took = search(split.task, device_view, usage, steps)
        if isinstance(found, Found):
            found = replace(found, rank=tuple(_rank(split, found.rank)))
            best = found if best is None or found.rank < best.rank else best
        if (spent := spent + took) > steps:
            break
    return best, spent


def as_given(
    task: Task, device_view: DeviceView, allocations: Sequence[Allocation]
) -> tuple[Task, list[Allocation]]:
    """For checking: each span whose parts add up becomes a request for each of its results."""
    claims, renamed = list(task.claims), list(allocations)
    for index, (claim, allocation) in enumerate(zip(claims, allocations, strict=False)):
        results, requests, constraints = list(allocation.devices.results), [], claim.constraints
        for alternatives in claim.requests:
            for subrequest in filter(_is_divisible, alternatives):
                own = [n for n, result in enumerate(results) if result.request == subrequest.name]
                parts = [_consumed(results[n].consumed_capacity) for n in own]
                devices = {results[n].device for n in own if results[n].driver == DRIVER}
                if 1 < len(devices) == len(own) and sum(parts, Counter()) == _need(
                    subrequest, device_view
                ):
                    break
            else:
                requests.append(alternatives)
                continue
            names = [f"{subrequest.name} (part {n + 1})" for n in range(len(own))]
            for n, name, part in zip(own, names, parts, strict=True):
                results[n] = replace(results[n], request=name)
                requests.append(
                    (replace(subrequest, name=name, capacity=tuple(sorted(part.items()))),)
                )
            constraints = tuple(
                replace(each, subrequests=each.subrequests.union(names))
                if subrequest.name in each.subrequests
                else each
                for each in constraints
            )
        claims[index] = replace(claim, requests=tuple(requests), constraints=constraints)
        devices_given = replace(allocation.devices, results=tuple(results))
        renamed[index] = replace(allocation, devices=devices_given)
    return replace(task, claims=tuple(claims)), renamed


def _consumed(capacity: Mapping[str, str]) -> Counter[str]:
    try:
        return +Counter({name: nanos(amount) for name, amount in capacity.items()})
    except ValueError:
        return Counter()  # the check will name it


def _zones(device_view: DeviceView) -> int:
    return mask_of(each.driver == DRIVER and each.shareable for each in device_view.traits)


def _is_divisible(subrequest: Subrequest) -> bool:
    is_positive = bool(subrequest.capacity) and all(
        amount >= 0 for _, amount in subrequest.capacity
    )
    return subrequest.count == 1 and is_positive and not subrequest.admin


def _need(subrequest: Subrequest, device_view: DeviceView) -> Counter[str]:
    steps = _steps(device_view)
    return +Counter(
        {name: asked + -asked % steps.get(name, 1) for name, asked in subrequest.capacity}
    )


def _steps(device_view: DeviceView) -> dict[str, int]:
    """The size of a CPU or a page, which is the least that a zone gives of it."""
    zones = (device_view.traits[device] for device in bits(_zones(device_view)))
    return {each.written: each.charge(1) or 1 for traits in zones for each in traits.capacity}


def _split(
    task: Task, device_view: DeviceView, usage: DeviceUsage, room: _Room, start: int
) -> _Split | None:
    """Requests are taken in order. One that a zone can still hold is left to the search."""
    room = {device: left.copy() for device, left in room.items()}
    claims, ranks = [], []
    for claim in task.claims:
        requests: list[tuple[Subrequest, ...]] = []
        for alternatives in claim.requests:
            rank, parts = _parts(alternatives, device_view, usage, room, start)
            requests += [(part,) for part in parts] or [alternatives]
            ranks.append((rank, len(parts) or 1))
        claims.append(replace(claim, requests=tuple(requests)))
    if all(rank is None for rank, _ in ranks):
        return None
    return _Split(replace(task, claims=tuple(claims)), tuple(ranks))


def _parts(
    alternatives: Sequence[Subrequest],
    device_view: DeviceView,
    usage: DeviceUsage,
    room: _Room,
    start: int,
) -> tuple[int | None, list[Subrequest]]:
    """The alternative to span and its parts, if one must be. What it needs is taken from `room`."""
    spans = []
    for rank, subrequest in enumerate(alternatives):
        if not _is_divisible(subrequest):
            continue
        allowed = eligible(
            replace(subrequest, capacity=()), device_view, usage, Budget(1 << 62)
        ).free
        need, zones = _need(subrequest, device_view), [zone for zone in room if allowed >> zone & 1]
        whole = [z for z in zones if all(room[z].get(n, 0) >= a for n, a in need.items())]
        if whole:
            _take(room[min(whole, key=lambda zone: [room[zone][name] for name in need])], need)
            return None, []
        if shares := _grow(need, {zone: room[zone] for zone in zones}, start, device_view):
            spans.append((rank, subrequest, shares))
    if not spans:
        return None, []
    rank, subrequest, shares = spans[0]
    for zone, share in shares.items():
        _take(room[zone], share)
    return rank, [
        replace(subrequest, capacity=tuple(sorted(share.items())), only=1 << zone)
        for zone, share in sorted(shares.items())
    ]


def _grow(
    need: Counter[str], room: _Room, start: int, device_view: DeviceView
) -> dict[int, Counter[str]] | None:
    """Keep adding the zone that gives the most of what is missing, and of those the nearest."""
    steps, missing = _steps(device_view), need.copy()
    shares: dict[int, Counter[str]] = {}

    def share_of(zone: int) -> Counter[str]:
        has = {name: left - left % steps[name] for name, left in room[zone].items()}
        return missing & Counter(has)

    def merit(zone: int) -> tuple[bool, int, int]:
        gives = sum(1000 * amount // need[name] for name, amount in share_of(zone).items())
        return zone != start, -gives, _distance(device_view, [*shares, zone])

    while missing:
        useful = [zone for zone in room if zone not in shares and share_of(zone)]
        if not useful:
            return None
        zone = min(useful, key=merit)
        shares[zone] = share_of(zone)
        missing -= shares[zone]
    return shares


def _distance(device_view: DeviceView, devices: Sequence[int]) -> int:
    places = device_view.topology.zones
    used = [n for n, place in enumerate(places) if any(place >> each & 1 for each in devices)]
    return device_view.topology.distance(used)


def _take(left: dict[str, int], amounts: Mapping[str, int]) -> None:
    for name, amount in amounts.items():
        left[name] -= amount


def _rank(split: _Split, rank: Sequence[int]) -> Iterator[int]:
    """As the task itself would have it, so that nodes compare."""
    index = 0
    for chosen, parts in split.ranks:
        yield rank[index] if chosen is None else chosen
        index += parts
    yield from rank[index:]
