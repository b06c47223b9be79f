"""Finds the rules in a pod's spec that only kube-scheduler reads. The ledger gets their kind."""

from moorage_schemas.cluster import OtherRule
from moorage_schemas.meta import Json

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# Volumes that every node can mount any number of.
_ANYWHERE = frozenset(
    ["name", "configMap", "downwardAPI", "emptyDir", "hostPath", "image", "projected", "secret"]
)


def of(pod: Json) -> list[OtherRule]:
    """Return a pod's kinds of rule. Once it is bound, only those that bind other pods matter."""
    spec = pod["spec"]
    affinity = spec.get("affinity") or {}
    repelling = (affinity.get("podAntiAffinity") or {}).get(_REQUIRED) or ()
    is_wide = any(term.get("namespaces") or "namespaceSelector" in term for term in repelling)
    found = {OtherRule.REPELS_ALL if is_wide else OtherRule.REPELS: bool(repelling)}
    if not spec.get("nodeName"):
        spreads = {c.get("whenUnsatisfiable") for c in spec.get("topologySpreadConstraints") or ()}
        attracting = (affinity.get("podAffinity") or {}).get(_REQUIRED)
        is_apart = bool(repelling or _has_host_ports(spec))
        found[OtherRule.NEIGHBOURS] = bool(is_apart or attracting or "DoNotSchedule" in spreads)
        found[OtherRule.APART] = is_apart
        found[OtherRule.VOLUMES] = any(
            each.keys() - _ANYWHERE for each in spec.get("volumes") or ()
        )
        prefers = any(each and each.get(_PREFERRED) for each in affinity.values())
        found[OtherRule.PREFERENCES] = prefers or "ScheduleAnyway" in spreads
    return [rule for rule, has_it in found.items() if has_it]


def _has_host_ports(spec: Json) -> bool:
    containers = (*(spec.get("initContainers") or ()), *(spec.get("containers") or ()))
    return any(port.get("hostPort") for each in containers for port in each.get("ports") or ())
