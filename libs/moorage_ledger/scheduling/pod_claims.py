"""A waiting pod's claims: found, or made from their templates, or what is in the way."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorage_ledger.lifecycle import claims
from moorage_ledger.nodes import lost_hardware
from moorage_ledger.scheduling import binding_conditions, negotiation
from moorage_ledger.scheduling.negotiation import Managed
from moorage_ledger.state.draft import Draft
from moorage_objects.validation.names import is_subdomain
from moorage_schemas import managed
from moorage_schemas.core import Pod, PodResourceClaim
from moorage_schemas.managed import ResourceClass
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import MAX_CONSUMERS, ResourceClaim
from moorage_solver.pods.placement import Unplaced


class PodClaims(NamedTuple):
    found: dict[Key, ResourceClaim]  # in the pod's order
    generated: dict[str, str]  # claim names, by the pod's name for them
    obstacles: dict[Key, str]
    managed: dict[Key, Managed]  # those that drivers allocate, which are not among `found`
    failures: list[str]  # to make a claim

    def blocked(self, pod: Pod) -> Unplaced | None:
        """Why no node could help."""
        obstacles = list(self.obstacles.values())
        if gates := pod.spec.scheduling_gates:
            obstacles.append(f"It has scheduling gates: {', '.join(gate.name for gate in gates)}.")
        return Unplaced("\n".join(obstacles), "\n".join(obstacles)) if obstacles else None

    def note_in(self, document: Json) -> bool:
        """Name the claims that were made in the pod's status. Tells whether that is news."""
        statuses = [{"name": n, "resourceClaimName": claim} for n, claim in self.generated.items()]
        is_news = statuses != document["status"].get("resourceClaimStatuses", [])
        if is_news:
            document["status"]["resourceClaimStatuses"] = statuses
        return bool(is_news)


def resolve_claims(
    draft: Draft, pod: Pod, shared: Mapping[PodResourceClaim, Key] | None = None
) -> PodClaims:
    """`shared` are its PodGroup's claims, by the entry with which a pod asks for each."""
    pod_claims = PodClaims({}, {}, {}, {}, [])
    for entry in pod.spec.resource_claims:
        groups = shared.get(replace(entry, source=None)) if shared else None
        key = groups or claims.claim_of(draft.state, pod, entry)
        if key is None:
            name = entry.resource_claim_template_name or ""
            source = Key("ResourceClaimTemplate", pod.metadata.namespace, name)
            if source not in draft.state.objects:
                pod_claims.obstacles[source] = f"There is no {source}."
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
            pod_claims.obstacles[key] = f"There is no {key}."
            continue
        obstacle = _obstacle(claim, pod, draft.time, is_groups=groups is not None)
        if claim.spec.managed:
            resource_class = draft.view(negotiation.class_key(claim), ResourceClass)
            pod_claims.managed.setdefault(key, Managed(key, entry.name, claim, resource_class))
            obstacle = obstacle or negotiation.obstacle(draft, claim, pod)
        if obstacle:
            pod_claims.obstacles[key] = f"{key} {obstacle}."
        elif not claim.spec.managed:
            pod_claims.found[key] = claim
    if extended := pod.status.extended_resource_claim_status:
        key = Key("ResourceClaim", pod.metadata.namespace, extended.resource_claim_name)
        if (claim := draft.view(key, ResourceClaim)) and claim.status.allocation:
            pod_claims.found[key] = claim
    return pod_claims


def _name_fault(draft: Draft, pod: Pod, name: str) -> str | None:
    """Why the pod's driver-managed claim cannot be made. Another's claim is never adopted."""
    key = claims.managed_key(pod, name)
    if not is_subdomain(key.name):
        return f"Its claim {name} cannot be made: {key.name} is too long for a name."
    if draft.get(key):
        return f"Its claim {name} cannot be made: {key} exists, and was not made for this pod."
    return None


def _obstacle(claim: ResourceClaim, pod: Pod, now: int, *, is_groups: bool) -> str | None:
    consumers = claim.status.reserved_for
    if any(consumer.uid == pod.metadata.uid for consumer in consumers):
        return None
    if claim.metadata.deletion_timestamp:
        return "is being deleted"
    most = managed.MAX_CONSUMERS if claim.spec.managed else MAX_CONSUMERS
    if len(consumers) >= most and not (is_groups and claims.is_held_by_group(claim, pod)):
        return f"has {len(consumers)} consumers, which is the most that a claim can have"
    if lost := lost_hardware.marks(claim):
        return f"has lost hardware: {next(iter(lost.values()))}"
    if consumers and (failure := binding_conditions.readiness([claim], now).failure):
        return f"must first be released: {failure}"
    return None
