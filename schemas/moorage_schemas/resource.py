"""The kinds of `resource.k8s.io/v1`."""

from typing import Annotated, Any

from msgspec import field

from moorage_schemas.core import NodeSelector, Taint, Toleration
from moorage_schemas.loose import CheckedQuantity, loose, read
from moorage_schemas.meta import Condition, Json, Model, Object, ObjectMeta, Quantity, Timestamp

DELETE_PROTECTION = "resource.kubernetes.io/delete-protection"
POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
ADMIN_ACCESS_LABEL = "resource.kubernetes.io/admin-access"
MAX_RESULTS = 32
MAX_CONSUMERS = 256


class CelSelector(Model, frozen=True):
    expression: str = ""


class DeviceSelector(Model, frozen=True):
    """A CEL expression that a device must pass."""

    cel: CelSelector | None = None


class OpaqueConfig(Model, frozen=True):
    """Parameters for one driver, which only that driver understands."""

    driver: str = ""
    parameters: Any = None


class ClassConfig(Model, frozen=True):
    opaque: OpaqueConfig | None = None


class DeviceClassSpec(Model, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[ClassConfig, ...] = ()
    extended_resource_name: str | None = None


class DeviceClass(Object, frozen=True):
    """A named sort of device, which requests refer to."""

    spec: DeviceClassSpec = DeviceClassSpec()


class DeviceAttribute(Model, frozen=True):
    """The value of a device's attribute. Exactly one field is set."""

    integer: int | None = field(default=None, name="int")
    boolean: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] | None = None
    bools: tuple[bool, ...] | None = None
    strings: tuple[str, ...] | None = None
    versions: tuple[str, ...] | None = None


class ValidRange(Model, frozen=True):
    """The bounds and the step of the amounts that a request may take of a capacity."""

    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Model, frozen=True):
    """Says which amounts a request may take of a shareable device's capacity."""

    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class DeviceCapacity(Model, frozen=True):
    """How much a device has of something, such as memory."""

    value: Quantity = "0"
    request_policy: RequestPolicy | None = None


class Counter(Model, frozen=True):
    """An amount in a counter set, which the partitions of a device share."""

    value: Quantity = "0"


class CounterSet(Model, frozen=True):
    name: str = ""
    counters: dict[str, Counter] = {}


class CounterConsumption(Model, frozen=True):
    """What a device takes of one counter set while it is allocated."""

    counter_set: str = ""
    counters: dict[str, Counter] = {}
    compatibility_groups: tuple[str, ...] = ()


class NodeAllocatableMapping(Model, frozen=True):
    capacity_key: str | None = None
    capacity_multiplier: CheckedQuantity | None = None
    device_multiplier: CheckedQuantity | None = None


class NodeAllocatableOverhead(Model, frozen=True):
    per_pod: CheckedQuantity | None = None
    per_container: CheckedQuantity | None = None


class NodeAllocatableResource(Model, frozen=True):
    """What a device takes of one of its node's own resources, such as `cpu`."""

    mapping: NodeAllocatableMapping | None = None
    overhead: NodeAllocatableOverhead | None = None


_NodeAllocatable = dict[str, NodeAllocatableResource]


class Device(Model, frozen=True):
    """One device, as a driver publishes it in a slice."""

    name: str = ""
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    node_name: str | None = None
    node_selector: NodeSelector | None = None
    all_nodes: bool | None = None
    taints: tuple[Taint, ...] = ()
    binds_to_node: bool | None = None
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool | None = None
    node_allocatable_resources: Annotated[Any, loose(_NodeAllocatable)] = None

    @property
    def node_allocatable(self) -> _NodeAllocatable:
        """Return what the device takes of its node's own resources, by the resource's name."""
        return read(self.node_allocatable_resources, _NodeAllocatable, {})


class ResourcePool(Model, frozen=True):
    """Names the pool that a slice is part of, and says when that pool is complete."""

    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class ResourceSliceSpec(Model, frozen=True):
    """Some devices or counter sets of one pool, and the nodes that reach them."""

    driver: str = ""
    pool: ResourcePool = ResourcePool()
    node_name: str | None = None
    node_selector: NodeSelector | None = None
    all_nodes: bool | None = None
    per_device_node_selection: bool | None = None
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()
    partition_type_attribute: Annotated[Any, loose(str)] = None  # it does not affect allocation
    skip_node_operations: Annotated[Any, loose(tuple[str, ...])] = None

    @property
    def skipped_operations(self) -> tuple[str, ...]:
        """Return the calls that a kubelet need not make for the slice's devices."""
        return read(self.skip_node_operations, tuple[str, ...], ())


class ResourceSlice(Object, frozen=True):
    """The object in which a driver publishes devices."""

    spec: ResourceSliceSpec = ResourceSliceSpec()


