"""The coscheduling plugin of scheduler-plugins, and Koordinator, which reads its markers too."""

import msgspec
from msgspec.structs import replace

from moorage_objects.dialects.dialect import Declaring, DeclaringKind, Dialect, Markers, kind_of
from moorage_schemas.gangs import Declaration, Membership, Role, RoleTemplate
from moorage_schemas.meta import Partial
from moorage_solver.pods.node_rules import HOSTNAME

_FORMERLY = "pod-group.scheduling.sigs.k8s.io/"
_KOORDINATOR = "gang.scheduling.koordinator.sh/"
_GROUPS = f"{_KOORDINATOR}groups"
_TOPOLOGY = f"{_KOORDINATOR}network-topology-spec"
_POD_GROUP = kind_of("PodGroup", "scheduling.x-k8s.io", "v1alpha1")
_LAYERS = kind_of(
    "ClusterNetworkTopology",
    "scheduling.koordinator.sh",
    "v1alpha1",
    plural="clusternetworktopologies",
    namespaced=False,
)
_OWN_LAYERS = {"NodeTopologyLayer": HOSTNAME, "ClusterTopologyLayer": ""}


def _member(markers: Markers) -> Membership | None:
    name = markers.get("scheduling.x-k8s.io/pod-group", f"{_FORMERLY}name", f"{_KOORDINATOR}name")
    if not name:
        return None
    size = markers.number(f"{_FORMERLY}min-available") or markers.number(
        f"{_KOORDINATOR}min-available"
    )
    gang = _gathered(markers)
    if len(names := _bundled(markers, name, size)) > 1:
        roles = replace(gang, roles=len(names)), Role(name, size)
        return Membership(f"coscheduling/{'+'.join(names)}", roles)
    return Membership(f"coscheduling/{name}", (replace(gang, pods=size),), (_POD_GROUP.name, name))


def _bundled(markers: Markers, own: str, size: int) -> list[str]:
    """Return the gangs that are placed together with a pod's own, each of which is a role."""
    try:
        listed = msgspec.json.decode(markers.get(_GROUPS) or "[]", type=set[str])
    except msgspec.DecodeError:
        markers.not_honoured.append(f"{_GROUPS} (it is no list of names)")
        return []
    names = sorted({own, *(each.removeprefix(f"{markers.namespace}/") for each in listed)})
    if len(names) > 1 and (not size or any("/" in each for each in names)):
        markers.not_honoured.append(f"{_GROUPS} (across namespaces or PodGroups)")
        return []
    return names


class _GatherRule(Partial, frozen=True):
    layer: str = ""
    strategy: str = ""
    pod_count_multiple: int = 0


class _Gathering(Partial, frozen=True):
    gather_strategy: tuple[_GatherRule, ...] = ()


def _gathered(markers: Markers) -> Role:
    """Return the layers of the network within which a gang must and would like to be."""
    try:
        rules = msgspec.json.decode(markers.get(_TOPOLOGY) or "{}", type=_Gathering).gather_strategy
    except msgspec.DecodeError:
        markers.not_honoured.append(f"{_TOPOLOGY} (it cannot be read)")
        return Role()
    must, prefer = (
        [
            _OWN_LAYERS.get(each.layer, f"layer {each.layer}")
            for each in rules
            if each.strategy == way
        ]
        for way in ("MustGather", "PreferGather")
    )
    if len(must) > 1 or any(each.pod_count_multiple > 1 for each in rules):
        markers.not_honoured.append(f"{_TOPOLOGY} (podCountMultiple or a second MustGather)")
    return Role(require=next(iter(must), ""), prefer=next(iter(prefer), ""))


class _PodGroupSpec(Partial, frozen=True):
    min_member: int = 0


class _PodGroup(Declaring, frozen=True):
    spec: _PodGroupSpec = _PodGroupSpec()

    def declaration(self) -> Declaration:
        markers, name = Markers(self.metadata), self.metadata.name
        role = replace(_gathered(markers), pods=max(1, self.spec.min_member))
        _bundled(markers, name, 0)
        return Declaration(
            f"coscheduling/{name}", RoleTemplate(role), not_honoured=tuple(markers.not_honoured)
        )


class _Layer(Partial, frozen=True):
    topology_layer: str = ""
    label_key: tuple[str, ...] = ()


class _LayersSpec(Partial, frozen=True):
    network_topology_spec: tuple[_Layer, ...] = ()


class _Layers(Declaring, frozen=True):
    spec: _LayersSpec = _LayersSpec()

    def declaration(self) -> Declaration:
        layers = (each for each in self.spec.network_topology_spec if each.label_key)
        return Declaration(levels={f"layer {e.topology_layer}": e.label_key[0] for e in layers})


COSCHEDULING = Dialect(
    _member,
    (DeclaringKind(_POD_GROUP, _PodGroup), DeclaringKind(_LAYERS, _Layers)),
    dict.fromkeys(
        (
            "scheduling.koordinator.sh/device-allocate-hint",
            "scheduling.koordinator.sh/device-joint-allocate",
            "scheduling.koordinator.sh/reservation-affinity",
        ),
        (),
    ),
)
