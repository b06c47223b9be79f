"""The parts of a pod's spec that are about other pods: affinity, spread and host ports."""

from typing import Annotated, Any, ClassVar

from msgspec import field

from moorage_schemas.loose import loose
from moorage_schemas.meta import Model, Partial

HARD_SPREAD = "DoNotSchedule"


class LabelSelectorRequirement(Model, frozen=True):
    """A test of one of an object's labels."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Model, frozen=True):
    """Selects the objects that pass all of its tests. An empty one selects every object."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[LabelSelectorRequirement, ...] = ()


class PodAffinityTerm(Partial, frozen=True):
    """Names some pods, and the node label by which a pod is near them or not."""

    carried: ClassVar[frozenset[str]] = frozenset()

    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    topology_key: str = ""
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


AffinityTerms = tuple[PodAffinityTerm, ...]


class PodAffinity(Model, frozen=True):
    """A pod's affinity or its anti-affinity to other pods."""

    required: Annotated[Any, loose(AffinityTerms)] = field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[Partial, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class SpreadConstraint(Partial, frozen=True):
    """Limits how unevenly some pods may be spread over the values of a node label."""

    carried: ClassVar[frozenset[str]] = frozenset()

    max_skew: int = 0
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str = ""
    node_taints_policy: str = ""
    match_label_keys: tuple[str, ...] = ()


SpreadConstraints = tuple[SpreadConstraint, ...]


class ContainerPort(Partial, frozen=True):
    """A port of a container, which may be one of its node's too."""

    container_port: int = 0
    host_port: int = 0
    host_ip: Annotated[Any, loose(str)] = field(default=None, name="hostIP")
    protocol: Annotated[Any, loose(str)] = None