class CapacityRequirements(Model, frozen=True):
    requests: dict[str, Quantity] = {}


class DerivedAttribute(Model, frozen=True):
    name: str = ""
    expression: str = ""


class RequestedDevices(Model, frozen=True):
    """What an exact request and a subrequest have in common."""

    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = ""
    count: int = 0
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequirements | None = None
    derived_attributes: tuple[DerivedAttribute, ...] = ()


class ExactRequest(RequestedDevices, frozen=True):
    """A request for devices that has no alternatives."""

    admin_access: bool | None = None


class DeviceSubRequest(RequestedDevices, frozen=True):
    name: str = ""


class DeviceRequest(Model, frozen=True):
    """One named request of a claim: an exact one, or a list of alternatives."""

    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[DeviceSubRequest, ...] = ()

    @property
    def alternatives(self) -> dict[str, RequestedDevices]:
        """Return the ways to meet this request, best first, by the name that a result carries."""
        if self.exactly:
            return {self.name: self.exactly}
        return {f"{self.name}/{sub.name}": sub for sub in self.first_available}


class DeviceConstraint(Model, frozen=True):
    """Requires the devices of some requests to agree, or to differ, in an attribute."""

    requests: tuple[str, ...] = ()
    match_attribute: str | None = None
    distinct_attribute: str | None = None


class ClaimConfig(Model, frozen=True):
    requests: tuple[str, ...] = ()
    opaque: OpaqueConfig | None = None


class DeviceClaim(Model, frozen=True):
    """The requests of a claim, with their constraints and configuration."""

    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[ClaimConfig, ...] = ()


class ParametersReference(Model, frozen=True):
    """Names the object that holds the parameters of a driver-managed claim."""

    api_group: str = ""
    kind: str = ""
    name: str = ""


class ResourceClaimSpec(Model, frozen=True):
    """What a claim asks for."""

    devices: DeviceClaim = DeviceClaim()
    # Those of a driver-managed claim, which has no `devices`.
    resource_class_name: str = ""
    parameters_ref: ParametersReference | None = None
    allocation_mode: str = ""

    @property
    def managed(self) -> bool:
        """Tell whether a driver's own controller allocates the claim, and not Moorage."""
        return bool(self.allocation_mode)  # which has a default


class DeviceResult(Model, frozen=True):
    """One device, or one share of a device, that was allocated to a request."""

    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None
    tolerations: tuple[Toleration, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    share_id: str | None = field(default=None, name="shareID")
    consumed_capacity: dict[str, Quantity] = {}
    skip_node_operations: Annotated[Any, loose(tuple[str, ...])] = None


class AllocationConfig(Model, frozen=True):
    """Configuration from a class or a claim, copied into the allocation for the driver."""

    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: OpaqueConfig | None = None


class DeviceAllocation(Model, frozen=True):
    """The devices that a claim has been given, and their configuration."""

    results: tuple[DeviceResult, ...] = ()
    config: tuple[AllocationConfig, ...] = ()


class Allocation(Model, frozen=True):
    """What a claim has been given, and the nodes from which that can be used."""

    devices: DeviceAllocation = DeviceAllocation()
    node_selector: NodeSelector | None = None
    allocation_timestamp: Timestamp = ""
    # Those of a driver-managed claim.
    resource_handle: str = ""
    available_on_nodes: NodeSelector | None = None
    shareable: bool = False


class Consumer(Model, frozen=True):
    """A pod or another object for which a claim is reserved."""

    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class NetworkData(Model, frozen=True):
    interface_name: str = ""
    ips: tuple[str, ...] = ()
    hardware_address: str = ""


class DeviceStatus(Model, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str | None = field(default=None, name="shareID")
    conditions: tuple[Condition, ...] = ()
    data: Json | None = None
    network_data: NetworkData | None = None


class ResourceClaimStatus(Model, frozen=True):
    """A claim's allocation, and those who use it."""

    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()
    # Those of a driver-managed claim.
    driver_name: str = ""
    deallocation_requested: bool = False


class ResourceClaim(Object, frozen=True):
    """A request for devices, and once it is met the record of which it holds."""

    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()


class ResourceClaimTemplateSpec(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    """A spec from which a claim is made for each pod or PodGroup that names it."""

    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()


class TaintSelector(Model, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    # Only in v1alpha3 up to Kubernetes 1.34.
    device_class_name: str | None = None
    selectors: tuple[DeviceSelector, ...] = ()


class DeviceTaintRuleSpec(Model, frozen=True):
    device_selector: TaintSelector | None = None
    taint: Taint = Taint()


class DeviceTaintRuleStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()


class DeviceTaintRule(Object, frozen=True):
    """Taints the devices that it selects, without their driver's help."""

    spec: DeviceTaintRuleSpec = DeviceTaintRuleSpec()
    status: DeviceTaintRuleStatus = DeviceTaintRuleStatus()
