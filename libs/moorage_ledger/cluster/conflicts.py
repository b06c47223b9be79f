"""Where an allocation collides with other claims. kube-apiserver checks none of this."""

from collections import Counter
from collections.abc import Iterator

from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause
from moorage_schemas.meta import Key
from moorage_schemas.quantity import nanos
from moorage_schemas.resource import Allocation, DeviceResult
from moorage_solver.devices import DeviceId, Published
from moorage_solver.inventory.pools import Pool, groups_of

_Results = dict[DeviceId, list[DeviceResult]]


def conflicts(state: State, key: Key, allocation: Allocation) -> list[Cause]:
    """Return each device that is given twice, and each capacity or counter that is overdrawn."""
    found: list[Cause] = []
    added: dict[Pool, list[Published]] = {}  # devices whose counters nobody else has drawn
    for device_id, ours in _by_device(allocation).items():
        device, holders = state.fleet.published(device_id), _holders(state, key, device_id)
        theirs = [result for results in holders.values() for result in results]
        if not holders:
            if device and device.spec.consumes_counters:
                added.setdefault(state.fleet.pools[device_id[:2]], []).append(device)
        elif not all(result.share_id for result in ours + theirs):
            found += (cause("held-twice", device=str(device_id), holder=other) for other in holders)
        elif device:
            found += _overdrawn_shares(device, ours, theirs, list(holders))
    for pool, devices in added.items():
        found += _overdrawn_counters(state, key, pool, devices)
        found += _incompatible(state, key, pool, devices)
    return found


def _by_device(allocation: Allocation | None) -> _Results:
    """Return an allocation's results by device, less admin access, which holds nothing."""
    found: _Results = {}
    for result in allocation.devices.results if allocation else ():
        if not result.admin_access:
            found.setdefault(DeviceId(result.driver, result.pool, result.device), []).append(result)
    return found


def _holders(state: State, key: Key, device_id: DeviceId) -> dict[Key, list[DeviceResult]]:
    holding = state.fleet.holdings.get(device_id)
    return {
        other: _by_device(state.fleet.claims[other].status.allocation)[device_id]
        for other in sorted(holding.claims if holding else ())
        if other != key and other in state.fleet.claims
    }


def _overdrawn_shares(
    device: Published, ours: list[DeviceResult], theirs: list[DeviceResult], holders: list[Key]
) -> Iterator[Cause]:
    def consumed(results: list[DeviceResult]) -> Counter[str]:
        total: Counter[str] = Counter()
        for result in results:
            total.update({name: nanos(each) for name, each in result.consumed_capacity.items()})
        return total

    wanted, taken = consumed(ours), consumed(theirs)
    for name, capacity in sorted(device.spec.capacity.items()):
        given, has = wanted[name] + taken[name], nanos(capacity.value)
        if wanted[name] and taken[name] and given > has:
            yield cause(
                "share-overdrawn",
                name=name,
                device=str(device.id),
                given=given,
                has=has,
                holders=tuple(holders),
            )


def _overdrawn_counters(
    state: State, key: Key, pool: Pool, devices: list[Published]
) -> Iterator[Cause]:
    wanted = sum(map(_draws, devices), Counter())
    held = [(_draws(d), others) for d in pool.devices if (others := _holders(state, key, d.id))]
    for counter, amount in sorted(wanted.items()):
        set_name, name = counter
        given = amount + sum(draws[counter] for draws, _ in held)
        has = pool.counters.get(set_name, {}).get(name)
        holders = sorted({other for draws, others in held if draws[counter] for other in others})
        if holders and has is not None and given > has:
            path = "/".join((*pool.id, set_name))
            yield cause(
                "counter-overdrawn",
                name=name,
                counter_set=path,
                given=given,
                has=has,
                holders=tuple(holders),
            )


def _incompatible(state: State, key: Key, pool: Pool, devices: list[Published]) -> Iterator[Cause]:
    held = [(each, others) for each in pool.devices if (others := _holders(state, key, each.id))]
    for name in sorted(
        {use.counter_set for each in devices for use in each.spec.consumes_counters}
    ):
        theirs = [(each, others) for each, others in held if _groups(each, name)]
        groups = filter(None, (_groups(each, name) for each in [*devices, *dict(theirs)]))
        if theirs and not set.intersection(*groups):
            holders = sorted({other for _, others in theirs for other in others})
            path = "/".join((*pool.id, name))
            yield cause("no-common-group", counter_set=path, holders=tuple(holders))


def _groups(device: Published, counter_set: str) -> set[str]:
    uses = (use for use in device.spec.consumes_counters if use.counter_set == counter_set)
    return {group for use in uses for group in groups_of(use)}


def _draws(device: Published) -> Counter[tuple[str, str]]:
    draws: Counter[tuple[str, str]] = Counter()
    for use in device.spec.consumes_counters:
        draws.update({(use.counter_set, name): nanos(c.value) for name, c in use.counters.items()})
    return draws
