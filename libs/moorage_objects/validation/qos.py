"""Rules for QoS classes."""

from moorage_objects.validation import names
from moorage_objects.validation.path import Path
from moorage_schemas._core import Pod, QosOffer
from moorage_topology import qos

MAX_RESOURCES = 64
MAX_CLASSES = 256


def pod(pod: Pod, path: Path) -> None:
    spec = pod.spec
    if spec.resources.qos_resources:
        (path / "spec.resources.qosResources").forbidden("a pod's belong in spec.qosResources")
    for field, _, resource, name in qos.wishes_of(pod):
        at, is_field = path / field, field.startswith("spec.")
        if is_field and not (resource and name):
            (at / ("class" if resource else "name")).required()
            return
        if resource:
            names.qualified_name(resource, at / "name" if is_field else at)
        if name:
            names.qualified_name(name, at / "class" if is_field else at)
    for field, value, cause in qos.request_of(pod).faults:
        (path / field).invalid(value, cause)


def offer(offer: QosOffer, path: Path) -> None:
    seen = set()
    for field, resources in (
        ("containerQoSResources", offer.container_resources),
        ("podQoSResources", offer.pod_resources),
    ):
        for resource, at in (path / field).each(resources, MAX_RESOURCES):
            names.qualified_name(resource.name, at / "name")
            if (name := qos.canonical(resource.name)) in seen:
                (at / "name").duplicate(resource.name)
            elif name in (qos.RDT, qos.BLOCKIO) and field == "podQoSResources":
                (at / "name").invalid(resource.name, "is a container-level resource")
            seen.add(name)
            for each, place in (at / "classes").each(resource.classes, MAX_CLASSES, "name"):
                names.qualified_name(each.name, place / "name")
                if each.capacity < 0:
                    (place / "capacity").invalid(each.capacity, "must not be negative")
