"""Says why a pod went where it did."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from moorage_schemas.causes import Cause, cause, counted
from moorage_schemas.core import QosChoice
from moorage_schemas.resource import Allocation
from moorage_solver.inventory.locality import Locality, Place
from moorage_solver.levels import Level
from moorage_solver.pods.qos import Assigned
from moorage_solver.ranking.node_choice import UNCOUNTED, Choice
from moorage_solver.search.alignment import Alignment
from moorage_topology.account import NumaUsage
from moorage_topology.compute import cpuset_of
from moorage_topology.cpuset import format_cpuset
from moorage_topology.kubelet.state import Admitted
from moorage_topology.nrt import TopologyPolicy
from moorage_topology.zones import numa_name


def headline(choice: Choice, policy: str, details: tuple[Cause, ...]) -> Cause:
    """Say how the node was chosen. `policy` is what the policy likes in a node."""
    node, fit, rivals = choice
    if rivals > 1:
        code = "placed-by-claims-and-policy" if fit.option.picks else "placed-by-policy"
        return cause(code, node=node, rivals=rivals, policy=policy, details=details)
    if rivals == UNCOUNTED:
        return cause("placed-as-admitted", node=node, policy=policy, details=details)
    if rivals == 1:
        return cause("placed-on-only-node", node=node, details=details)
    return cause("placed-as-chosen" if rivals else "placed-as-required", node=node, details=details)


def devices(choice: Choice, places: Sequence[Locality]) -> Iterator[Cause]:
    """Say how good the devices are. `places` are those of the ones that count for alignment."""
    found = choice.fit.found
    names = dict.fromkeys(pick.subrequest.name for pick in choice.fit.option.picks)
    if alternatives := tuple(name for name in names if "/" in name):
        yield cause("alternatives-met", requests=alternatives)
    if found.alignment.level is not Level.SINGLE_DEVICE:
        yield _how_aligned(places, found.alignment)
        yield from _how_connected(places, found.alignment)
    if found.fills_partitions is not None:
        yield cause("partitions-filled" if found.fills_partitions else "partitions-not-filled")
    if not found.settled:
        yield cause("not-settled")


def zones(allocations: Sequence[Allocation], pinned: Admitted, usage: NumaUsage) -> Iterator[Cause]:
    """Say what the pod gets of the node's NUMA zones."""
    if cpus := frozenset().union(*(cpuset_of(allocation).cpus for allocation in allocations)):
        yield cause("claimed-cpus" if len(cpus) > 1 else "claimed-cpu", cpus=format_cpuset(cpus))
    if pinned.taken and usage.kubelet.policy != TopologyPolicy.NONE:
        names = map(numa_name, sorted({share.numa for share in pinned.taken}))
        yield cause("will-be-pinned", zones=tuple(names))
    if pinned.taken and (caveat := usage.kubelet.options.caveat):
        yield cause("zones-may-differ", caveat=caveat)


def classes(assigned: Assigned) -> Iterator[Cause]:
    """Say which QoS classes the pod and its containers get."""
    if assigned.pod:
        yield cause("pod-has-classes", classes=_named(assigned.pod))
    for container, choices in assigned.containers:
        yield cause("container-has-classes", container=container, classes=_named(choices))


def _named(choices: Sequence[QosChoice]) -> tuple[Cause, ...]:
    return tuple(cause("class-of", name=c.class_name, resource=c.name) for c in choices)


def _how_aligned(places: Sequence[Locality], alignment: Alignment) -> Cause:
    level = alignment.level
    if level is Level.UNKNOWN:
        return cause("alignment-unknown")
    if level is Level.NODE:
        noun = "NUMA node" if all(place.at(Level.NUMA) for place in places) else "zone"
        return cause("devices-span", places=counted(alignment.zones, noun))
    for name in places[0].at(level):
        if all(name in place.at(level) for place in places):
            return cause("devices-aligned-on", place=level.words, name=name)
    return cause("devices-aligned", place=level.words)


def _how_connected(places: Sequence[Locality], alignment: Alignment) -> Iterator[Cause]:
    gpus = [place for place in places if place.links is not None]
    cards = {gpu.address: dict(gpu.links or ()) for gpu in gpus}
    if len(cards) > 1 and any(cards.values()):
        pairs = [other in cards[one] for one, other in combinations(cards, 2)]
        if all(pairs):
            yield cause("gpus-linked")
        elif any(pairs):
            yield cause("gpus-partly-linked", linked=sum(pairs), pairs=len(pairs))
        else:
            yield cause("gpus-not-linked")
    if alignment.connection.paired and alignment.level > Level.PCIE_SWITCH:
        others = (place.at(Level.PCIE_SWITCH) for place in places if place.links is None)
        switches = set[Place]().union(*others)
        paired = sum(not switches.isdisjoint(gpu.at(Level.PCIE_SWITCH)) for gpu in gpus)
        yield cause("gpus-paired", paired=paired, gpus=counted(len(gpus), "GPU"))
