"""NodeResourceTopology, of topology.node.k8s.io/v1alpha2. It has no spec or status."""

from moorage_schemas.core import ZoneShare
from moorage_schemas.meta import Model, Object, Quantity

GROUP = "topology.node.k8s.io"
VERSIONS = ("v1alpha2", "v1alpha1", "v1")  # OpenShift's documents print v1, with the same fields
# Annotations that the allocator keeps. Each holds JSON, and is a stored format.
REPORTED_USE = "moorage.dev/reported-use"
AGENT_STATUS = "moorage.dev/agent-status"


class Attribute(Model, frozen=True):
    """A named value on a zone, or on the whole node."""

    name: str = ""
    value: str = ""


class Cost(Model, frozen=True):
    """The distance from a zone to the zone with this name."""

    name: str = ""
    value: int = 0


class ZoneResource(Model, frozen=True):
    """How much a zone has of one resource."""

    name: str = ""
    capacity: Quantity = ""
    allocatable: Quantity = ""
    available: Quantity = ""


class Zone(Model, frozen=True):
    """One part of a node, such as a NUMA node or a PCIe root."""

    name: str = ""
    type: str = ""
    parent: str = ""
    costs: tuple[Cost, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    resources: tuple[ZoneResource, ...] = ()


class NodeResourceTopology(Object, frozen=True):
    """The zones of the node that has this name, and the settings of its kubelet."""

    topology_policies: tuple[str, ...] = ()  # deprecated: attributes override it
    attributes: tuple[Attribute, ...] = ()
    zones: tuple[Zone, ...] = ()


class ReportedUse(Model, frozen=True):
    """What the node says is in use. With the ledger's pods and claims it gives `available`."""

    pods: dict[str, tuple[ZoneShare, ...]] = {}  # that the kubelet lists, by NAMESPACE/NAME
    other: tuple[ZoneShare, ...] = ()  # what another exporter counts, and no known pod explains
    fingerprinted: bool = False  # whether the fingerprint is Moorage's, and not that exporter's
    known: tuple[str, ...] = ()  # those of `pods` that the ledger has had, so can see the end of


class AgentStatus(Model, frozen=True):
    """What is known of a node's agent. It is kept in an annotation of the node's topology."""

    heartbeat_seconds: float = 0
    silent: bool = False
    problem: str = ""
    source: str = ""
    boot_id: str = ""
