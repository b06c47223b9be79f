"""Finds which of the agent's devices have lost what prepared claims were given. No I/O.

The kubelet keeps one health for each device, and a device here is a NUMA zone. So all claims on a
zone share its health, and the text says what has gone.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from moorage_driver import Claim, Device
from moorage_schemas.quantity import UNIT, nanos, quantity
from moorage_topology.compute import resource_name
from moorage_topology.cpuset import format_cpuset
from moorage_topology.machine import Machine
from moorage_topology.nrt import numa_id
from moorage_topology.zones import is_memory

Memory = tuple[int, str]  # a NUMA node, and `memory` or a size of hugepages


def faults(
    machine: Machine, prepared: Sequence[tuple[Claim, frozenset[int]]]
) -> dict[tuple[str, str], str]:
    """Return what is wrong with each claimed device, or an empty text, by its pool and name.

    `prepared` has each claim with its CPUs.
    """
    shortfalls = _shortfalls(machine, (claim for claim, _ in prepared))
    offline: dict[tuple[str, str], set[int]] = defaultdict(set)
    short: dict[tuple[str, str], set[Memory]] = defaultdict(set)
    for claim, cpus in prepared:
        lacking = shortfalls.keys() & {memory for memory, _ in _memory_of(claim.devices)}
        # Of the devices that share a CDI id the kubelet shows only the first, so all are marked.
        for device in claim.devices:
            offline[device.pool, device.name] |= cpus - machine.supply.cpus
            short[device.pool, device.name] |= lacking
    return {
        device: ", and ".join(_losses(cpus, {name: shortfalls[name] for name in short[device]}))
        for device, cpus in offline.items()
    }


def _shortfalls(machine: Machine, claims: Iterable[Claim]) -> Counter[Memory]:
    """Return how much more was given out than is there, in nano-units."""
    excess: Counter[Memory] = Counter()
    for claim in claims:
        for memory, amount in _memory_of(claim.devices):
            excess[memory] += amount
    for zone in machine.numa:
        excess.subtract({(zone.id, name): n * UNIT for name, n in zone.supply.offered.items()})
    return +excess


def _memory_of(devices: Iterable[Device]) -> Iterator[tuple[Memory, int]]:
    for device in devices:
        if device.admin_access or (numa := numa_id(device.name)) is None:
            continue
        for capacity, text in device.consumed_capacity.items():
            name, amount = resource_name(capacity), nanos(text)
            if is_memory(name) and amount:
                yield (numa, name), amount


def _losses(offline: set[int], shortfalls: Mapping[Memory, int]) -> Iterator[str]:
    if len(offline) == 1:
        yield f"the claimed CPU {min(offline)} is offline"
    elif offline:
        yield f"the claimed CPUs {format_cpuset(offline)} are offline"
    for (numa, name), amount in sorted(shortfalls.items()):
        yield f"NUMA node {numa} has {quantity(amount)} less {name} than was given out"
