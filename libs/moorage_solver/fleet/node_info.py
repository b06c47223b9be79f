"""One node of the fleet."""

from moorage_schemas.core import OPTIONAL_NODE_OPERATIONS, Node, QosOffer, Taint
from moorage_schemas.quantity import nanos
from moorage_solver.devices import PoolId
from moorage_solver.inventory.device_set import DeviceSet
from moorage_solver.inventory.pools import PoolPart
from moorage_solver.pods import qos
from moorage_solver.pods.node_rules import (
    CORDON,
    HOSTNAME,
    NAME,
    NOT_READY,
    SKIPS_OPERATIONS,
    rack_key,
    selects,
)
from moorage_solver.pods.requests import Amounts, is_extended
from moorage_solver.pods.standing import Nomination
from moorage_topology.layout import Layout


class NodeInfo:
    """What the fleet knows of one node: its labels, its devices and what its pods request.

    The node may have a Node object, be implied by a slice or a NodeResourceTopology, or be only a
    name that pods are bound to.
    """

    __slots__ = (
        "_free",
        "allocatable",
        "described",
        "labels",
        "layout",
        "name",
        "needs_object",
        "network_devices",
        "nominations",
        "own_devices",
        "parts",
        "qos",
        "qos_held",
        "qos_offers",
        "rack",
        "requested",
        "taints",
        "zoned",
    )

    def __init__(self, name: str, *, needs_object: bool = False) -> None:
        self.name = name
        self.needs_object = needs_object  # or else a slice that names the node is enough
        self.parts: dict[PoolId, PoolPart] = {}  # those that name it
        self.requested: dict[str, int] = {}
        self.layout: Layout | None = None
        # Both are None until `Fleet.device_sets` makes them.
        self.own_devices: DeviceSet | None = None
        self.network_devices: DeviceSet | None = None
        self.described = False  # whether it has a Node object
        self.labels = _implied_labels(name)
        self.rack = ("", "")  # the label that names its rack or the like, with its value
        self.taints: tuple[Taint, ...] = ()
        self.allocatable: Amounts = ()
        self.zoned: Amounts = ()  # the extended resources of its zones, for want of a Node
        self.qos_offers = QosOffer(), QosOffer()  # its agent's, and its Node's, which prevails
        self.qos: qos.Slots = ()
        self.qos_held: dict[qos.Slot, int] = {}
        self.nominations: dict[Nomination, int] = {}  # with the number of pods that each is for
        self._free: Amounts | None = None

    def describe(self, node: Node | None) -> bool:
        """Take in the Node object, or its absence. Return whether that changed anything."""
        before = self.described, self.labels, self.taints, self.allocatable
        self.described = node is not None
        self.labels = _implied_labels(self.name)
        self.taints, self.allocatable = (), ()
        if node:
            self.labels = node.metadata.labels | {NAME: self.name}
            if node.status.declares(OPTIONAL_NODE_OPERATIONS):
                self.labels[SKIPS_OPERATIONS] = ""
            self.taints = tuple(Taint(t.key, t.value, t.effect) for t in node.spec.taints)
            if node.spec.unschedulable:
                self.taints += (CORDON,)
            if not node.ready:
                self.taints += (NOT_READY,)
            offered = node.status.allocatable or node.status.capacity
            amounts = sorted((name, nanos(amount)) for name, amount in offered.items())
            # A device plugin that has left leaves a zero behind.
            self.allocatable = tuple((n, a) for n, a in amounts if a or not is_extended(n))
        if self.labels != before[1]:
            self.network_devices = None
            self.rack = (key := rack_key(self.labels)), self.labels.get(key, "")
        return before != (self.described, self.labels, self.taints, self.allocatable)

    @property
    def totals(self) -> Amounts:
        """Return the node's ordinary resources, such as CPU and memory."""
        return self.allocatable if self.described else self.zoned

    def free(self) -> Amounts:
        """Return the node's ordinary resources, less what its pods request."""
        if self._free is None:
            taken = self.requested
            self._free = tuple([(name, total - taken.get(name, 0)) for name, total in self.totals])
        return self._free

    def touch(self) -> None:
        """Drop the cached `free`. Call it after a change to the totals or the requests."""
        self._free = None

    def reaches(self, part: PoolPart) -> bool:
        """Tell whether pods on this node can use these devices."""
        return part.node_name in (None, self.name) and selects(part.node_selector, self.labels)

    @property
    def exists(self) -> bool:
        """Tell whether this is a node that takes pods, and not only a name that pods have."""
        return self.described or (self.has_hardware and not self.needs_object)

    @property
    def takes_pods(self) -> bool:
        """Tell whether the node exists, is ready and is not cordoned."""
        return self.exists and CORDON not in self.taints and NOT_READY not in self.taints

    @property
    def has_hardware(self) -> bool:
        """Tell whether any devices or NUMA zones are published for the node."""
        return bool(self.parts) or self.layout is not None


def _implied_labels(name: str) -> dict[str, str]:
    """Return the labels of a node without a Node object, which gets the benefit of the doubt."""
    return {HOSTNAME: name, NAME: name, SKIPS_OPERATIONS: ""}
