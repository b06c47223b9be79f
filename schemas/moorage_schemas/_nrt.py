"""NodeResourceTopology, of topology.node.k8s.io/v1alpha2. It has no spec or status."""

from moorage_schemas._meta import Model, Object, Quantity

GROUP = "topology.node.k8s.io"
VERSIONS = ("v1alpha2", "v1alpha1")


class Attribute(Model, frozen=True):
    name: str = ""
    value: str = ""


class Cost(Model, frozen=True):
    name: str = ""
    value: int = 0


class ZoneResource(Model, frozen=True):
    name: str = ""
    capacity: Quantity = ""
    allocatable: Quantity = ""
    available: Quantity = ""


class Zone(Model, frozen=True):
    name: str = ""
    type: str = ""
    parent: str = ""
    costs: tuple[Cost, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    resources: tuple[ZoneResource, ...] = ()


class NodeResourceTopology(Object, frozen=True):
    topology_policies: tuple[str, ...] = ()  # deprecated: attributes override it
    attributes: tuple[Attribute, ...] = ()
    zones: tuple[Zone, ...] = ()
