"""QoS classes: what a pod asks for, and what a node offers. No I/O.

Whether a resource is assigned to a pod or to each container is the node's to say, so a request is
read without knowing that.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from moorage_schemas.core import Pod, QosOffer, QosResource
from moorage_schemas.nrt import NodeResourceTopology

RDT, BLOCKIO = "k8s.io/rdt", "k8s.io/blockio"
# In a cluster the Node is not the agent's to write, so its offer is also in this NRT attribute.
ATTRIBUTE = "qosResources"
MAX_RESOURCES = 64
MAX_CLASSES = 256

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = re.compile(
    rf"((?=[^/]{{1,253}}/){_LABEL}(\.{_LABEL})*/)?[A-Za-z0-9]([-\w.]{{0,61}}[A-Za-z0-9])?", re.ASCII
)
_ALIASES = {"rdt": RDT, "blockio": BLOCKIO}
_RUNTIME = re.compile(r"(rdt|blockio)\.resources\.beta\.kubernetes\.io/(.*)")
_OURS = re.compile(r"(?:(.+)\.)?qos\.moorage\.dev/(.+?)(?:\.container\.([^.]*))?")

Classes = dict[str, str]  # by resource. An empty class is the system's default


class Fault(NamedTuple):
    """A field that breaks a rule for QoS classes, and why."""

    field: str
    value: str | int
    cause: str


class Request(NamedTuple):
    """The QoS classes that a pod asks for, for itself and for each container."""

    pod: Classes
    containers: dict[str, Classes]  # what each asks for itself
    faults: tuple[Fault, ...] = ()

    def of(self, container: str) -> Classes:
        """Return a container's classes, with those of the pod as defaults."""
        classes = self.pod | self.containers.get(container, {})
        return {resource: name for resource, name in classes.items() if name}


class Wish(NamedTuple):
    """One field or annotation that asks for a QoS class."""

    field: str
    container: str | None
    resource: str
    name: str


NOTHING = Request({}, {})


def canonical(resource: str) -> str:
    """Return the full name of a QoS resource, such as `k8s.io/rdt` for `rdt`."""
    return _ALIASES.get(resource, resource)


def request_of(pod: Pod) -> Request:
    """Return the classes that a pod asks for.

    Of two fields that contradict each other the first counts, and the other is a fault.
    """
    if not (_may_have_wishes(pod) and (wishes := list(stated_classes(pod)))):
        return NOTHING
    names = {container.name for container in pod.spec.init_containers + pod.spec.containers}
    request = Request({}, {})
    faults: list[Fault] = []
    first: dict[tuple[str | None, str], Wish] = {}
    for wish in wishes:
        field, container, resource, name = wish
        earlier = first.setdefault((container, resource), wish)
        if not resource:
            faults.append(Fault(field, name, "must end in /pod or /container.NAME"))
        elif container is not None and container not in names:
            faults.append(Fault(field, name, f"the pod has no container {container!r}"))
        elif earlier.name != name:
            cause = f"contradicts {earlier.field}, which asks for class {earlier.name!r}"
            faults.append(Fault(field, name, f"{cause} of {resource}"))
        elif container is None:
            request.pod[resource] = name
        else:
            request.containers.setdefault(container, {})[resource] = name
    return request._replace(faults=tuple(faults))


def _may_have_wishes(pod: Pod) -> bool:
    """Tell quickly whether a pod may name a class. Most do not, and this is asked often."""
    spec = pod.spec
    for container in spec.containers + spec.init_containers:
        if container.resources.qos_resources:
            return True
    return bool(spec.qos_resources or any(map(is_qos_annotation, pod.metadata.annotations)))


@lru_cache(maxsize=1024)
def is_qos_annotation(annotation: str) -> bool:
    """Tell whether an annotation with this key asks for a QoS class."""
    return bool(_RUNTIME.fullmatch(annotation) or _OURS.fullmatch(annotation))


def stated_classes(pod: Pod) -> Iterator[Wish]:
    """Yield each of a pod's fields and annotations that asks for a class, fields first."""
    spec = pod.spec
    for index, choice in enumerate(spec.qos_resources):
        yield Wish(f"spec.qosResources[{index}]", None, canonical(choice.name), choice.class_name)
    for kind, containers in (
        ("initContainers", spec.init_containers),
        ("containers", spec.containers),
    ):
        for number, container in enumerate(containers):
            for index, choice in enumerate(container.resources.qos_resources):
                field = f"spec.{kind}[{number}].resources.qosResources[{index}]"
                yield Wish(field, container.name, canonical(choice.name), choice.class_name)
    yield from _annotated(pod.metadata.annotations)


