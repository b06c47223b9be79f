"""The kinds of Kubernetes' core group, as far as placement reads them."""

from typing import Annotated, Any, ClassVar

from msgspec import field

from moorage_schemas.loose import CheckedQuantity, loose, read
from moorage_schemas.meta import Condition, Model, Object, Partial, Quantity, Timestamp, condition
from moorage_schemas.neighbours import ContainerPort, PodAffinity, SpreadConstraints
from moorage_schemas.volumes import Volume

EVENT_LIFETIME = 60 * 60 * 1000  # milliseconds
LEASE_SECONDS = "moorage.dev/lease-seconds"  # a pod with this annotation ends unless it is renewed
LEASE_HOLDER = "moorage.dev/lease-holder"  # the finalizer of whoever renews it
UNPLUGGED = "moorage.dev/Unplugged"  # a condition of a claim's device, and of its pods
RESIZE_PENDING = "PodResizePending"  # a pod's condition
NODE_ALLOCATABLE = "nodeAllocatableResourceClaimStatuses"  # a field of a pod's status
OPTIONAL_NODE_OPERATIONS = "DRAOptionalNodeOperations"  # a feature that a node may declare


class NodeSelectorRequirement(Model, frozen=True):
    """A test of one of a node's labels or fields."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Model, frozen=True):
    """A set of requirements that a node must all meet."""

    match_expressions: tuple[NodeSelectorRequirement, ...] = ()
    match_fields: tuple[NodeSelectorRequirement, ...] = ()


class NodeSelector(Model, frozen=True):
    """Selects the nodes that meet any one of its terms."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class Taint(Model, frozen=True):
    """A mark on a node or a device that keeps off all who do not tolerate it."""

    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: Timestamp = ""


class Toleration(Model, frozen=True):
    """Lets a pod or a request ignore the taints that it matches."""

    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class ContainerClaim(Model, frozen=True):
    name: str = ""
    request: str = ""


class QosChoice(Model, frozen=True):
    """A class of a QoS resource, as it is asked for or assigned."""

    name: str = ""
    class_name: str = field(default="", name="class")


class QosClass(Model, frozen=True):
    """One class of a QoS resource, such as a share of the cache."""

    name: str = ""
    capacity: int = 0  # assignments at one time; 0 has no limit


class QosResource(Model, frozen=True):
    """A QoS resource that a node offers, with its classes."""

    name: str = ""
    mutable: bool = False
    classes: tuple[QosClass, ...] = ()


class QosOffer(Model, frozen=True):
    """The QoS resources of a node, by whether pods or containers are assigned to them."""

    pod_resources: tuple[QosResource, ...] = field(default=(), name="podQoSResources")
    container_resources: tuple[QosResource, ...] = field(default=(), name="containerQoSResources")


class Resources(Partial, frozen=True):
    """The resources that a container or a whole pod asks for."""

    carried: ClassVar[frozenset[str]] = frozenset()

    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}
    claims: tuple[ContainerClaim, ...] = ()
    qos_resources: tuple[QosChoice, ...] = ()


class Container(Partial, frozen=True):
    """A container of a pod, as far as placement reads it."""

    carried: ClassVar[frozenset[str]] = frozenset(
        """args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe
        resizePolicy restartPolicyRules securityContext startupProbe stdin stdinOnce
        terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts
        workingDir""".split()
    )

    name: str = ""
    image: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""
    ports: tuple[ContainerPort, ...] = ()


