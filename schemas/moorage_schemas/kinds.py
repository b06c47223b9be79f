"""The kinds that a cell stores, and the names that the API gives them."""

from msgspec import Struct

from moorage_schemas import core, custom, managed, nrt, policy, queues, quota, resource, scheduling
from moorage_schemas.meta import Object

RESOURCE_GROUP = "resource.k8s.io"
_RESOURCE_VERSIONS = ("v1", "v1beta2", "v1beta1")


class Kind(Struct, frozen=True):
    """One kind of object: its names, its versions, and the struct that it is read as."""

    name: str  # as keys spell it; a custom kind's is KIND.GROUP
    plural: str
    view: type[Object]
    group: str = ""
    versions: tuple[str, ...] = ("v1",)  # objects are stored in the first
    namespaced: bool = False
    has_status: bool = False
    short_names: tuple[str, ...] = ()

    def api_version(self, version: str = "") -> str:
        """Return the `apiVersion` of a version, by default the stored one."""
        version = version or self.versions[0]
        return f"{self.group}/{version}" if self.group else version

    def name_in(self, version: str = "") -> str:
        """Return the `kind` that objects have in a version."""
        renamed = (self.name, version) == ("PodScheduling", "v1alpha2")
        return "PodSchedulingContext" if renamed else self.name.partition(".")[0]

    def plural_in(self, version: str) -> str:
        """Return the plural that URLs have in a version."""
        return (
            "podschedulingcontexts"
            if self.name_in(version) == "PodSchedulingContext"
            else self.plural
        )

    @property
    def resource(self) -> str:
        """Return the kind as error messages name it: `resourceclaims.resource.k8s.io`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural


KINDS = {
    kind.name: kind
    for kind in (
        Kind("Namespace", "namespaces", core.Namespace, has_status=True, short_names=("ns",)),
        Kind("Node", "nodes", core.Node, has_status=True, short_names=("no",)),
        Kind(
            "NodeResourceTopology",
            "noderesourcetopologies",
            nrt.NodeResourceTopology,
            nrt.GROUP,
            nrt.VERSIONS,
            short_names=("node-res-topo",),
        ),
        Kind("ConfigMap", "configmaps", core.ConfigMap, namespaced=True, short_names=("cm",)),
        Kind(
            "ResourceQuota",
            "resourcequotas",
            quota.ResourceQuota,
            namespaced=True,
            has_status=True,
            short_names=("quota",),
        ),
        Kind("Event", "events", core.KubernetesEvent, namespaced=True, short_names=("ev",)),
        Kind("Pod", "pods", core.Pod, namespaced=True, has_status=True, short_names=("po",)),
        Kind(
            "DeviceClass",
            "deviceclasses",
            resource.DeviceClass,
            RESOURCE_GROUP,
            _RESOURCE_VERSIONS,
        ),
        Kind(
            "ResourceSlice",
            "resourceslices",
            resource.ResourceSlice,
            RESOURCE_GROUP,
            _RESOURCE_VERSIONS,
        ),
        Kind(
            "DeviceTaintRule",
            "devicetaintrules",
            resource.DeviceTaintRule,
            RESOURCE_GROUP,
            ("v1", "v1beta2", "v1alpha3"),
            has_status=True,
        ),
        Kind(
            "ResourceClaimTemplate",
            "resourceclaimtemplates",
            resource.ResourceClaimTemplate,
            RESOURCE_GROUP,
            _RESOURCE_VERSIONS + managed.VERSIONS,
            namespaced=True,
        ),
        Kind(
            "ResourceClaim",
            "resourceclaims",
            resource.ResourceClaim,
            RESOURCE_GROUP,
            _RESOURCE_VERSIONS + managed.VERSIONS,
            namespaced=True,
            has_status=True,
        ),
        Kind(
            "ResourceClass",
            "resourceclasses",
            managed.ResourceClass,
            RESOURCE_GROUP,
            managed.VERSIONS,
        ),
        Kind(
            "PodScheduling",
            "podschedulings",
            managed.PodScheduling,
            RESOURCE_GROUP,
            managed.VERSIONS,
            namespaced=True,
            has_status=True,
        ),
        Kind(
            "PriorityClass",
            "priorityclasses",
            scheduling.PriorityClass,
            scheduling.GROUP,
            short_names=("pc",),
        ),
        Kind("Queue", "queues", queues.Queue, queues.GROUP, ("v1alpha1",), has_status=True),
        Kind(
            "PodGroup",
            "podgroups",
            scheduling.PodGroup,
            scheduling.GROUP,
            ("v1alpha2", "v1beta1", "v1alpha3"),
            namespaced=True,
            has_status=True,
        ),
        Kind(
            "CompositePodGroup",
            "compositepodgroups",
            scheduling.CompositePodGroup,
            scheduling.GROUP,
            ("v1alpha3",),
            namespaced=True,
            has_status=True,
        ),
        Kind(
            "PodDisruptionBudget",
            "poddisruptionbudgets",
            policy.PodDisruptionBudget,
            "policy",
            namespaced=True,
            has_status=True,
            short_names=("pdb",),
        ),
        Kind(
            "CustomResourceDefinition",
            "customresourcedefinitions",
            custom.CustomResourceDefinition,
            "apiextensions.k8s.io",
            short_names=("crd", "crds"),
        ),
    )
}

# No CustomResourceDefinition may add to these. Moorage's own group is open to them.
CLOSED_GROUPS = frozenset(kind.group for kind in KINDS.values()) - {queues.GROUP}


def is_custom(kind: str) -> bool:
    """Tell whether the kind of a key is one that a CustomResourceDefinition added."""
    return "." in kind


def defined_by(definition: custom.CustomResourceDefinition) -> Kind:
    """Return the kind that a CustomResourceDefinition adds, less the versions that are built in."""
    spec, queue = definition.spec, KINDS["Queue"]
    taken = queue.versions if definition.metadata.name == queue.resource else ()
    served = sorted((each for each in spec.versions if each.served), key=lambda v: not v.storage)
    return Kind(
        definition.defines,
        spec.names.plural,
        custom.CustomObject,
        spec.group,
        tuple(version.name for version in served if version.name not in taken),
        namespaced=spec.scope == "Namespaced",
        has_status=any(version.subresources.status is not None for version in served),
        short_names=spec.names.short_names,
    )
