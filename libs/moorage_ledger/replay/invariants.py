"""What must hold after each of the allocator's decisions, checked without asking the solver."""

from collections import Counter
from collections.abc import Iterator

from moorage_ledger.state.state import State
from moorage_schemas.commands import Mirror
from moorage_schemas.core import Pod
from moorage_schemas.events import Change, ClaimAllocated, PodPlaced, Record
from moorage_schemas.meta import Key
from moorage_schemas.quantity import nanos
from moorage_schemas.resource import DeviceResult, ResourceClaim, ResourceSlice
from moorage_topology.compute import DRIVER, cpuset_of
from moorage_topology.cpuset import format_cpuset
from moorage_topology.zones import CPU

_Device = tuple[str, str, str]


class Invariants:
    """Checks that no device is overbooked, and that no pod is placed without its claims.

    Allocations that were adopted from elsewhere count as held, but are not judged.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._results: dict[Key, list[DeviceResult]] = {}
        self._holders: dict[_Device, set[Key]] = {}
        self._pools: dict[tuple[str, str], set[Key]] = {}
        for key in state.objects:
            self._note(key)

    def broken_by(self, record: Record) -> Iterator[str]:
        """Yield what a record has broken. Call this for every record, once it is applied."""
        changes = [event for event in record.events if isinstance(event, Change)]
        for change in changes:
            self._note(change.key)
        if isinstance(record.command.action, Mirror):
            return
        for change in changes:
            entry = self._state.objects.get(change.key)
            if isinstance(change, ClaimAllocated):
                for result in self._results.get(change.key, ()):
                    yield from self._overbooked(result)
            elif isinstance(change, PodPlaced) and entry and isinstance(entry.view, Pod):
                yield from self._unserved(entry.view)

    def _note(self, key: Key) -> None:
        entry = self._state.objects.get(key)
        for result in self._results.pop(key, ()):
            holders = self._holders.get(_device(result), set())
            holders.discard(key)
            if not holders:
                self._holders.pop(_device(result), None)
        match entry.view if entry else None:
            case ResourceSlice(spec=spec):
                self._pools.setdefault((spec.driver, spec.pool.name), set()).add(key)
            case ResourceClaim(status=status) if status.allocation:
                results = status.allocation.devices.results
                self._results[key] = [result for result in results if not result.admin_access]
                for result in self._results[key]:
                    self._holders.setdefault(_device(result), set()).add(key)

    def _overbooked(self, result: DeviceResult) -> Iterator[str]:
        device = _device(result)
        holders = sorted(self._holders[device])
        uses = [use for key in holders for use in self._results[key] if _device(use) == device]
        name, who = "/".join(device), ", ".join(key.path for key in holders)
        if len(uses) > 1 and not all(use.share_id for use in uses):
            yield f"{name} is held twice, by {who}"
        capacity = self._capacity(device)
        if capacity is None:
            yield f"{name} is allocated, and no slice publishes it"
            return
        consumed: Counter[str] = Counter()
        for use in uses:
            consumed.update({kind: nanos(amount) for kind, amount in use.consumed_capacity.items()})
        is_named = result.driver == DRIVER
        if is_named:  # by their ids, since a CPU that is held may be offline, and so no capacity
            named = Counter(cpu for key in holders for cpu in self._cpus(key))
            if twice := [cpu for cpu, times in named.items() if times > 1]:
                yield f"{name} has given out CPUs {format_cpuset(twice)} twice, to {who}"
        for kind in (kind for kind in result.consumed_capacity if not (is_named and kind == CPU)):
            if nanos(result.consumed_capacity[kind]) and consumed[kind] > capacity.get(kind, 0):
                yield f"{name} has given out more {kind} than it has, to {who}"

    def _cpus(self, key: Key) -> frozenset[int]:
        view = self._state.objects[key].view
        allocation = view.status.allocation if isinstance(view, ResourceClaim) else None
        return cpuset_of(allocation).cpus if allocation else frozenset()

    def _capacity(self, device: _Device) -> dict[str, int] | None:
        keys = self._pools.get(device[:2], set())
        keys -= {key for key in keys if key not in self._state.objects}
        views = (self._state.objects[key].view for key in sorted(keys))
        specs = [view.spec for view in views if isinstance(view, ResourceSlice)]
        for spec in sorted(specs, key=lambda spec: -spec.pool.generation):
            for published in spec.devices:
                if (spec.driver, spec.pool.name, published.name) == device:
                    return {
                        kind: nanos(amount.value) for kind, amount in published.capacity.items()
                    }
        return None

    def _unserved(self, pod: Pod) -> Iterator[str]:
        meta, member = pod.metadata, pod.spec.scheduling_group
        group = member and ("podgroups", member.pod_group_name)
        for name in pod.claim_names:
            entry = self._state.objects.get(Key("ResourceClaim", meta.namespace, name))
            status = entry.view.status if entry and isinstance(entry.view, ResourceClaim) else None
            is_reserved = status and any(
                consumer.uid == meta.uid or (consumer.resource, consumer.name) == group
                for consumer in status.reserved_for
            )
            if not (status and status.allocation and is_reserved):
                yield f"pod {meta.namespace}/{meta.name} is placed without its claim {name}"


def _device(result: DeviceResult) -> _Device:
    return result.driver, result.pool, result.device