def is_runtimes(annotation: str) -> bool:
    """Tell whether containerd and CRI-O act on this annotation by themselves."""
    return _RUNTIME.fullmatch(annotation) is not None


def _annotated(annotations: Mapping[str, str]) -> Iterator[Wish]:
    for key, name in sorted(annotations.items()):
        if found := _RUNTIME.fullmatch(key):
            resource, scope = canonical(found[1]), found[2]
            container = scope.removeprefix("container.") if scope.startswith("container.") else None
            if container is None and scope != "pod":
                resource = ""  # which `request_of` reports as a fault
        elif found := _OURS.fullmatch(key):
            resource = canonical(f"{found[1]}/{found[2]}" if found[1] else found[2])
            container = found[3]
        else:
            continue
        yield Wish(f"metadata.annotations[{key}]", container, resource, name)


def offer_faults(offer: QosOffer) -> Iterator[Fault]:
    """Yield all that is wrong with a node's offer of QoS classes."""
    seen: set[str] = set()
    for level, resources in (
        ("containerQoSResources", offer.container_resources),
        ("podQoSResources", offer.pod_resources),
    ):
        if len(resources) > MAX_RESOURCES:
            yield Fault(level, len(resources), f"must have at most {MAX_RESOURCES} items")
        for index, resource in enumerate(resources[:MAX_RESOURCES]):
            at, name, classes = f"{level}[{index}]", canonical(resource.name), resource.classes
            yield from _name_faults(at, name, seen)
            if name in (RDT, BLOCKIO) and level == "podQoSResources":
                yield Fault(f"{at}.name", name, "is a container-level resource")
            if len(classes) > MAX_CLASSES:
                yield Fault(f"{at}.classes", len(classes), f"must have at most {MAX_CLASSES} items")
            names: set[str] = set()
            for number, qos_class in enumerate(classes[:MAX_CLASSES]):
                yield from _name_faults(place := f"{at}.classes[{number}]", qos_class.name, names)
                if qos_class.capacity < 0:
                    yield Fault(f"{place}.capacity", qos_class.capacity, "must not be negative")


def _name_faults(at: str, name: str, seen: set[str]) -> Iterator[Fault]:
    if not _NAME.fullmatch(name):
        form = "must be an optional domain and '/', then up to 63 letters, digits, '-', '_' or '.'"
        yield Fault(f"{at}.name", name, f"{form} that start and end with a letter or digit")
    elif name in seen:
        yield Fault(f"{at}.name", name, "is listed twice")
    seen.add(name)


def resources_of(offer: QosOffer) -> dict[str, tuple[QosResource, bool]]:
    """Return the offered resources by canonical name, each with whether it is pod-level."""
    levels = (offer.pod_resources, True), (offer.container_resources, False)
    return {
        canonical(resource.name): (resource, is_pods)
        for listed, is_pods in levels
        for resource in listed
    }


def without(offer: QosOffer, other: QosOffer) -> QosOffer:
    """Return the offer, less the resources that the other offer has."""
    names = resources_of(other)
    return QosOffer(
        tuple(
            resource for resource in offer.pod_resources if canonical(resource.name) not in names
        ),
        tuple(
            resource
            for resource in offer.container_resources
            if canonical(resource.name) not in names
        ),
    )


def overlaid(under: QosOffer, over: QosOffer) -> QosOffer:
    """Return two offers as one. Where both have a resource, `over` prevails."""
    rest = without(under, over)
    return QosOffer(
        rest.pod_resources + over.pod_resources, rest.container_resources + over.container_resources
    )


def agents_offer(nrt: NodeResourceTopology | None) -> QosOffer:
    """Return the offer that a node's agent has put in its NodeResourceTopology."""
    attributes = nrt.attributes if nrt else ()
    return _decoded(
        next((attribute.value for attribute in attributes if attribute.name == ATTRIBUTE), "{}")
    )


@lru_cache(maxsize=256)
def _decoded(text: str) -> QosOffer:
    try:
        return msgspec.json.decode(text, type=QosOffer)
    except msgspec.DecodeError:  # another exporter's attribute of that name
        return QosOffer()
