"""A node's NUMA zones as the kubelet's resource managers see them. Amounts are in nano-units."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, structs

from moorage_schemas.core import ZoneShare
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.quantity import nanos, quantity
from moorage_topology.cpuset import parse_cpuset
from moorage_topology.kubelet.policy_options import PolicyOptions, options_of
from moorage_topology.nrt import (
    CPU_MANAGER,
    MEMORY_GROUP,
    MEMORY_MANAGER,
    Scope,
    TopologyPolicy,
    attributes_of,
    numa_zones,
    policy_of,
)
from moorage_topology.zones import CPU, is_memory


class ZoneAmounts(NamedTuple):
    """How much one NUMA zone has of one resource."""

    resource: str
    capacity: int
    allocatable: int
    available: int


class Taken(NamedTuple):
    """An amount of one resource that a pod holds in one NUMA zone."""

    numa: int
    resource: str
    amount: int


class Admitted(Struct, frozen=True):
    """What the pod holds for as long as it lives, and the sets of nodes that its memory is on."""

    taken: tuple[Taken, ...] = ()
    memory_groups: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(cls, shares: Sequence[ZoneShare]) -> "Admitted":
        """Return what a pod holds, from the form in which its status stores that."""
        taken = (
            Taken(share.numa_node, name, nanos(amount))
            for share in shares
            for name, amount in share.resources.items()
        )
        groups = {share.memory_group for share in shares if share.memory_group}
        return cls(tuple(sorted(taken)), tuple(sorted(groups)))

    def shares(self) -> tuple[ZoneShare, ...]:
        """Return what the pod holds, in the form in which its status stores that."""
        groups = {numa: group for group in self.memory_groups for numa in group}
        return tuple(
            ZoneShare(
                numa,
                {
                    taken.resource: quantity(taken.amount)
                    for taken in self.taken
                    if taken.numa == numa
                },
                groups.get(numa, ()),
            )
            for numa in sorted({taken.numa for taken in self.taken}.union(groups))
        )


class ZoneState(Struct, frozen=True):
    """The resources that the kubelet pins in one NUMA zone."""

    id: int
    stock: tuple[ZoneAmounts, ...]
    # The nodes, this one among them, over which pinned memory here is spread. Empty if none is.
    memory_group: tuple[int, ...] = ()


class KubeletState(Struct, frozen=True, cache_hash=True):
    """All that the kubelet's admission of a pod depends on."""

    policy: TopologyPolicy = TopologyPolicy.NONE
    scope: Scope = Scope.CONTAINER
    zones: tuple[ZoneState, ...] = ()  # in the order of their ids
    options: PolicyOptions = PolicyOptions()

    def after(self, *pods: Admitted) -> "KubeletState":
        """Return the state with these pods on the node too."""
        taken: Counter[tuple[int, str]] = Counter()
        for pod in pods:
            for numa, resource, amount in pod.taken:
                taken[numa, resource] += amount
        groups = {numa: group for pod in pods for group in pod.memory_groups for numa in group}
        zones = (
            ZoneState(
                zone.id,
                tuple(
                    s._replace(available=max(0, s.available - taken[zone.id, s.resource]))
                    for s in zone.stock
                ),
                groups.get(zone.id, zone.memory_group),
            )
            for zone in self.zones
        )
        return structs.replace(self, zones=tuple(zones))


def kubelet_state(nrt: NodeResourceTopology) -> KubeletState:
    """Return the state that a valid NodeResourceTopology describes.

    What its zones list counts as pinned, unless it says that the resource's manager is off.
    """
    settings = {name: value.lower() for name, value in attributes_of(nrt).items()}

    def is_pinned(resource: str) -> bool:
        if resource == CPU:
            return settings.get(CPU_MANAGER) != "none"
        if is_memory(resource):
            return settings.get(MEMORY_MANAGER) != "none"
        return True

    zones = []
    for numa, zone in numa_zones(nrt).items():
        stock = sorted(
            ZoneAmounts(r.name, nanos(r.capacity), nanos(r.allocatable), nanos(r.available))
            for r in zone.resources
            if is_pinned(r.name)
        )
        group = parse_cpuset(attributes_of(zone).get(MEMORY_GROUP, ""))
        # Other exporters do not give groups. Memory in use is then taken to be on one node.
        if group or any(is_memory(s.resource) and s.available < s.allocatable for s in stock):
            group |= {numa}
        zones.append(ZoneState(numa, tuple(stock), tuple(sorted(group))))
    return KubeletState(*policy_of(nrt), tuple(zones), options_of(nrt))
