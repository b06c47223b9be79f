"""A PodGroup's own part: the claims that its pods share, and its status."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage_ledger.lifecycle import claims
from moorage_ledger.state.draft import Draft, set_condition
from moorage_schemas.causes import cause, conditions, render
from moorage_schemas.core import Pod, PodResourceClaim
from moorage_schemas.events import Updated
from moorage_schemas.meta import Key, condition
from moorage_schemas.scheduling import GROUP_CLAIM_NAME, PodGroup
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import gang_of_group, pod_group_of

SCHEDULED = "PodGroupScheduled"


def templates(group: PodGroup) -> list[Key]:
    """Return the templates from which a PodGroup's claims are made."""
    names = filter(None, (each.resource_claim_template_name for each in group.spec.resource_claims))
    return [Key("ResourceClaimTemplate", group.metadata.namespace, name) for name in names]


def claims_of(draft: Draft, group: PodGroup | None) -> dict[PodResourceClaim, Key]:
    """Return a PodGroup's claims by their entries, and make those that are lacking."""
    if group is None:
        return {}
    found, statuses = {}, []
    for entry in group.spec.resource_claims:
        if name := entry.resource_claim_name:
            found[replace(entry, source=None)] = Key(
                "ResourceClaim", group.metadata.namespace, name
            )
        elif key := _made(draft, group, entry):
            found[replace(entry, source=None)] = key
            statuses.append({"name": entry.name, "resourceClaimName": key.name})
    known = [each.resource_claim_name for each in group.status.resource_claim_statuses]
    if statuses and [each["resourceClaimName"] for each in statuses] != known:
        document = draft.document(_key(group))
        document["status"]["resourceClaimStatuses"] = statuses
        draft.put(Updated, _key(group), document)
    return found


def claims_named(group: PodGroup | None, pod: Pod) -> list[Key]:
    """Return those of a pod's claims that are its PodGroup's, as the cluster has named them."""
    shared = group.spec.resource_claims if group else ()
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    entries = (entry for entry in pod.spec.resource_claims if entry in shared)
    names = (entry.resource_claim_name or made.get(entry.name) for entry in entries)
    return [Key("ResourceClaim", pod.metadata.namespace, name) for name in names if name]


def report(draft: Draft, pods: Iterable[Pod], why: Unplaced | None) -> None:
    """Record whether the pods' PodGroups are placed. Spare members that wait do not undo that."""
    for key in sorted(set(filter(None, map(pod_group_of, pods)))):
        if group := draft.view(key, PodGroup):
            _report(draft, group, why)


def _report(draft: Draft, group: PodGroup, why: Unplaced | None) -> None:
    status, reason = ("False", "Unschedulable") if why else ("True", "Scheduled")
    fields = conditions.fields(why.cause) if why else {"message": render(cause("group-placed"))}
    told = condition(group.status.conditions, SCHEDULED)
    if told and (told.status, told.message) == (status, fields["message"]):
        return
    placed = draft.state.fleet.placed_pods.gangs.get(gang_of_group(_key(group)), {}).values()
    if why and any(pod.standing == "Placed" for pod in placed):
        return
    document = draft.document(_key(group))
    set_condition(document, draft.now, SCHEDULED, status, reason=reason, **fields)
    draft.put(Updated, _key(group), document)


def _made(draft: Draft, group: PodGroup, entry: PodResourceClaim) -> Key | None:
    state, meta = draft.state, group.metadata
    named = {each.name: each.resource_claim_name for each in group.status.resource_claim_statuses}
    key = Key("ResourceClaim", meta.namespace, named.get(entry.name) or "")
    if key in state.objects:
        return key
    # A dump may hold the claim and not the group's status.
    for key in sorted(state.dependants.get(meta.uid, ())):
        if state.objects[key].view.metadata.annotations.get(GROUP_CLAIM_NAME) == entry.name:
            return key
    source = Key("ResourceClaimTemplate", meta.namespace, entry.resource_claim_template_name or "")
    if source not in state.objects:
        return None
    template = claims.template_of(draft, source)
    if "resourceClassName" in template["spec"]:  # each pod is told that a gang cannot have such
        return None
    return claims.generate_for_group(draft, group, entry.name, template)


def _key(group: PodGroup) -> Key:
    return Key("PodGroup", group.metadata.namespace, group.metadata.name)
