"""What the placer answers."""

from msgspec import Struct

from moorage_schemas.causes import Cause, render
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
    """A node for a pod, and all that the pod gets there."""

    node: str
    allocations: tuple[Allocation, ...]  # for the claims that had none, in their order
    cause: Cause  # why there; its details hold wherever the pod goes
    aligned: str = ""  # the level reached; empty for a pod with no devices
    extended: ExtendedClaim | None = None
    numa_zones: tuple[ZoneShare, ...] = ()  # what the kubelet will pin
    classes: qos.Assigned | None = None  # of QoS resources
    # What its claims take of the node. The claim for extended resources has no name yet.
    node_allocatable: tuple[NodeAllocatableClaimStatus, ...] = ()

    @property
    def explanation(self) -> str:
        """The cause in words."""
        return render(self.cause)


class Unplaced(Struct, frozen=True):
    """Why a pod, or a gang, has to wait."""

    cause: Cause
    demand: Demand | None = None  # None if no change to a node could help
    category: str = Category.BLOCKED.value

    @property
    def explanation(self) -> str:
        """The cause in words, for a reader who may see every namespace."""
        return render(self.cause)
