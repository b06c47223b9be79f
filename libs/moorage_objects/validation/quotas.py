"""Rules for ResourceQuotas."""

from collections.abc import Iterator

from moorage_objects.validation import common, names
from moorage_objects.validation.path import Path
from moorage_schemas.quantity import UNIT, nanos
from moorage_schemas.quota import DEVICES, ResourceQuota, resource_of
from moorage_topology.qos import MAX_CLASSES, MAX_RESOURCES, canonical


def quota(quota: ResourceQuota, path: Path) -> None:
    """Check a ResourceQuota."""
    spec, path = quota.spec, path / "spec"
    common.amounts(spec.hard, path / "hard")
    for name, most in spec.hard.items():
        if name.endswith(DEVICES) and nanos(most) % UNIT:
            (path / "hard")[name].invalid(most, "must be an integer")
    qos = spec.qos_resources
    for level, listed in (("pod", qos.pod), ("container", qos.container)):
        resources = path / "qosResources" / level
        for resource, at in resources.each(listed, MAX_RESOURCES, lambda r: canonical(r.name)):
            names.qualified_name(resource.name, at / "name")
            for each, where in (at / "classes").each(resource.classes, MAX_CLASSES, "name"):
                names.qualified_name(each.name, where / "name")
                if each.capacity < 0:
                    (where / "capacity").invalid(each.capacity, "must not be negative")


def not_enforced(quota: ResourceQuota) -> Iterator[str]:
    """Yield warnings about the limits of a quota that Moorage does not enforce."""
    spec = quota.spec
    if spec.scoped:
        field = "scopes" if spec.scopes else "scopeSelector"
        yield f"spec.{field} is not supported: no limit of this quota is enforced"
    elif others := sorted(name for name in spec.hard if not resource_of(name)):
        enforced = "devices, requests.cpu, requests.memory and extended resources"
        yield f"spec.hard: not enforced: {', '.join(others)}. Only limits on {enforced} apply"
