"""What a machine offers to workloads: its capacity, less what the operator keeps back."""

from collections.abc import Iterator

from msgspec import Struct, structs

from moorage_schemas.quantity import UNIT, nanos, quantity
from moorage_topology.cpuset import format_cpuset
from moorage_topology.machine import Machine, Supply, number_in
from moorage_topology.zones import MEMORY, OFFERED_CPU_IDS, OFFERED_MEMORY, Tree, Zone, ZoneType


class Reservation(Struct, frozen=True):
    """The CPUs and memory that the operator keeps back from workloads."""

    cpus: frozenset[int] = frozenset()
    memory: int | dict[int, int] = 0  # bytes of the machine, or of each NUMA node
    cpuset: frozenset[int] | None = None  # if given, no other CPU is offered


def parse_reserved_memory(text: str) -> int | dict[int, int]:
    """Return the bytes in `2Gi`, or each NUMA node's bytes in `0=1Gi,1=512Mi`.

    Raises `ValueError`.
    """
    if "=" not in text:
        return _size(text)
    sizes = {}
    for part in text.split(","):
        node, equals, size = (word.strip() for word in part.partition("="))
        if not (equals and node.isdecimal()) or int(node) in sizes:
            raise ValueError(f"{text!r} does not give each NUMA node once, as in 0=1Gi,1=512Mi")
        sizes[int(node)] = _size(size)
    return sizes


def _size(text: str) -> int:
    size, fraction = divmod(nanos(text.strip()), UNIT)
    if size < 0 or (fraction and text.strip().endswith("m")):
        raise ValueError(f"{text!r} is not a size such as 512Mi")
    return size + 1 if fraction else size


def reserve(machine: Machine, reservation: Reservation) -> Machine:
    """Return the machine with a smaller offer. Its capacity stays as it is."""
    allowed = machine.supply.offered_cpus - reservation.cpus
    if reservation.cpuset is not None:
        allowed &= reservation.cpuset

    def cut(supply: Supply, memory: int) -> Supply:
        left = max(0, supply.offered_memory - memory)
        return Supply(supply.cpus, supply.capacity, supply.offered_cpus & allowed, left)

    shares = _shares(machine, reservation.memory)
    total = reservation.memory if isinstance(reservation.memory, int) else sum(shares.values())
    numa = (structs.replace(n, supply=cut(n.supply, shares.get(n.id, 0))) for n in machine.numa)
    return structs.replace(machine, supply=cut(machine.supply, total), numa=tuple(numa))


def _shares(machine: Machine, memory: int | dict[int, int]) -> dict[int, int]:
    if isinstance(memory, dict):
        return {n.id: min(memory.get(n.id, 0), n.supply.offered_memory) for n in machine.numa}
    # The system runs where the CPUs are, so nodes of memory alone give last.
    shares = {}
    for node in sorted(machine.numa, key=lambda n: (not n.supply.cpus, n.supply.offered_memory)):
        peers = sum(
            other.id not in shares and bool(other.supply.cpus) == bool(node.supply.cpus)
            for other in machine.numa
        )
        shares[node.id] = min(node.supply.offered_memory, -(-memory // peers))
        memory -= shares[node.id]
    return shares


def misfits(machine: Machine, reservation: Reservation) -> Iterator[str]:
    """Yield warnings about a reservation that does not suit the machine, as after an unplug."""
    for what, cpus in ("reserved", reservation.cpus), ("in the cpuset", reservation.cpuset):
        if absent := (cpus or frozenset()) - machine.supply.cpus:
            yield f"CPUs {format_cpuset(absent)} are {what} but not online"
    if not reserve(machine, reservation).supply.offered_cpus:
        yield "no CPU is left to offer"
    nodes = {node.id: node.supply.offered_memory for node in machine.numa}
    if isinstance(reservation.memory, int):
        checks = [("the machine", reservation.memory, machine.supply.offered_memory)]
    else:
        checks = [(f"NUMA node {n}", v, nodes.get(n, 0)) for n, v in reservation.memory.items()]
    for where, size, there in checks:
        if size > there:
            sizes = quantity(size * UNIT), quantity(there * UNIT)
            yield f"{sizes[0]} of memory is reserved on {where}, which has {sizes[1]}"


def with_offer(tree: Tree, machine: Machine) -> Tree:
    """Return the tree with the offer as attributes of the machine and its NUMA nodes."""
    nodes: dict[int | None, Supply] = {node.id: node.supply for node in machine.numa}

    def annotate(zone: Zone) -> Zone:
        if zone.type not in (ZoneType.MACHINE, ZoneType.NUMA_NODE):
            return zone
        supply = machine.supply if zone.type == ZoneType.MACHINE else nodes[number_in(zone.name)]
        offer = {OFFERED_CPU_IDS: format_cpuset(supply.offered_cpus)}
        if MEMORY in supply.capacity:
            offer[OFFERED_MEMORY] = str(supply.offered_memory)
        return structs.replace(zone, attributes=zone.attributes | offer)

    return Tree(tuple(map(annotate, tree.zones)))
