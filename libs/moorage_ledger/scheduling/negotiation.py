"""Agreeing on a node with the drivers of a pod's driver-managed claims.

The allocator offers nodes in the pod's PodScheduling, drivers strike some out, the allocator
selects one, and the drivers allocate. Each answer is a write like any other, so it is in the
ledger and a replay needs no driver. Meanwhile the pod holds no devices and no room, so a slow
driver delays nobody else. If the node then no longer fits, what was allocated is handed back.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from moorage_ledger.lifecycle import claims, deletion
from moorage_ledger.state.draft import Draft
from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.events import ClaimReleased, Updated
from moorage_schemas.managed import DELAYED, MAX_NODES, PodScheduling, ResourceClass
from moorage_schemas.meta import Json, Key, Object, milliseconds, timestamp
from moorage_schemas.resource import ResourceClaim
from moorage_solver.categories import Category
from moorage_solver.pods.node_rules import selects
from moorage_solver.pods.placement import Placement, Unplaced

# With more nodes than one offer holds, they are offered in turn, with a rest after each round.
_OFFERED_THROUGH = "moorage.dev/offered-through"
_NEXT_ROUND = "moorage.dev/next-round"
_REST = 5 * 60 * 1000
_CATEGORY = Category.DRIVER.value


class Managed(NamedTuple):
    """One of a pod's claims that its driver allocates."""

    key: Key
    entry: str  # the pod's name for it
    claim: ResourceClaim
    resource_class: ResourceClass | None  # there whenever the claim is not allocated

    @property
    def driver(self) -> str:
        """The name of the driver that has allocated it, or will."""
        return (
            self.resource_class.driver_name
            if self.resource_class
            else self.claim.status.driver_name
        )


def class_key(claim: ResourceClaim) -> Key:
    """Return the ResourceClass of a driver-managed claim."""
    return Key("ResourceClass", "", claim.spec.resource_class_name)


def scheduling_key(pod: Pod) -> Key:
    """Return the PodScheduling through which a pod's drivers are asked."""
    return Key("PodScheduling", pod.metadata.namespace, pod.metadata.name)


def obstacle(draft: Draft, key: Key, claim: ResourceClaim, pod: Pod) -> Cause | None:
    """Return why no node can help a pod with this driver-managed claim yet, if none can."""
    status, name = claim.status, str(key)
    if status.allocation is None:
        resource_class = draft.view(class_key(claim), ResourceClass)
        if resource_class is None:
            return cause("no-resource-class", claim=name, resource_class=str(class_key(claim)))
        if claim.spec.allocation_mode != DELAYED:
            return cause("immediate-unallocated", claim=name, driver=resource_class.driver_name)
    elif status.deallocation_requested:
        return cause("must-be-reallocated", claim=name, driver=status.driver_name)
    elif not status.allocation.shareable:
        for other in status.reserved_for:
            if other.uid != pod.metadata.uid:
                return cause("claim-in-use", claim=name, user=other.name)
    return None


def conclude(draft: Draft, pod: Pod) -> None:
    """Stop the drivers from allocating for a pod that waits no more."""
    entry = draft.get(scheduling_key(pod))
    if entry and _is_controlled_by(entry.view, pod):
        deletion.delete(draft, entry)


def step_back(draft: Draft, pod: Pod, managed: list[Managed]) -> None:
    """Give up all that a pod holds, and stop its drivers, since it cannot be placed for now."""
    for managed_claim in managed:
        consumers = [consumer.uid for consumer in managed_claim.claim.status.reserved_for]
        if consumers == [pod.metadata.uid] and managed_claim.claim.spec.allocation_mode == DELAYED:
            _hand_back(draft, managed_claim)
        elif pod.metadata.uid in consumers:
            claims.release(draft, managed_claim.key, {pod.metadata.uid})
    unselect(draft, pod)


def unselect(draft: Draft, pod: Pod) -> None:
    """Withdraw the node for which the pod's drivers were to allocate."""
    scheduling = draft.view(key := scheduling_key(pod), PodScheduling)
    if scheduling and scheduling.spec.selected_node:
        document = draft.document(key)
        del document["spec"]["selectedNode"]
        draft.put(Updated, key, document)


