"""A waiting pod's claims: found, or made from their templates, or what is in the way."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorage_ledger.lifecycle import claims, pending_writes
from moorage_ledger.nodes import lost_hardware
from moorage_ledger.scheduling import binding_conditions, feedback, negotiation
from moorage_ledger.scheduling.negotiation import Managed
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_objects.validation.names import is_subdomain
from moorage_schemas import managed
from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod, PodResourceClaim
from moorage_schemas.managed import ResourceClass
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import MAX_CONSUMERS, ResourceClaim
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import claim_keys, gates_of, pod_key


class PodClaims(NamedTuple):
    """What became of each claim that a waiting pod asks for."""

    found: dict[Key, ResourceClaim]  # in the pod's order
    generated: dict[str, str]  # claim names, by the pod's name for them; none in a cluster
    obstacles: dict[Key, Cause]
    managed: dict[Key, Managed]  # those that drivers allocate, which are not among `found`
    failures: list[Cause]  # to make a claim

    def blocked(self, pod: Pod) -> Unplaced | None:
        """Return why no node could help, if none could."""
        obstacles = list(self.obstacles.values())
        if pod.spec.scheduling_gates and (gates := gates_of(pod)):
            obstacles.append(cause("gated", gates=gates))
        return Unplaced(cause("several", reasons=tuple(obstacles))) if obstacles else None

    def note_in(self, draft: Draft, document: Json) -> bool:
        """Name the claims that were made in the pod's status. Tell whether that is news."""
        if draft.state.in_cluster:
            return False
        statuses = [{"name": n, "resourceClaimName": claim} for n, claim in self.generated.items()]
        is_news = statuses != document["status"].get("resourceClaimStatuses", [])
        if is_news:
            document["status"]["resourceClaimStatuses"] = statuses
        return bool(is_news)


def resolve_claims(
    draft: Draft, pod: Pod, shared: Mapping[PodResourceClaim, Key] | None = None
) -> PodClaims:
    """Find a pod's claims, and standalone make those that come from templates.

    `shared` are its PodGroup's claims, by the entry with which a pod asks for each.
    """
    if draft.state.in_cluster:
        return existing_claims(draft.state, pod)
    pod_claims = PodClaims({}, {}, {}, {}, [])
    for entry in pod.spec.resource_claims:
        groups = shared.get(replace(entry, source=None)) if shared else None
        key = groups or claims.claim_of(draft.state, pod, entry)
        if key is None:
            name = entry.resource_claim_template_name or ""
            source = Key("ResourceClaimTemplate", pod.metadata.namespace, name)
            if source not in draft.state.objects:
                pod_claims.obstacles[source] = cause("missing", what=str(source))
                continue
            template = claims.template_of(draft, source)
            if "resourceClassName" in template["spec"] and (
                failure := _name_fault(draft, pod, entry.name)
            ):
                pod_claims.obstacles[claims.managed_key(pod, entry.name)] = failure
                pod_claims.failures.append(failure)
                continue
            key = claims.generate(draft, pod, entry.name, template)
        if not entry.resource_claim_name:
            pod_claims.generated[entry.name] = key.name
        claim = draft.view(key, ResourceClaim)
        if claim is None:
            pod_claims.obstacles[key] = cause("missing", what=str(key))
            continue
        obstacle = _obstacle(key, claim, pod, is_groups=groups is not None) or _failed_binding(
            key, claim, pod, draft.time
        )
        if claim.spec.managed:
            resource_class = draft.view(negotiation.class_key(claim), ResourceClass)
            pod_claims.managed.setdefault(key, Managed(key, entry.name, claim, resource_class))
            obstacle = obstacle or negotiation.obstacle(draft, key, claim, pod)
        if obstacle:
            pod_claims.obstacles[key] = obstacle
        elif not claim.spec.managed:
            pod_claims.found[key] = claim
    if extended := pod.status.extended_resource_claim_status:
        key = Key("ResourceClaim", pod.metadata.namespace, extended.resource_claim_name)
        if (claim := draft.view(key, ResourceClaim)) and claim.status.allocation:
            pod_claims.found[key] = claim
    return pod_claims


def existing_claims(state: State, pod: Pod) -> PodClaims:
    """Find a pod's claims in a cluster, where kube-controller-manager makes them."""
    pod_claims, namespace = PodClaims({}, {}, {}, {}, []), pod.metadata.namespace
    known, obstacles = feedback.of(state, pod), pod_claims.obstacles
    for entry in unmade(pod):
        obstacles[Key("ResourceClaimTemplate", namespace, entry.name)] = (
            cause("claim-refused", entry=entry.name, error=known.claim_error)
            if known.claim_error
            else cause("claim-not-made", entry=entry.name)
        )
    extended = pod.status.extended_resource_claim_status
    for key in claim_keys(pod):
        is_extended = extended and key.name == extended.resource_claim_name
        if is_extended and key not in state.fleet.claims:
            continue  # of an attempt that came to nothing
        stored = state.objects.get(key)
        if not (stored and isinstance(stored.view, ResourceClaim)):
            obstacles[key] = cause("missing", what=str(key))
        elif pending_writes.has(stored.view, pending_writes.DEALLOCATION):
            obstacles[key] = cause("claim-being-deallocated", claim=str(key))
        elif obstacle := _obstacle(key, stored.view, pod, is_groups=False):
            obstacles[key] = obstacle
        else:
            pod_claims.found[key] = stored.view
    if known.nowhere:
        obstacles[pod_key(pod)] = cause("allowed-nowhere")
    return pod_claims


def unmade(pod: Pod) -> list[PodResourceClaim]:
    """Return the entries of a pod for which the cluster has yet to make a claim from a template."""
    made = {status.name for status in pod.status.resource_claim_statuses}
    entries = pod.spec.resource_claims
    return [each for each in entries if not each.resource_claim_name and each.name not in made]


def _name_fault(draft: Draft, pod: Pod, name: str) -> Cause | None:
    """Return why a driver-managed claim cannot be made. Another's claim is never adopted."""
    key = claims.managed_key(pod, name)
    if not is_subdomain(key.name):
        return cause("claim-name-too-long", entry=name, name=key.name)
    return cause("claim-name-taken", entry=name, claim=str(key)) if draft.get(key) else None


def _is_reserved_for(claim: ResourceClaim, pod: Pod) -> bool:
    return any(consumer.uid == pod.metadata.uid for consumer in claim.status.reserved_for)


def _obstacle(key: Key, claim: ResourceClaim, pod: Pod, *, is_groups: bool) -> Cause | None:
    if _is_reserved_for(claim, pod):
        return None
    if claim.metadata.deletion_timestamp:
        return cause("claim-deleted", claim=str(key))
    consumers = len(claim.status.reserved_for)
    most = managed.MAX_CONSUMERS if claim.spec.managed else MAX_CONSUMERS
    if consumers >= most and not (is_groups and claims.is_held_by_group(claim, pod)):
        return cause("claim-full", claim=str(key), consumers=consumers)
    if lost := lost_hardware.marks(claim):
        return cause("claim-lost-hardware", claim=str(key), what=next(iter(lost.values())))
    return None


def _failed_binding(key: Key, claim: ResourceClaim, pod: Pod, now: int) -> Cause | None:
    if not claim.status.reserved_for or _is_reserved_for(claim, pod):
        return None
    failure = binding_conditions.readiness([claim], now).failure
    return failure and cause("claim-must-be-released", claim=str(key), reason=failure)
