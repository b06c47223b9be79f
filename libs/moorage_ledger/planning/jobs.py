"""Pods that are to be placed together: ones that wait, or running ones as they would restart."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage_ledger.lifecycle import claims, groups
from moorage_ledger.scheduling import placing
from moorage_ledger.scheduling.gang_terms import GangSpec, GangTerms
from moorage_ledger.scheduling.placing import PendingPod
from moorage_ledger.scheduling.pod_claims import resolve_claims
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod, PodStatus
from moorage_schemas.events import ClaimReleased, Deleted, Updated
from moorage_schemas.meta import Key
from moorage_schemas.resource import ResourceClaim, ResourceClaimStatus
from moorage_schemas.scheduling import PodGroup
from moorage_solver.fleet.overlay import Overlay
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import GangConstraints, Member, Placements, Scope
from moorage_solver.pods.placement import Placement
from moorage_solver.pods.standing import claim_keys, gang_of, pod_group_of


class Job(NamedTuple):
    """Pods that are all needed, with the domains that they and their roles keep to."""

    members: list[Member]
    constraints: GangConstraints

    def place(self, state: State, within: Scope = None) -> Placements | None:
        """Return where they would go, under whatever overlay is open."""
        if len(self.members) == 1 and self.constraints == GangConstraints():
            [(key, pod, own, *_)] = self.members
            found = state.placer.place(pod, list(own.values()), within=within, explains=False)
            return {key: found} if isinstance(found, Placement) else None
        with state.effort.of_a_decision():
            placed = Gang(state.placer, self.members, self.constraints).place(within)
        return placed.placements if placed else None

    def arrive(self, what_if: Overlay, placements: Placements) -> None:
        """Suppose that the members are where `place` has put them."""
        members = {each.key: each for each in self.members}
        for key, placement in placements.items():
            what_if.arrive(key, members[key].pod, members[key].claims, placement)


def together(jobs: Sequence[Job]) -> Job:
    """Return one job in which each of these is a role."""
    if len(jobs) == 1:
        return jobs[0]
    roles = tuple(
        job.constraints._replace(
            members=frozenset(each.key for each in job.members), is_optional=False
        )
        for job in jobs
        if job.constraints != GangConstraints()
    )
    members = [each for job in jobs for each in job.members]
    return Job(members, GangConstraints(len(members), roles=roles, roles_needed=len(roles)))


def waiting(draft: Draft, nominee: Key) -> Job | None:
    """Return a waiting pod or gang, unless no node could help it. Missing claims are made."""
    state, constraints, keys = draft.state, GangConstraints(), [nominee]
    if nominee.kind == "Gang":
        if not isinstance(gang_spec := GangTerms(state, nominee).spec(), GangSpec):
            return None
        keys = sorted(gang_spec.constraints.members, key=lambda key: state.objects[key].created)
        constraints = gang_spec.constraints._replace(needed=len(keys))
    members = []
    for pending_pod in pending(draft, keys):
        if pending_pod.claims.note_in(draft, pending_pod.document):
            draft.put(Updated, pending_pod.key, pending_pod.document)
        if pending_pod.claims.managed or pending_pod.claims.blocked(pending_pod.pod):
            return None
        members.append(Member(pending_pod.key, pending_pod.pod, pending_pod.claims.found))
    return Job(members, constraints)


def pending(draft: Draft, keys: Iterable[Key]) -> list[PendingPod]:
    """Return waiting pods with their claims, also those that they share with their PodGroups."""
    shared, found = {}, []
    for key in keys:
        pod = draft.view(key, Pod)
        assert pod
        if (group := pod_group_of(pod)) not in shared:
            shared[group] = groups.claims_of(draft, draft.view(group, PodGroup) if group else None)
        found.append(
            PendingPod(key, pod, draft.document(key), resolve_claims(draft, pod, shared[group]))
        )
    return found


def restarted(state: State, pods: Mapping[Key, Pod], what_if: Overlay | None = None) -> Job:
    """Return one running pod, or some of one gang, as they would be made anew."""
    members = restarted_members(state, pods, what_if)
    if (
        (gang := gang_of(members[0].pod))
        and gang in state.gangs
        and pods.keys() <= state.gangs[gang].running.keys()
    ):
        return Job(members, GangTerms(state, gang).on_restart(pods))
    return Job(members, GangConstraints(len(members)))


def restarted_members(
    state: State, pods: Mapping[Key, Pod], what_if: Overlay | None = None
) -> list[Member]:
    """Return running pods without their nodes, and with their claims cleared.

    A claim is left as it is if the overlay, from which the pods have gone, still holds it.
    """
    members = []
    for key, pod in pods.items():
        status = PodStatus(resource_claim_statuses=pod.status.resource_claim_statuses)
        anew = replace(pod, spec=replace(pod.spec, node_name=""), status=status)
        own = {}
        for claim_key in claim_keys(anew):
            if (entry := state.objects.get(claim_key)) and isinstance(entry.view, ResourceClaim):
                is_held = what_if and state.fleet.is_allocated(claim_key)
                own[claim_key] = (
                    entry.view if is_held else replace(entry.view, status=ResourceClaimStatus())
                )
        if what_if:
            own = dict(zip(own, what_if.laid_over(own), strict=True))
        members.append(Member(key, anew, own))
    return members


def can_restart(state: State, pod: Pod) -> bool:
    """Tell whether all that a running pod would ask for again is known, and Moorage's to choose."""
    entries = (state.objects.get(key) for key in claim_keys(pod))
    views = [each.view if each else None for each in entries]
    is_known = all(isinstance(each, ResourceClaim) and not each.spec.managed for each in views)
    is_made = len(views) >= len(
        {each.resource_claim_name or each for each in pod.spec.resource_claims}
    )
    return is_known and is_made and not (pod.metadata.deletion_timestamp or is_tied_to_node(pod))


def is_tied_to_node(pod: Pod) -> bool:
    """Tell whether a pod is a DaemonSet's or a kubelet's own, and so ends with its node."""
    owners = (each.kind for each in pod.metadata.owner_references)
    is_static = "kubernetes.io/config.mirror" in pod.metadata.annotations
    return is_static or not {"DaemonSet", "Node"}.isdisjoint(owners)


def unplace(draft: Draft, keys: Collection[Key]) -> None:
    """Make running pods wait again, and clear the claims that no other pod uses."""
    state, users = draft.state, dict[Key, set[str]]()
    for key in keys:
        pod, document = state.fleet.placed_pods.pods[key], draft.document(key)
        extended = pod.status.extended_resource_claim_status
        for claim_key in filter(state.objects.__contains__, claim_keys(pod)):
            if extended and claim_key.name == extended.resource_claim_name:
                draft.put(Deleted, claim_key, draft.document(claim_key))
            else:
                users.setdefault(claim_key, set()).add(pod.metadata.uid)
        document["spec"].pop("nodeName", None)
        placing.unassign(document)
        names = document["status"].get("resourceClaimStatuses")
        document["status"] = {"phase": "Pending"} | (
            {"resourceClaimStatuses": names} if names else {}
        )
        draft.put(Updated, key, document)
    for key, uids in users.items():
        if (claim := state.fleet.claims.get(key)) is None:
            continue
        if all(user in keys for user in claims.users_of(state, claim)):
            draft.put(ClaimReleased, key, draft.document(key) | {"status": {}})
        else:
            claims.release(draft, key, uids)
