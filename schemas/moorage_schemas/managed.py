"""The kinds of `resource.k8s.io/v1alpha1`, whose claims a driver's own controller allocates.

Claims and their templates share their kind, and so their names, with those of `v1`. The fields
that only they have are on the structs in `_resource`.
"""

from moorage_schemas.core import NodeSelector
from moorage_schemas.meta import Model, Object
from moorage_schemas.resource import ParametersReference

VERSIONS = ("v1alpha1", "v1alpha2")
IMMEDIATE, DELAYED = "Immediate", "WaitForFirstConsumer"
MAX_CONSUMERS = 32
MAX_NODES = 128
MAX_HANDLE_BYTES = 16 * 1024


class ClassParametersReference(ParametersReference, frozen=True):
    namespace: str = ""


class ResourceClass(Object, frozen=True):
    """Names the driver that allocates the claims of this class."""

    driver_name: str = ""
    parameters_ref: ClassParametersReference | None = None
    suitable_nodes: NodeSelector | None = None


class PodSchedulingSpec(Model, frozen=True):
    selected_node: str = ""
    potential_nodes: tuple[str, ...] = ()


class ClaimSchedulingStatus(Model, frozen=True):
    name: str = ""  # the pod's name for the claim
    unsuitable_nodes: tuple[str, ...] = ()


class PodSchedulingStatus(Model, frozen=True):
    resource_claims: tuple[ClaimSchedulingStatus, ...] = ()


class PodScheduling(Object, frozen=True):
    """Holds the negotiation with drivers over the node of the pod that has its name."""

    spec: PodSchedulingSpec = PodSchedulingSpec()
    status: PodSchedulingStatus = PodSchedulingStatus()
