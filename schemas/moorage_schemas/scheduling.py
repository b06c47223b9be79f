"""The kinds of `scheduling.k8s.io`, and what stands in for a PodGroup where there is none."""

from moorage_schemas.core import PodResourceClaim, PodResourceClaimStatus
from moorage_schemas.meta import Condition, Model, Object, Partial

GROUP = "scheduling.k8s.io"

GANG = "moorage.dev/gang"  # a pod's label
GROUP_GANG = "podgroup/"  # starts the name of a PodGroup's gang; no label's value has a slash
COMPOSITE_GANG = "composite/"  # likewise for a CompositePodGroup
# Annotations of a pod. All but the first may be on its PodGroup instead.
GANG_SIZE = "moorage.dev/gang-size"
GANG_REQUIRE = "moorage.dev/gang-require"
GANG_PREFER = "moorage.dev/gang-prefer"
GANG_GRACE = "moorage.dev/gang-grace-seconds"
MAX_GANG = 2048  # pods in one decision, whose record has a limit

GROUP_CLAIM_NAME = "resource.kubernetes.io/podgroup-claim-name"
NEVER = "Never"  # a preemptionPolicy
PREEMPT_LOWER = "PreemptLowerPriority"  # the other one, and the default
# The classes that exist without an object.
SYSTEM_PRIORITIES = {"system-cluster-critical": 2000000000, "system-node-critical": 2000001000}


class PriorityClass(Object, frozen=True):
    """A named priority, with whether its pods may preempt others."""

    value: int = 0
    global_default: bool = False
    description: str = ""
    preemption_policy: str = ""


class GangPolicy(Model, frozen=True):
    min_count: int = 0


class SchedulingPolicy(Model, frozen=True):
    basic: Partial | None = None
    gang: GangPolicy | None = None


class TopologyConstraint(Model, frozen=True):
    key: str = ""


class SchedulingConstraints(Model, frozen=True):
    topology: tuple[TopologyConstraint, ...] = ()


class PodGroupSpec(Model, frozen=True):
    """Says how the pods of a group are scheduled, and which claims they share."""

    pod_group_template_ref: Partial | None = None
    parent_composite_pod_group_name: str = ""
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    disruption_mode: str = ""
    priority_class_name: str = ""
    priority: int | None = None
    preemption_policy: str = ""


class PodGroupStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()
    resource_claim_statuses: tuple[PodResourceClaimStatus, ...] = ()


class PodGroup(Object, frozen=True):
    """A group of pods, which is a gang if its policy says so."""

    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class CompositeGangPolicy(Model, frozen=True):
    min_group_count: int = 0


class CompositePolicy(Model, frozen=True):
    basic: Partial | None = None
    gang: CompositeGangPolicy | None = None


class CompositeDisruptionMode(Model, frozen=True):
    single: Partial | None = None
    all: Partial | None = None


class CompositePodGroupSpec(Model, frozen=True):
    """Says how the groups that name this one as their parent are scheduled together."""

    parent_composite_pod_group_name: str = ""
    workload_ref: Partial | None = None
    scheduling_policy: CompositePolicy = CompositePolicy()
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    disruption_mode: CompositeDisruptionMode = CompositeDisruptionMode()
    priority_class_name: str = ""
    priority: int | None = None
    preemption_policy: str = ""


class CompositePodGroup(Object, frozen=True):
    """A group of groups, which is one gang with them as its roles if its policy says so."""

    spec: CompositePodGroupSpec = CompositePodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()
