"""Which claims a pod names, and which pods may use a claim that is reserved for a PodGroup."""

from collections.abc import Iterable, Iterator

from moorage_client import Object, Resource
from moorage_schemas.scheduling import GROUP

PODS = Resource("v1", "pods")


def reserved_groups(claim: Object) -> frozenset[str]:
    """Return the names of the PodGroups for which the claim is reserved."""
    reserved = (claim.get("status") or {}).get("reservedFor") or []
    return frozenset(
        entry["name"]
        for entry in reserved
        if (entry.get("apiGroup"), entry.get("resource")) == (GROUP, "podgroups")
    )


def members(claim: Object, pods: Iterable[Object]) -> frozenset[str]:
    """Return the UIDs of the pods that name the claim, and whose PodGroup it is reserved for."""
    metadata, groups = claim["metadata"], reserved_groups(claim)
    # A pod does not know its group's UID, so the kubelet too goes by the name.
    return frozenset(
        pod["metadata"]["uid"]
        for pod in pods
        if pod["metadata"]["namespace"] == metadata["namespace"]
        and group_of(pod) in groups
        and metadata["name"] in claim_names(pod)
    )


def group_of(pod: Object) -> str | None:
    return (pod["spec"].get("schedulingGroup") or {}).get("podGroupName") or None


def claim_names(pod: Object) -> Iterator[str]:
    status = pod.get("status") or {}
    generated = {
        entry["name"]: entry.get("resourceClaimName")
        for entry in status.get("resourceClaimStatuses") or []
    }
    for entry in pod["spec"].get("resourceClaims") or []:
        source = entry.get("source") or {}
        if name := (source or entry).get("resourceClaimName") or generated.get(entry["name"]):
            yield name
        elif source:  # the first API named a template's claim after the pod
            yield f"{pod['metadata']['name']}-{entry['name']}"
    if name := (status.get("extendedResourceClaimStatus") or {}).get("resourceClaimName"):
        yield name
