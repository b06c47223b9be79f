"""The devices and QoS classes of a fleet, in numbers that name no team."""

from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from moorage_ledger.planning.inventory import Inventory, whole_nodes_free
from moorage_ledger.planning.report import Devices
from moorage_schemas.meta import Key, Object
from moorage_solver.devices import DeviceId
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.fleet.footprints import results_of
from moorage_solver.fleet.usage import left_out
from moorage_solver.pods.node_rules import named_node

COUNTED = (
    *("Node", "NodeResourceTopology", "DeviceClass", "DeviceTaintRule", "ResourceSlice"),
    *("ResourceClaim", "Pod"),
)


class _Value(Struct, frozen=True, rename="camel"):
    """The base of what `moorage status` prints for programs, so add fields and change none."""


class OnNode(_Value, frozen=True):
    """The devices of one class, or of one device plugin, on one node."""

    device_class: str
    node: str  # empty for network-attached devices
    total: int
    used: int
    free: int


class Unpublished(_Value, frozen=True):
    """A device that a claim still holds, though no slice offers it."""

    device_class: str
    node: str
    driver: str
    pool: str
    device: str


class QosClass(_Value, frozen=True):
    """One class of a QoS resource on one node. With no limit, `total` and `free` are None."""

    resource: str
    name: str = field(name="class")
    node: str
    total: int | None
    used: int
    free: int | None


class Availability(_Value, frozen=True):
    """What a fleet has, and how much of that is taken."""

    devices: list[OnNode]
    classes: list[Devices]
    nodes: int
    whole_nodes_free: int
    unpublished: list[Unpublished]
    qos_classes: list[QosClass]
    left_out: list[str]  # the pools that are not counted, each with its fault


class Census:
    """Takes a fleet's objects of the kinds `COUNTED`, in that order, and counts as `audit` does."""

    def __init__(self, *, in_cluster: bool) -> None:
        self._fleet = Fleet()
        self._fleet.needs_node_objects = in_cluster

    def add(self, kind: str, view: Object) -> None:
        """Take in one object."""
        self._fleet.replace(Key(kind, view.metadata.namespace, view.metadata.name), None, view)

    def availability(self) -> Availability:
        """Return the counts for the objects so far."""
        fleet = self._fleet
        inventory = Inventory(fleet)
        counted = (row.counted for row in inventory.rows)
        return Availability(
            [OnNode(c.device_class, c.node, c.total, c.used, c.free) for c in counted],
            inventory.classes(),
            sum(node_info.exists for node_info in fleet.nodes.values()),
            len(whole_nodes_free(fleet)),
            [each for _, each in sorted(dict(unpublished(fleet, fleet.claims)).items())],
            sorted(_qos_classes(fleet), key=lambda each: (each.resource, each.name, each.node)),
            left_out(fleet),
        )


def unpublished(fleet: Fleet, claims: Iterable[Key]) -> Iterator[tuple[DeviceId, Unpublished]]:
    """Yield the devices that these allocated claims hold, though no slice offers them."""
    for claim in map(fleet.claims.__getitem__, claims):
        for result in results_of(claim):
            device = DeviceId(result.driver, result.pool, result.device)
            if claim.status.allocation and not (result.admin_access or fleet.published(device)):
                requests = (request.alternatives for request in claim.spec.devices.requests)
                asked = next((r[result.request] for r in requests if result.request in r), None)
                node = named_node(claim.status.allocation.node_selector) or ""
                yield device, Unpublished(asked.device_class_name if asked else "", node, *device)


def _qos_classes(fleet: Fleet) -> Iterator[QosClass]:
    for node_info in fleet.nodes.values():
        for slot, total in node_info.qos:
            used = node_info.qos_held.get(slot, 0)
            free = None if total is None else max(0, total - used)
            yield QosClass(slot.resource, slot.name, node_info.name, total, used, free)
