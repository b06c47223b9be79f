"""NodeResourceTopology: writing one for a machine, and reading anyone's.

Only NUMA zones have `type: Node` or resources, so the upstream scheduler plugin skips the rest.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from moorage_schemas.meta import Json, ObjectMeta
from moorage_schemas.nrt import GROUP, Attribute, Cost, NodeResourceTopology, Zone, ZoneResource
from moorage_schemas.quantity import UNIT, nanos
from moorage_topology import wiring
from moorage_topology.cpuset import format_cpuset, parse_cpuset
from moorage_topology.machine import Machine, Numa
from moorage_topology.pci import pci_address
from moorage_topology.wiring import PCI_DEVICES, WiringZone
from moorage_topology.zones import CPU_IDS, ZoneType, numa_name

NUMA_TYPE = "Node"
MAX_NUMA_ZONES = 1024  # the most that Linux can be built for
_MAX_AMOUNT = 2**63 * UNIT  # what is left of a far larger one could not be spelled as a quantity

POLICY = "topologyManagerPolicy"
SCOPE = "topologyManagerScope"
CPU_MANAGER = "cpuManagerPolicy"
MEMORY_MANAGER = "memoryManagerPolicy"
CPU_OPTION = "cpuManagerOption"  # followed by the option's name
TOPOLOGY_OPTION = "topologyManagerOption"
FULL_PCPUS_ONLY = f"{CPU_OPTION}FullPcpusOnly"
PREFER_CLOSEST = f"{TOPOLOGY_OPTION}PreferClosestNumaNodes"
THREADS_PER_CORE = "threadsPerCore"
RESERVED_SIBLINGS = "reserved-siblings"
CORES = "cores"
CACHE_GROUPS = "cache-groups"
MEMORY_GROUP = "memory-group"
UNPLUGGED = "unpluggedPciDevices"
FINGERPRINT = "nodeTopologyPodsFingerprint"
FINGERPRINT_METHOD = "nodeTopologyPodsFingerprintMethod"


class TopologyPolicy(StrEnum):
    """The policies of the kubelet's Topology Manager."""

    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE_NUMA_NODE = "single-numa-node"


class Scope(StrEnum):
    """Says whether the Topology Manager aligns each container, or the pod as a whole."""

    CONTAINER = "container"
    POD = "pod"


class Managers(NamedTuple):
    """The settings of the kubelet's resource managers."""

    policy: TopologyPolicy = TopologyPolicy.NONE
    scope: Scope = Scope.CONTAINER
    attributes: tuple[tuple[str, str], ...] = ()  # the other settings, as an NRT spells them


_OLD_NAMES = {
    TopologyPolicy.NONE: "None",
    TopologyPolicy.BEST_EFFORT: "BestEffort",
    TopologyPolicy.RESTRICTED: "Restricted",
    TopologyPolicy.SINGLE_NUMA_NODE: "SingleNUMANode",
}
_OLD_POLICIES = {
    name + suffix: (policy, scope)
    for policy, name in _OLD_NAMES.items()
    for suffix, scope in (
        ("", Scope.CONTAINER),
        ("ContainerLevel", Scope.CONTAINER),
        ("PodLevel", Scope.POD),
    )
}
# `numa-node-0` is in the upstream plugin's README, although the plugin itself skips it.
_NUMA_NAME = re.compile(r"(?:numa-)?node-([0-9]{1,9})")


