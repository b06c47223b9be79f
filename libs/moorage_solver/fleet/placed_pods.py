"""The pods that take room on each node, and the sets in which they can be evicted."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from moorage_schemas.core import Pod
from moorage_schemas.gangs import Declaration, membership_of
from moorage_schemas.meta import Key
from moorage_schemas.resource import ResourceClaim
from moorage_schemas.scheduling import PodGroup
from moorage_solver.journal import Journal
from moorage_solver.pods.deadlines import deadline_of
from moorage_solver.pods.node_rules import named_node
from moorage_solver.pods.requests import plugin_devices
from moorage_solver.pods.standing import (
    claim_keys,
    gang_of,
    gang_of_group,
    node_of,
    pod_group_of,
    priority_of,
)
from moorage_topology.compute import DRIVER

LEAVING = -(2**63)  # ranks below every priority


class EvictionUnit(NamedTuple):
    """Pods that are evicted together or not at all."""

    key: Key  # a pod's or a gang's
    pods: dict[Key, Pod]
    priority: int  # the highest
    born: str  # the earliest creationTimestamp
    devices: int  # in its claims, or from device plugins
    is_leaving: bool
    is_daemon: bool  # a DaemonSet's pod, which could run on no other node
    gang: Key | None  # of which it is all, or a spare member
    price: int = 0  # that counts before its priority, in a search that is not about urgency


class PlacedPods:
    """The pods that have a node, by node, by gang and by priority. No overlay shows here."""

    def __init__(self, claims: Mapping[Key, ResourceClaim]) -> None:
        """`claims` are the allocated ones, as they stand."""
        self._claims = claims
        self.pods: dict[Key, Pod] = {}
        self.on: dict[str, dict[Key, Pod]] = {}
        self.gangs: dict[Key, dict[Key, Pod]] = {}  # and PodGroups that are roles of a gang
        self.priorities: dict[int, int] = {}  # with the number of pods
        self.changed: Journal[str | Key] = Journal()  # nodes and gangs
        self.leaving: dict[Key, Pod] = {}  # those that are being deleted
        self.with_deadlines: dict[Key, Pod] = {}
        self._loose: set[Key] = set()  # groups whose pods are evicted one by one
        self._minimums: dict[Key, int] = {}  # of gangs whose members above that may go singly
        self._daemons = 0
        self._units: dict[Key, EvictionUnit] = {}  # of whole gangs, and of pods in none

    def enter(self, key: Key, pod: Pod, node: str) -> None:
        """Take in a pod that has come onto a node."""
        self.pods[key] = self.on.setdefault(node, {})[key] = pod
        if pod.metadata.deletion_timestamp:
            self.leaving[key] = pod
        if deadline_of(pod):
            self.with_deadlines[key] = pod
        priority = priority_of(pod)
        self.priorities[priority] = self.priorities.get(priority, 0) + 1
        self._daemons += _is_daemon(pod)
        self.changed.touch(node)
        for gang in _gangs_of(pod):
            self.gangs.setdefault(gang, {})[key] = pod
            self._regrouped(gang)

    def drop(self, key: Key, node: str) -> None:
        """Forget a pod that has left its node."""
        pod = self.pods.pop(key)
        self.leaving.pop(key, None)
        self._units.pop(key, None)
        self.with_deadlines.pop(key, None)
        self._daemons -= _is_daemon(pod)
        del self.on[node][key]
        if not self.on[node]:
            del self.on[node]
        self.priorities[priority := priority_of(pod)] -= 1
        if not self.priorities[priority]:
            del self.priorities[priority]
        self.changed.touch(node)
        for gang in _gangs_of(pod):
            del self.gangs[gang][key]
            if not self.gangs[gang]:
                del self.gangs[gang]
            self._regrouped(gang)

    def reconsider(self, key: Key) -> None:
        """Note that a claim of this pod has changed, and so what its eviction would free."""
        if pod := self.pods.get(key):
            self.changed.touch(node_of(pod))
            self._units.pop(key, None)
            for gang in _gangs_of(pod):
                self._regrouped(gang)

    def describe(self, key: Key, group: PodGroup | None) -> None:
        """Take in a PodGroup, which says whether its pods are evicted together."""
        self._loose.discard(gang := gang_of_group(key))
        self._minimums.pop(gang, None)
        policy = group.spec.scheduling_policy.gang if group else None
        if group and not policy and group.spec.disruption_mode != "PodGroup":
            self._loose.add(gang)
        elif group and policy and group.spec.disruption_mode == "Pod":
            self._minimums[gang] = policy.min_count
        self._regrouped(gang)

    def declare(self, namespace: str, old: Declaration | None, new: Declaration | None) -> None:
        """Take in another project's object, which may say that a gang can spare members."""
        for declaration in (each for each in (old, new) if each and each.gang):
            self._minimums.pop(gang := Key("Gang", namespace, declaration.gang), None)
            if declaration is new and declaration.is_elastic:
                self._minimums[gang] = declaration.terms.role.pods
            self._regrouped(gang)

    @property
    def has_daemons(self) -> bool:
        """Whether any of the pods is a DaemonSet's."""
        return self._daemons > 0

    def units(
        self, pods: Iterable[tuple[Key, Pod]], whole: Container[Key] = ()
    ) -> list[EvictionUnit]:
        """Return the units that these pods belong to, in the order of their keys.

        A gang that can spare members gives a unit for each, unless it is among the `whole`.
        """
        found = {unit.key: unit for unit in (self._unit(key, pod, whole) for key, pod in pods)}
        return [found[key] for key in sorted(found)]

    def devices_of(self, pods: Collection[Pod]) -> int:
        """Return how many devices some placed pods hold, by claims or from device plugins."""
        claims = {each for pod in pods for each in claim_keys(pod) if each in self._claims}
        allocations = (self._claims[each].status.allocation for each in claims)
        results = (
            r for each in allocations if each for r in each.devices.results if r.driver != DRIVER
        )
        return sum(1 for _ in results) + sum(sum(plugin_devices(pod).values()) for pod in pods)

    def broken_by(self, victims: Iterable[EvictionUnit]) -> set[Key]:
        """Return the gangs of which these victims take more single members than they can spare."""
        singles = (each for each in victims if each.key != each.gang and not each.is_leaving)
        taken = Counter(each.gang for each in singles if each.gang and each.gang in self._minimums)
        return {gang for gang, members in taken.items() if members > self.spare(gang)}

    def confines(self, claim: ResourceClaim, pod: Pod) -> bool:
        """Tell whether an allocated claim limits a waiting pod, though no other pod is using it."""
        allocation, meta = claim.status.allocation, claim.metadata
        others = (user for user in claim.status.reserved_for if user.uid != pod.metadata.uid)
        if allocation is None or claim.unknown_fields or any(others):
            return False
        skips = any(result.skip_node_operations for result in allocation.devices.results)
        if not (allocation.node_selector or skips):
            return False
        # A hand-written or partial dump may leave a running pod out of `reservedFor`.
        node = named_node(allocation.node_selector)
        placed = self.on.get(node, {}) if node else self.pods
        return not any(
            key.namespace == meta.namespace and meta.name in other.claim_names
            for key, other in placed.items()
        )

    def nodes_since(self, tick: int) -> Iterator[str] | None:
        """Return the nodes where something may have changed, or None for all of them."""
        changed = self.changed.since(tick)
        return None if changed is None else self._nodes(changed)

    def _nodes(self, changed: list[str | Key]) -> Iterator[str]:
        for node_or_gang in changed:
            if isinstance(node_or_gang, str):
                yield node_or_gang
            else:
                yield from map(node_of, self.gangs.get(node_or_gang, {}).values())

    def _unit(self, key: Key, pod: Pod, whole: Container[Key]) -> EvictionUnit:
        if known := self._units.get(key):
            return known
        if not (gangs := _gangs_of(pod)):
            self._units[key] = self._new_unit(key, {key: pod})
            return self._units[key]
        if pod.metadata.deletion_timestamp:
            return self._new_unit(key, {key: pod})
        own, membership = gangs[-1], membership_of(pod)
        can_spare = own in self._minimums and own not in whole and self.spare(own) > 0
        if (own in self._loose or can_spare) and not (membership and membership.is_whole):
            return self._new_unit(key, {key: pod})
        return self._whole(gangs[0])

    def spare(self, gang: Key) -> int:
        """Return how many members a gang that says `single` has above its minimum."""
        return len(self._whole(gang).pods) - self._minimums[gang]

    def _whole(self, gang: Key) -> EvictionUnit:
        if gang not in self._units:
            members = sorted(self.gangs[gang].items(), key=lambda item: item[0])
            pods = {each: p for each, p in members if not p.metadata.deletion_timestamp}
            self._units[gang] = self._new_unit(gang, pods)
        return self._units[gang]

    def _new_unit(self, key: Key, pods: dict[Key, Pod]) -> EvictionUnit:
        views = list(pods.values())
        gang = key if key.kind == "Gang" else next(reversed(_gangs_of(views[0])), None)
        return EvictionUnit(
            key,
            pods,
            max(map(priority_of, views)),
            min(each.metadata.creation_timestamp for each in views),
            self.devices_of(views),
            bool(views[0].metadata.deletion_timestamp),
            any(map(_is_daemon, views)),
            None if gang in self._loose else gang,
        )

    def _regrouped(self, gang: Key) -> None:
        self._units.pop(gang, None)
        if gang in self.gangs:
            self.changed.touch(gang)
        else:
            self.changed.retire(gang)


def _gangs_of(pod: Pod) -> list[Key]:
    """Return a pod's gang, and then its PodGroup's if that is only a role of the first."""
    if (gang := gang_of(pod)) is None:
        return []
    own = gang_of_group(group) if (group := pod_group_of(pod)) else gang
    return [gang] if own == gang else [gang, own]


def _is_daemon(pod: Pod) -> bool:
    owners = pod.metadata.owner_references
    return bool(owners) and any(owner.kind == "DaemonSet" for owner in owners)
