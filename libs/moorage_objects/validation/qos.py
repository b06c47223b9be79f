"""Rules for QoS classes."""

from moorage_objects.validation import names
from moorage_objects.validation.path import Path
from moorage_schemas.core import Pod, QosOffer
from moorage_topology import qos


def pod(pod: Pod, path: Path) -> None:
    """Check the fields and annotations in which a pod asks for QoS classes."""
    spec = pod.spec
    if spec.resources.qos_resources:
        (path / "spec.resources.qosResources").forbidden("a pod's belong in spec.qosResources")
    for field, _, resource, name in qos.stated_classes(pod):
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
    """Check the QoS classes that a node offers."""
    for field, value, cause in qos.offer_faults(offer):
        (path / field).invalid(value, cause)