class NodeAffinity(Model, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[Partial, ...] = ()


class Affinity(Model, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SchedulingGate(Model, frozen=True):
    name: str = ""


class SchedulingGroup(Partial, frozen=True):
    pod_group_name: str = ""


class ClaimSource(Model, frozen=True):
    """Names a claim, or the template from which to make one."""

    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class PodResourceClaim(ClaimSource, frozen=True):
    """One entry of a pod's or a PodGroup's `resourceClaims`."""

    name: str = ""
    source: ClaimSource | None = None  # the older form, whose fields are copied beside it


class PodSpec(Partial, frozen=True):
    """The spec of a pod, as far as placement reads it."""

    carried: ClassVar[frozenset[str]] = frozenset(
        """automountServiceAccountToken dnsConfig dnsPolicy
        enableServiceLinks ephemeralContainers evictionResponders hostAliases hostIPC
        hostPID hostUsers hostname hostnameOverride imagePullSecrets os readinessGates
        restartPolicy securityContext serviceAccount serviceAccountName setHostnameAsFQDN
        shareProcessNamespace subdomain""".split()
    )

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: Annotated[Any, loose(SpreadConstraints)] = None
    host_network: Annotated[Any, loose(bool)] = None
    volumes: tuple[Volume, ...] = ()
    runtime_class_name: str = ""
    scheduler_name: str = ""
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    active_deadline_seconds: Annotated[Any, loose(int)] = None
    termination_grace_period_seconds: Annotated[Any, loose(int)] = None
    qos_resources: tuple[QosChoice, ...] = ()

    def in_start_order(self) -> list[tuple[Container, bool]]:
        """Return each container, with whether it exits before the next one starts."""
        initial = [(each, each.restart_policy != "Always") for each in self.init_containers]
        return initial + [(each, False) for each in self.containers]


class PodResourceClaimStatus(Model, frozen=True):
    """Names the claim that was made for one entry of `resourceClaims`."""

    name: str = ""
    resource_claim_name: str | None = None


class ContainerExtendedResourceRequest(Model, frozen=True):
    """Names the request of a claim that serves a container's extended resource."""

    container_name: str = ""
    resource_name: str = ""
    request_name: str = ""


class ExtendedResourceClaimStatus(Partial, frozen=True):
    resource_claim_name: str = ""
    request_mappings: tuple[ContainerExtendedResourceRequest, ...] = ()


class ZoneShare(Model, frozen=True):
    """What the kubelet pins of one NUMA zone. Moorage's own: Kubernetes has no such type."""

    numa_node: int = 0
    resources: dict[str, Quantity] = {}
    memory_group: tuple[int, ...] = ()  # the zones, this one among them, that its memory spans


class MappedResource(Model, frozen=True):
    """An amount of a node's own resource that a claim's devices stand for."""

    name: str = ""
    quantity: CheckedQuantity = "0"


class OverheadResource(Model, frozen=True):
    """An amount of a node's own resource that a claim's devices cost on top."""

    name: str = ""
    per_pod: CheckedQuantity | None = None
    per_container: CheckedQuantity | None = None


class NodeAllocatableClaimStatus(Model, frozen=True):
    """What the devices of one of a pod's claims take of its node's CPU and memory."""

    resource_claim_name: str = ""
    containers: tuple[str, ...] = ()
    mapping: tuple[MappedResource, ...] = ()
    overhead: tuple[OverheadResource, ...] = ()


class _ActualResources(Partial, frozen=True):
    requests: dict[str, CheckedQuantity] | None = None


_Quantities = dict[str, CheckedQuantity]
_ClaimStatuses = tuple[NodeAllocatableClaimStatus, ...]


class ResizeStatus(Partial, frozen=True):
    """What a pod or a container has, which differs from its spec while it is resized in place."""

    allocated_resources: Annotated[Any, loose(_Quantities)] = None
    resources: Annotated[Any, loose(_ActualResources)] = None

    @property
    def allocated(self) -> dict[str, str] | None:
        """Return the requests that the kubelet has admitted, if it has said."""
        return read(self.allocated_resources, _Quantities, {}) or None

    @property
    def actual(self) -> dict[str, str] | None:
        """Return the requests that the kubelet has applied, if it has said."""
        return read(self.resources, _ActualResources, _ActualResources()).requests or None


class ContainerStatus(ResizeStatus, frozen=True):
    """The resources and QoS classes that one container has been given."""

    name: str = ""
    qos_resources: tuple[QosChoice, ...] = ()


class PodStatus(ResizeStatus, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    start_time: Annotated[Any, loose(str)] = None
    resource_claim_statuses: tuple[PodResourceClaimStatus, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None
    numa_zones: tuple[ZoneShare, ...] = ()
    qos_resources: tuple[QosChoice, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    node_allocatable_resource_claim_statuses: Annotated[Any, loose(_ClaimStatuses)] = None

    @property
    def node_allocatable_claims(self) -> _ClaimStatuses:
        """Return what the pod's claims take of its node's CPU and memory."""
        return read(self.node_allocatable_resource_claim_statuses, _ClaimStatuses, ())


class Pod(Object, frozen=True):
    """A Kubernetes Pod."""

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        """Tell whether the pod has succeeded or failed."""
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def placed(self) -> bool:
        """Tell whether the pod has been placed on a node.

        A `nodeName` alone only asks for that node: the pod's claims must be met there too.
        """
        if not self.spec.node_name:
            return False
        scheduled = condition(self.status.conditions, "PodScheduled")
        if scheduled:
            return scheduled.status == "True"
        return self.status.phase not in ("", "Pending")

    @property
    def waiting(self) -> bool:
        """Tell whether the pod still needs a node."""
        return not (self.placed or self.finished or self.metadata.deletion_timestamp)

    @property
    def lease_seconds(self) -> int | None:
        """Return how long the pod may go without renewing its lease, or None if it has none."""
        text = self.metadata.annotations.get(LEASE_SECONDS, "")
        return (int(text) or None) if text.isdecimal() and len(text) <= 6 else None

    @property
    def claim_names(self) -> list[str]:
        """Return the claims that the pod names, and those that have been made for it."""
        status = self.status
        names = [each.resource_claim_name for each in self.spec.resource_claims]
        names += (each.resource_claim_name for each in status.resource_claim_statuses)
        if extended := status.extended_resource_claim_status:
            names.append(extended.resource_claim_name)
        return list(filter(None, names))

    @property
    def standing(self) -> str:
        """Return one word for tables. It is never `Running`: Moorage starts no containers."""
        if self.metadata.deletion_timestamp:
            return "Terminating"
        if self.finished:
            return self.status.phase
        return "Placed" if self.placed else "Waiting"


class NodeSpec(Partial, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Partial, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()
    qos_resources: QosOffer = QosOffer()
    declared_features: Annotated[Any, loose(tuple[str, ...])] = None

    def declares(self, feature: str) -> bool:
        """Tell whether the node's kubelet has declared this feature."""
        return feature in read(self.declared_features, tuple[str, ...], ())


class Node(Object, frozen=True):
    """A Kubernetes Node."""

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> bool:
        """Tell whether the node is ready, which one without a Ready condition is taken to be."""
        ready = condition(self.status.conditions, "Ready")
        return ready is None or ready.status == "True"


class NamespaceSpec(Model, frozen=True):
    finalizers: tuple[str, ...] = ()


class NamespaceStatus(Model, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()


class Namespace(Object, frozen=True):
    """A Kubernetes Namespace."""

    spec: NamespaceSpec = NamespaceSpec()
    status: NamespaceStatus = NamespaceStatus()


class ConfigMap(Object, frozen=True):
    """A Kubernetes ConfigMap, in which a driver may find its parameters."""

    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}
    immutable: bool | None = None


class ObjectReference(Model, frozen=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    field_path: str = ""


class EventSource(Model, frozen=True):
    component: str = ""
    host: str = ""


class KubernetesEvent(Object, frozen=True):
    """The kind `Event`, not an event of the ledger."""

    involved_object: ObjectReference = ObjectReference()
    related: ObjectReference | None = None
    type: str = ""
    reason: str = ""
    action: str = ""
    message: str = ""
    count: int = 0
    series: Partial | None = None
    source: EventSource = EventSource()
    reporting_component: str = ""
    reporting_instance: str = ""
    first_timestamp: Timestamp = ""
    last_timestamp: Timestamp = ""
    event_time: Timestamp = ""