class Negotiation:
    """One look at where the talks about one pod stand."""

    def __init__(
        self, draft: Draft, pod: Pod, managed: list[Managed], others: list[ResourceClaim]
    ) -> None:
        self.until: int | None = None  # when it is worth another look, if nothing else happens
        self._draft = draft
        self._pod = pod
        self._managed = managed
        self._others = others
        self._pending = [each for each in managed if each.claim.status.allocation is None]
        self._key = scheduling_key(pod)
        self._scheduling = draft.view(self._key, PodScheduling) or PodScheduling()
        answers = self._scheduling.status.resource_claims if self._is_ours() else ()
        self._unsuitable = {answer.name: set(answer.unsuitable_nodes) for answer in answers}

    def judge(self) -> Placement | Unplaced:
        """Return a placement once all is allocated, or else whom the pod waits for."""
        if self._scheduling.metadata.name and not self._is_ours():
            return _waiting(cause("scheduling-taken", scheduling=str(self._key)))
        selected = self._scheduling.spec.selected_node
        node = selected if selected and self._suits(selected) else self._best_offered()
        if node and not self._pending:
            return self._place_on(node)
        if node:
            return self._awaiting(node)
        return self._awaiting(None) if next(self._open(), None) else self._no_node()

    def advance(self) -> None:
        """Take the next step for a pod that `judge` did not place."""
        if self._scheduling.metadata.name and not self._is_ours():
            return
        if next(self._open(), None) is None:
            self._give_up()
            return
        for managed in self._managed:
            if managed.claim.status.allocation:
                claims.reserve(self._draft, managed.key, [self._pod], "", None)
        spec, notes = self._scheduling.spec, self._scheduling.metadata.annotations
        offered, selected = list(spec.potential_nodes), spec.selected_node
        if not (selected and self._suits(selected)):
            selected = self._best_offered() or ""
            if not selected:
                offered, notes = self._next_offer()
                selected = next((node for node in self._open() if node in offered), "")
            if not self._is_informed():
                selected = ""
        self._write(
            {"potentialNodes": offered} | ({"selectedNode": selected} if selected else {}), notes
        )

    def _is_ours(self) -> bool:
        return _is_controlled_by(self._scheduling, self._pod)

    def _is_informed(self) -> bool:
        """With several claims, all must have been judged, or one would be allocated in vain."""
        return len(self._pending) == 1 or all(e.entry in self._unsuitable for e in self._pending)

    def _fitting(self) -> Iterator[str]:
        """Yield the nodes that suit all but the driver-managed claims, the best first."""
        return self._draft.state.placer.nodes_for(self._pod, self._others)

    def _open(self) -> Iterator[str]:
        return (node for node in self._fitting() if not self._objection(node))

    def _best_offered(self) -> str | None:
        offered = set(self._scheduling.spec.potential_nodes)
        return next((node for node in self._open() if node in offered or not self._pending), None)

    def _suits(self, node: str) -> bool:
        is_known = node in self._draft.state.fleet.nodes
        return (
            is_known and not self._objection(node) and isinstance(self._place_on(node), Placement)
        )

    def _objection(self, node: str) -> tuple[Managed, Cause] | None:
        labels = self._draft.state.fleet.nodes[node].labels
        for managed in self._managed:
            name, resource_class = managed.key.name, managed.resource_class
            if allocation := managed.claim.status.allocation:
                if not selects(allocation.available_on_nodes, labels):
                    return managed, cause("claim-not-on-node", claim=name)
            elif resource_class and not selects(resource_class.suitable_nodes, labels):
                return managed, cause("class-excludes-node", claim=name)
            elif node in self._unsuitable.get(managed.entry, ()):
                return managed, cause("driver-finds-unsuitable", claim=name, driver=managed.driver)
        return None

    def _place_on(self, node: str) -> Placement | Unplaced:
        if self._pod.spec.node_name not in ("", node):
            return _waiting(cause("names-another-node", node=node))
        outcome = self._draft.state.placer.place(self._pod, self._others, within=(node,))
        if isinstance(outcome, Unplaced):
            return outcome
        drivers = tuple(sorted({each.driver for each in self._managed}))
        why = cause("placed-in-reach", node=node, drivers=drivers, details=outcome.cause.details)
        return replace(outcome, cause=why)

    def _awaiting(self, node: str | None) -> Unplaced:
        if node and self._is_informed():
            steps = tuple(
                cause("driver-to-allocate", driver=each.driver, claim=each.key.name, node=node)
                for each in self._pending
            )
            return _waiting(cause("awaits-allocation", steps=steps))
        unheard = [each for each in self._pending if each.entry not in self._unsuitable]
        steps = tuple(
            cause("driver-to-judge", driver=each.driver, claim=each.key.name)
            for each in unheard or self._pending
        )
        return _waiting(cause("awaits-information", steps=steps))

    def _no_node(self) -> Unplaced:
        nodes: dict[Cause, list[str]] = {}
        for node in self._fitting():
            if objection := self._objection(node):
                nodes.setdefault(objection[1], []).append(node)
        if not nodes:
            outcome = self._draft.state.placer.place(self._pod, self._others)
            return outcome if isinstance(outcome, Unplaced) else _waiting(cause("no-node-fits"))
        reasons = tuple(sorted(nodes, key=repr))
        lines = tuple(
            cause("nodes-such-as", nodes=len(nodes[why]), example=min(nodes[why]), reason=why)
            for why in reasons
        )
        return _waiting(cause("no-node-fits", reasons=reasons, details=lines))

    def _give_up(self) -> None:
        """Hand back what was allocated for this pod, or else an idle claim that strands it."""
        uid = self._pod.metadata.uid
        is_holding = any(
            c.uid == uid for each in self._managed for c in each.claim.status.reserved_for
        )
        step_back(self._draft, self._pod, self._managed)
        if is_holding:
            return
        for node in self._fitting():
            if (objection := self._objection(node)) is None:
                continue
            managed, _ = objection
            is_idle = managed.claim.status.allocation and not managed.claim.status.reserved_for
            if is_idle and managed.claim.spec.allocation_mode == DELAYED:
                _hand_back(self._draft, managed)
                return

    def _next_offer(self) -> tuple[list[str], dict[str, str]]:
        """Return the next nodes to offer, and the annotations: the best, and later all by name."""
        current = list(self._scheduling.spec.potential_nodes)
        notes = self._scheduling.metadata.annotations
        best = list(islice(self._open(), MAX_NODES + 1))
        if not current or len(best) + len(current) <= MAX_NODES:
            return sorted({*best[:MAX_NODES], *current}), {}  # a struck node may suit again later
        if _NEXT_ROUND in notes and (until := _time(notes[_NEXT_ROUND])) > self._draft.time:
            self.until = until
            return current, notes
        after = notes.get(_OFFERED_THROUGH, "")
        if following := sorted(node for node in self._open() if node > after)[:MAX_NODES]:
            return following, {_OFFERED_THROUGH: following[-1]}
        self.until = (self._draft.time + _REST) // 1000 * 1000
        return current, {_NEXT_ROUND: timestamp(self.until)}

    def _write(self, spec: Json, notes: dict[str, str]) -> None:
        draft, meta = self._draft, self._pod.metadata
        if not self._scheduling.metadata.name:
            metadata = {
                "name": meta.name,
                "namespace": meta.namespace,
                "ownerReferences": [claims.owned_by(self._pod)],
            }
            new = {"apiVersion": "resource.k8s.io/v1alpha1", "kind": "PodScheduling"}
            draft.create(self._key, new | {"metadata": metadata, "spec": spec, "status": {}})
            return
        document = draft.document(self._key)
        if (document["spec"], document["metadata"].pop("annotations", {})) != (spec, notes):
            if notes:
                document["metadata"]["annotations"] = notes
            draft.put(Updated, self._key, document | {"spec": spec})


def _is_controlled_by(scheduling: Object, pod: Pod) -> bool:
    owners = scheduling.metadata.owner_references
    return any(owner.controller and owner.uid == pod.metadata.uid for owner in owners)


def _hand_back(draft: Draft, managed: Managed) -> None:
    document = draft.document(managed.key)
    document["status"].pop("reservedFor", None)
    document["status"]["deallocationRequested"] = True
    draft.put(ClaimReleased, managed.key, document)


def _waiting(why: Cause) -> Unplaced:
    return Unplaced(why, None, _CATEGORY)


def _time(text: str) -> int:
    try:
        return milliseconds(text)
    except ValueError:  # anyone can edit an annotation
        return 0
