"""One node of the fleet."""

from moorage_schemas.core import OPTIONAL_NODE_OPERATIONS, Node, QosOffer, Taint
from moorage_schemas.quantity import nanos
from moorage_solver.devices import PoolId
from moorage_solver.inventory.device_set import DeviceSet
from moorage_solver.inventory.pools import PoolPart
from moorage_solver.pods import qos
from moorage_solver.pods.node_rules import CORDON, NAME, NOT_READY, SKIPS_OPERATIONS, selects
from moorage_solver.pods.requests import Amounts, is_extended
from moorage_solver.pods.standing import Nomination
from moorage_topology.layout import Layout


class NodeInfo:
    """A node: one with a Node object, one that a slice or NRT implies, or a name that has pods."""

    __slots__ = (
        "_free",
        "allocatable",
        "described",
        "labels",
        "layout",
        "name",
        "network_devices",
        "nominations",
        "own_devices",
        "parts",
        "qos",
        "qos_held",
        "qos_offers",
        "requested",
        "taints",
        "zoned",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.parts: dict[PoolId, PoolPart] = {}  # those that name it
        self.requested: dict[str, int] = {}
        self.layout: Layout | None = None
        self.own_devices: DeviceSet | None = (
            None  # its own devices; None until `Fleet.shelves` is asked
        )
        self.network_devices: DeviceSet | None = None  # network-attached ones
        self.described = False
        self.labels = _implied_labels(name)
        self.taints: tuple[Taint, ...] = ()
        self.allocatable: Amounts = ()
        self.zoned: Amounts = ()  # the extended resources of its zones, for want of a Node
        self.qos_offers = QosOffer(), QosOffer()  # its agent's, and its Node's, which prevails
        self.qos: qos.Slots = ()
        self.qos_held: dict[qos.Slot, int] = {}
        self.nominations: dict[Nomination, int] = {}  # with the number of pods that each is for
        self._free: Amounts | None = None

    def describe(self, node: Node | None) -> bool:
        """Whether that changed anything."""
        before = self.described, self.labels, self.taints, self.allocatable
        self.described = node is not None
        self.labels = _implied_labels(self.name)
        self.taints, self.allocatable = (), ()
        if node:
            self.labels = node.metadata.labels | {NAME: self.name}
            if node.status.declares(OPTIONAL_NODE_OPERATIONS):
                self.labels[SKIPS_OPERATIONS] = ""
            self.taints = tuple(Taint(t.key, t.value, t.effect) for t in node.spec.taints)
            self.taints += (CORDON,) * node.spec.unschedulable + (NOT_READY,) * (not node.ready)
            offered = node.status.allocatable or node.status.capacity
            amounts = sorted((name, nanos(amount)) for name, amount in offered.items())
            # A device plugin that has left leaves a zero behind.
            self.allocatable = tuple((n, a) for n, a in amounts if a or not is_extended(n))
        if self.labels != before[1]:
            self.network_devices = None
        return before != (self.described, self.labels, self.taints, self.allocatable)

    @property
    def totals(self) -> Amounts:
        return self.allocatable if self.described else self.zoned

    def free(self) -> Amounts:
        """Less the pods' ordinary requests."""
        if self._free is None:
            taken = self.requested
            self._free = tuple([(name, total - taken.get(name, 0)) for name, total in self.totals])
        return self._free

    def touch(self) -> None:
        self._free = None

    def reaches(self, part: PoolPart) -> bool:
        return part.node_name in (None, self.name) and selects(part.node_selector, self.labels)

    @property
    def exists(self) -> bool:
        return self.described or bool(self.parts) or self.layout is not None


def _implied_labels(name: str) -> dict[str, str]:
    """A node that has no Node object is given the benefit of the doubt."""
    return {"kubernetes.io/hostname": name, NAME: name, SKIPS_OPERATIONS: ""}
