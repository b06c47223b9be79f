"""Finds the rules in a pod's spec that only kube-scheduler reads. The ledger gets their kind."""

from moorage_schemas.cluster import OtherRule
from moorage_schemas.meta import Json

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# Volumes that every node can mount any number of.
_ANYWHERE = frozenset(
    ["name", "configMap", "downwardAPI", "emptyDir", "hostPath", "image", "projected", "secret"]
)


def of(pod: Json) -> list[OtherRule]:
    """Return a pod's kinds of rule, which matter only until it is bound."""
    spec = pod["spec"]
    spreads = (
        each.get("whenUnsatisfiable") for each in spec.get("topologySpreadConstraints") or ()
    )
    prefers = any(each and each.get(_PREFERRED) for each in (spec.get("affinity") or {}).values())
    found = {
        OtherRule.VOLUMES: any(each.keys() - _ANYWHERE for each in spec.get("volumes") or ()),
        OtherRule.PREFERENCES: prefers or "ScheduleAnyway" in spreads,
    }
    return [] if spec.get("nodeName") else [rule for rule, has_it in found.items() if has_it]
