"""Rules for Queues."""

from moorage_objects.validation import common, names
from moorage_objects.validation.path import Path
from moorage_schemas.quantity import nanos
from moorage_schemas.queues import MAX_WEIGHT, Queue
from moorage_schemas.quota import DEVICES, resource_of

_MOST_NAMESPACES = 1000
_MOST_RESOURCES = 64
_INT32 = 2**31 - 1


def queue(queue: Queue, path: Path) -> None:
    """Check a Queue."""
    spec, name = queue.spec, queue.metadata.name
    names.label_value(name, path / "metadata" / "name")  # a pod's label names it
    path /= "spec"
    if spec.parent:
        names.dns_subdomain(spec.parent, path / "parent")
        if spec.parent == name:
            (path / "parent").invalid(name, "a queue cannot be its own parent")
    for namespace, at in (path / "namespaces").each(spec.namespaces, _MOST_NAMESPACES, str):
        names.dns_label(namespace, at)
    for field, value, least, most in (
        ("weight", spec.weight, 0, MAX_WEIGHT),
        ("maxPriority", spec.max_priority or 0, -_INT32 - 1, _INT32),
        ("minRunSeconds", spec.min_run_seconds, 0, _INT32),
    ):
        if not least <= value <= most:
            (path / field).invalid(value, f"must be from {least} to {most}")
    guaranteed = _amounts(spec.guaranteed, path / "guaranteed")
    for resource, (key, limit) in _amounts(spec.limit, path / "limit").items():
        if resource in guaranteed and guaranteed[resource][1] > limit:
            (path / "limit")[key].invalid(spec.limit[key], "must not be below the guarantee")


def _amounts(amounts: dict[str, str], path: Path) -> dict[str, tuple[str, int]]:
    """Check some amounts, and return the key and the amount of each resource."""
    found: dict[str, tuple[str, int]] = {}
    if not path.few_enough(amounts, _MOST_RESOURCES):
        return found
    common.amounts(amounts, path)
    for key, text in amounts.items():
        if (resource := resource_of(key)) is None:
            allowed = f"CLASS{DEVICES}, requests.cpu, requests.memory or requests.DOMAIN/NAME"
            path[key].invalid(key, f"must be {allowed}")
        elif resource in found:
            path[key].duplicate(resource)
        else:
            found[resource] = key, nanos(text)
    return found