def nrt_of(
    machine: Machine,
    name: str,
    policy: TopologyPolicy = TopologyPolicy.NONE,
    scope: Scope = Scope.CONTAINER,
    attributes: Iterable[tuple[str, str]] = (),
) -> NodeResourceTopology:
    """Return the NodeResourceTopology of an idle machine.

    Its `capacity` is physical, and its `allocatable` is the offer, all of which is available.
    """
    settings = {POLICY: policy.value, SCOPE: scope.value, **dict(attributes)}
    if settings.get(FULL_PCPUS_ONLY) == "true" and machine.cores:
        # The kubelet divides too, so cores of unequal size may give 1.
        settings[THREADS_PER_CORE] = str(sum(map(len, machine.cores)) // len(machine.cores))
    packages = sorted({node.package for node in machine.numa if node.package is not None})
    roots = [
        Zone(
            root,
            ZoneType.PCIE_ROOT.value,
            "" if numa is None else numa_name(numa),
            attributes=as_attributes(
                {PCI_DEVICES: ",".join(d.address for d in machine.devices if d.root == root)}
            ),
        )
        for root, numa in machine.roots.items()
    ]
    return NodeResourceTopology(
        f"{GROUP}/v1alpha2",
        "NodeResourceTopology",
        ObjectMeta(name=name),
        attributes=as_attributes(settings),
        zones=(
            *(_numa_zone(machine, node) for node in machine.numa),
            *(Zone(f"package-{package}", ZoneType.PACKAGE.value) for package in packages),
            *roots,
            *(
                Zone(zone.name, zone.type, attributes=as_attributes(zone.attributes))
                for zone in wiring.zones_of(machine.wiring)
            ),
        ),
    )


def _numa_zone(machine: Machine, node: Numa) -> Zone:
    supply = node.supply

    def sets(groups: Iterable[frozenset[int]]) -> str:
        return ";".join(map(format_cpuset, sorted(filter(None, groups), key=min)))

    attributes = {
        CPU_IDS: format_cpuset(supply.offered_cpus),
        # A core keeps its reserved threads, so that half a core is not taken for a whole one.
        CORES: sets(core for core in machine.cores if core & supply.offered_cpus),
        CACHE_GROUPS: sets(cache & supply.offered_cpus for cache in machine.caches),
        PCI_DEVICES: ",".join(d.address for d in machine.devices if d.numa == node.id),
    }
    return Zone(
        numa_name(node.id),
        NUMA_TYPE,
        "" if node.package is None else f"package-{node.package}",
        tuple(Cost(numa_name(other), cost) for other, cost in node.distances.items()),
        as_attributes(attributes),
        tuple(
            ZoneResource(name, str(supply.capacity[name]), str(offered), str(offered))
            for name, offered in supply.offered.items()
        ),
    )


def as_attributes(values: Mapping[str, str]) -> tuple[Attribute, ...]:
    """Return the values as attributes. Empty ones are left out, as each needs a value."""
    return tuple(Attribute(name, value) for name, value in values.items() if value)


def attributes_of(owner: NodeResourceTopology | Zone) -> dict[str, str]:
    """Return the attributes of a NodeResourceTopology or of one zone, by name."""
    return {attribute.name: attribute.value for attribute in owner.attributes}


def numa_id(name: str) -> int | None:
    """Return the id in the name of a NUMA zone, or None for any other name."""
    match = _NUMA_NAME.fullmatch(name)
    return int(match[1]) if match else None


def numa_zones(nrt: NodeResourceTopology) -> dict[int, Zone]:
    """Return the NUMA zones by their ids, in ascending order."""
    found = {numa_id(zone.name): zone for zone in nrt.zones if zone.type == NUMA_TYPE}
    return {numa: found[numa] for numa in sorted(numa for numa in found if numa is not None)}


def cpu_sets(text: str) -> tuple[frozenset[int], ...]:
    """Return the sets of CPUs in an attribute such as `0,16;1,17`."""
    return tuple(sorted(filter(None, map(parse_cpuset, text.split(";"))), key=min))


def policy_of(nrt: NodeResourceTopology) -> tuple[TopologyPolicy, Scope]:
    """Return the Topology Manager's policy and scope, from an object without `problems`."""
    policy, scope = _OLD_POLICIES[next(iter(nrt.topology_policies), "None")]
    stated = attributes_of(nrt)
    return TopologyPolicy(stated.get(POLICY, policy)), Scope(stated.get(SCOPE, scope))


def problems(nrt: NodeResourceTopology) -> Iterator[tuple[str, str]]:
    """Yield each field that keeps the object from being read, with the cause."""
    for n, old in enumerate(nrt.topology_policies[:1]):
        if old not in _OLD_POLICIES:
            yield f"topologyPolicies[{n}]", f"{old!r} is not a policy such as RestrictedPodLevel"
    for n, attribute in enumerate(nrt.attributes):
        allowed = {POLICY: list(TopologyPolicy), SCOPE: list(Scope)}.get(attribute.name)
        if isinstance(allowed, list) and attribute.value not in allowed:
            yield f"attributes[{n}].value", f"{attribute.name} is one of {', '.join(allowed)}"
    if len(numa_zones(nrt)) > MAX_NUMA_ZONES:
        yield "zones", f"at most {MAX_NUMA_ZONES} may be NUMA zones"
        return
    names: set[str | int] = set()
    offered: set[int] = set()
    for n, zone in enumerate(nrt.zones):
        numa = numa_id(zone.name) if zone.type == NUMA_TYPE else None
        identity = zone.name if numa is None else numa
        if not zone.name or identity in names:
            yield f"zones[{n}].name", "each zone needs a name of its own"
        elif zone.type == NUMA_TYPE and numa is None:
            yield f"zones[{n}].name", "a zone of type Node is named node-ID"
        if not zone.type:
            yield f"zones[{n}].type", "a zone needs a type"
        names.add(identity)
        for field, cause in (*_resource_problems(zone), *_attribute_problems(zone, offered)):
            yield f"zones[{n}].{field}", cause


def _resource_problems(zone: Zone) -> Iterator[tuple[str, str]]:
    names = set()
    for n, resource in enumerate(zone.resources):
        if not resource.name or resource.name in names:
            yield f"resources[{n}].name", "each resource needs a name of its own"
        names.add(resource.name)
        for field in "capacity", "allocatable", "available":
            try:
                if (amount := nanos(getattr(resource, field))) < 0:
                    yield f"resources[{n}].{field}", "must not be negative"
                elif amount > _MAX_AMOUNT:
                    yield f"resources[{n}].{field}", "must not be more than 8Ei"
            except ValueError as error:
                yield f"resources[{n}].{field}", str(error)


def _attribute_problems(zone: Zone, offered: set[int]) -> Iterator[tuple[str, str]]:
    if why := wiring.problem(WiringZone(zone.name, zone.type, attributes_of(zone))):
        yield "attributes", why
    if zone.type not in (NUMA_TYPE, ZoneType.PCIE_ROOT):
        return
    for n, attribute in enumerate(zone.attributes):
        try:
            _check_attribute(attribute, offered)
        except ValueError as error:
            yield f"attributes[{n}].value", f"{attribute.name}: {error}"


def _check_attribute(attribute: Attribute, offered: set[int]) -> None:
    if attribute.name == CPU_IDS:
        cpus = parse_cpuset(attribute.value)
        if cpus & offered:
            raise ValueError(f"CPUs {format_cpuset(cpus & offered)} are in another zone too")
        offered |= cpus
    elif attribute.name == MEMORY_GROUP:
        parse_cpuset(attribute.value)
    elif attribute.name in (CORES, CACHE_GROUPS):
        seen: set[int] = set()
        for cpus in map(parse_cpuset, attribute.value.split(";")):
            if cpus & seen:
                raise ValueError(f"CPUs {format_cpuset(cpus & seen)} are listed twice")
            seen |= cpus
    elif attribute.name == PCI_DEVICES:
        for address in filter(None, attribute.value.split(",")):
            if not pci_address(address):
                raise ValueError(f"{address[:60]!r} is not a PCI address")


def convert(nrt: Json, version: str) -> Json:
    """Return the object in another version. v1alpha1 has `topologyPolicies` for attributes.

    It takes objects that are not yet validated, and leaves what it cannot read as it is.
    """
    converted = nrt | {"apiVersion": f"{GROUP}/{version}"}
    attributes = nrt.get("attributes") or []
    old = nrt.get("topologyPolicies") or ["None"]
    if not (isinstance(attributes, list) and isinstance(old, list)):
        return converted
    if str(old[0]) not in _OLD_POLICIES or not all(isinstance(a, dict) for a in attributes):
        return converted
    stated = {str(item.get("name")): str(item.get("value")) for item in attributes}
    settings = dict(zip((POLICY, SCOPE), map(str, _OLD_POLICIES[old[0]]), strict=True))
    if version == "v1alpha1":
        converted.pop("attributes", None)
        settings |= stated
        name = {str(k): v for k, v in _OLD_NAMES.items()}.get(settings[POLICY], "None")
        level = "PodLevel" if settings[SCOPE] == Scope.POD else "ContainerLevel"
        converted["topologyPolicies"] = [name if name == "None" else name + level]
    elif nrt.get("topologyPolicies"):
        implied = [{"name": k, "value": v} for k, v in settings.items() if k not in stated]
        converted["attributes"] = attributes + implied
    return converted
