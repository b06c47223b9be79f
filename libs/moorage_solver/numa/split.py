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

_Free = dict[int, dict[str, int]]  # what each zone's device has left


class _Split(NamedTuple):
    task: Task
    ranks: tuple[tuple[int | None, int], ...]  # for each request: a chosen alternative, its parts


def spanned(
    task: Task, device_view: DeviceView, usage: DeviceUsage, steps: int
) -> tuple[Found | None, int]:
    """Return the tightest way to meet the task across zones, or None, and the steps spent."""
    zones = _zones(device_view) & ~usage.busy
    if zones.bit_count() < 2:
        return None, 0
    free = {
        device: dict(zip(device_view.stocks[stock].columns, usage.left[stock], strict=True))
        for device in bits(zones)
        if (stock := device_view.own[device]) is not None
    }
    emptiest = sorted(free, key=lambda device: [-left for left in free[device].values()])
    splits = (_split(task, device_view, usage, free, start) for start in emptiest[:_MOST_STARTS])
    best, spent = None, 0
    for split in dict.fromkeys(filter(None, splits)):
        found, took = search(split.task, device_view, usage, steps)
        if isinstance(found, Found):
            found = replace(found, rank=tuple(_rank(split, found.rank)))
            best = found if best is None or found.rank < best.rank else best
        spent += took
        if spent > steps:
            break
    return best, spent


def as_given(
    task: Task, device_view: DeviceView, allocations: Sequence[Allocation]
) -> tuple[Task, list[Allocation]]:
    """Return the task and its allocations in a form that the ordinary check can judge.

    A request that was spread over zones, and whose parts add up, becomes a request for each part.
    """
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
                replace(constraint, subrequests=constraint.subrequests.union(names))
                if subrequest.name in constraint.subrequests
                else constraint
                for constraint in constraints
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
    return mask_of(traits.driver == DRIVER and traits.shareable for traits in device_view.traits)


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
    """Return the size of a CPU or a page, which is the least that a zone gives of each."""
    zones = (device_view.traits[device] for device in bits(_zones(device_view)))
    return {
        capacity.written: capacity.charge(1) or 1
        for traits in zones
        for capacity in traits.capacity
    }


def _split(
    task: Task, device_view: DeviceView, usage: DeviceUsage, free: _Free, start: int
) -> _Split | None:
    """Return the task with those requests in parts that no zone can hold, or None if none is.

    Requests are taken in order. One that a zone can still hold is left to the search.
    """
    free = {device: left.copy() for device, left in free.items()}
    claims, ranks = [], []
    for claim in task.claims:
        requests: list[tuple[Subrequest, ...]] = []
        for alternatives in claim.requests:
            rank, parts = _parts(alternatives, device_view, usage, free, start)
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
    free: _Free,
    start: int,
) -> tuple[int | None, list[Subrequest]]:
    """Return which alternative must be split, and its parts. Take what it needs from `free`."""
    spans = []
    for rank, subrequest in enumerate(alternatives):
        if not _is_divisible(subrequest):
            continue
        allowed = eligible(
            replace(subrequest, capacity=()), device_view, usage, Budget(1 << 62)
        ).free
        need, zones = _need(subrequest, device_view), [zone for zone in free if allowed >> zone & 1]
        whole = [z for z in zones if all(free[z].get(n, 0) >= a for n, a in need.items())]
        if whole:
            _take(free[min(whole, key=lambda zone: [free[zone][name] for name in need])], need)
            return None, []
        if shares := _grow(need, {zone: free[zone] for zone in zones}, start, device_view):
            spans.append((rank, subrequest, shares))
    if not spans:
        return None, []
    rank, subrequest, shares = spans[0]
    for zone, share in shares.items():
        _take(free[zone], share)
    return rank, [
        replace(subrequest, capacity=tuple(sorted(share.items())), only=1 << zone)
        for zone, share in sorted(shares.items())
    ]


def _grow(
    need: Counter[str], free: _Free, start: int, device_view: DeviceView
) -> dict[int, Counter[str]] | None:
    """Keep adding the zone that gives the most of what is missing, and of those the nearest."""
    steps, missing = _steps(device_view), need.copy()
    shares: dict[int, Counter[str]] = {}

    def share_of(zone: int) -> Counter[str]:
        has = {name: left - left % steps[name] for name, left in free[zone].items()}
        return missing & Counter(has)

    def merit(zone: int) -> tuple[bool, int, int]:
        gives = sum(1000 * amount // need[name] for name, amount in share_of(zone).items())
        return zone != start, -gives, _distance(device_view, [*shares, zone])

    while missing:
        useful = [zone for zone in free if zone not in shares and share_of(zone)]
        if not useful:
            return None
        zone = min(useful, key=merit)
        shares[zone] = share_of(zone)
        missing -= shares[zone]
    return shares


def _distance(device_view: DeviceView, devices: Sequence[int]) -> int:
    places = device_view.topology.zones
    used = [n for n, place in enumerate(places) if any(place >> device & 1 for device in devices)]
    return device_view.topology.distance(used)


def _take(left: dict[str, int], amounts: Mapping[str, int]) -> None:
    for name, amount in amounts.items():
        left[name] -= amount


def _rank(split: _Split, rank: Sequence[int]) -> Iterator[int]:
    """Yield a split task's rank as the task itself would have it, so that nodes compare."""
    yield rank[0]  # whether it fills fabric partitions comes before the alternatives
    index = 1
    for chosen, parts in split.ranks:
        yield rank[index] if chosen is None else chosen
        index += parts
    yield from rank[index:]
