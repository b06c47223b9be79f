"""What the placer answers."""

from msgspec import Struct

from moorage_schemas.core import (
    ContainerExtendedResourceRequest,
    NodeAllocatableClaimStatus,
    ZoneShare,
)
from moorage_schemas.resource import Allocation, DeviceClaim
from moorage_solver.categories import Category
from moorage_solver.pods import qos
from moorage_solver.pods.demand import Demand


class ExtendedClaim(Struct, frozen=True):
    """The claim to make for a pod's extended resources."""

    spec: DeviceClaim
    allocation: Allocation
    mappings: tuple[ContainerExtendedResourceRequest, ...]


class Placement(Struct, frozen=True):
    node: str
    allocations: tuple[Allocation, ...]  # for the claims that had none, in their order
    explanation: str
    aligned: str = ""  # the level reached; empty for a pod with no devices
    extended: ExtendedClaim | None = None
    numa_zones: tuple[ZoneShare, ...] = ()  # what the kubelet will pin
    classes: qos.Assigned | None = None  # of QoS resources
    # What its claims take of the node. The claim for extended resources has no name yet.
    node_allocatable: tuple[NodeAllocatableClaimStatus, ...] = ()


class Unplaced(Struct, frozen=True):
    cause: str  # stays the same while only the numbers in the explanation move
    explanation: str
    demand: Demand | None = None  # None if no change to a node could help
    category: str = Category.BLOCKED.value
