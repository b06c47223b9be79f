"""Rules for the core kinds. A pod is checked in the fields that placement reads."""

import base64
import re

from moorage_objects.validation import common, names, neighbours, qos, scheduling
from moorage_objects.validation.path import Path
from moorage_schemas import pod_limits
from moorage_schemas.core import LEASE_SECONDS, ConfigMap, Node, Pod, PodSpec, Resources
from moorage_schemas.loose import read
from moorage_schemas.neighbours import HARD_SPREAD, SpreadConstraints
from moorage_schemas.nrt import REPORTED_USE, NodeResourceTopology
from moorage_schemas.quantity import UNIT, nanos
from moorage_topology import account, nrt

_NODE_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_NATIVE_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-.+")
_MAX_CONFIG_MAP_BYTES = 2**20
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def pod(pod: Pod, path: Path) -> None:
    """Check a Pod, in the fields that placement reads."""
    # One that is stored already must stay editable, or its finalizers could never be removed.
    if not pod.metadata.resource_version and (excesses := pod_limits.exceeded(pod.spec)):
        for field, items, found, most in excesses:
            (path / "spec" / field).too_many(found, most, items)
        return  # the other checks would take long
    if (lease := pod.metadata.annotations.get(LEASE_SECONDS)) is not None and not pod.lease_seconds:
        at = (path / "metadata" / "annotations")[LEASE_SECONDS]
        at.invalid(lease, "must be a whole number of seconds, from 1 to 999999")
    qos.pod(pod, path)
    scheduling.pod(pod, path)
    spec, path = pod.spec, path / "spec"
    if not pod.metadata.resource_version:
        neighbours.pod(spec, path)
    deadline = read(spec.active_deadline_seconds, int, 1)
    if not (pod.metadata.resource_version or 1 <= deadline < 2**31):
        (path / "activeDeadlineSeconds").invalid(deadline, f"must be between 1 and {2**31 - 1}")
    common.claim_entries(spec.resource_claims, path / "resourceClaims")
    _containers(spec, path)
    for volume, at in (path / "volumes").each(spec.volumes):
        if volume.ephemeral and volume.ephemeral.volume_claim_template.spec.resources.claims:
            at /= "ephemeral.volumeClaimTemplate.spec.resources.claims"
            at.forbidden("claims belong to containers, and a volume cannot have them")
    _resources(spec.resources, path / "resources", spec)
    common.amounts(spec.overhead, path / "overhead")
    if spec.node_name:
        names.dns_subdomain(spec.node_name, path / "nodeName")
    names.labels(spec.node_selector, path / "nodeSelector")
    if required := spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution:
        at = path / "affinity" / "nodeAffinity" / "requiredDuringSchedulingIgnoredDuringExecution"
        common.node_selector(required, at)
    for toleration, at in (path / "tolerations").each(spec.tolerations):
        common.toleration(toleration, at, _NODE_EFFECTS, may_compare=True)
        if not toleration.key and toleration.operator != "Exists":
            (at / "operator").invalid(toleration.operator, "must be Exists when `key` is empty")
    for gate, at in (path / "schedulingGates").each(spec.scheduling_gates, unique="name"):
        names.qualified_name(gate.name, at)
    if spec.scheduling_gates and spec.node_name:
        (path / "nodeName").forbidden("cannot be set until all schedulingGates have been cleared")


def ignored_by_placement(spec: PodSpec) -> list[str]:
    """Return the pod's fields that kube-scheduler would honour and Moorage alone does not."""
    affinity = spec.affinity
    preferred = affinity.node_affinity.preferred_during_scheduling_ignored_during_execution
    spreads = read(spec.topology_spread_constraints, SpreadConstraints, ())
    present = {
        f"affinity.podAffinity.{_PREFERRED}": affinity.pod_affinity.preferred,
        f"affinity.podAntiAffinity.{_PREFERRED}": affinity.pod_anti_affinity.preferred,
        f"affinity.nodeAffinity.{_PREFERRED}": preferred,
        "topologySpreadConstraints with ScheduleAnyway": any(
            each.when_unsatisfiable != HARD_SPREAD for each in spreads
        ),
        "volumes[].persistentVolumeClaim": any(v.persistent_volume_claim for v in spec.volumes),
        "volumes[].ephemeral": any(volume.ephemeral for volume in spec.volumes),
        "runtimeClassName": spec.runtime_class_name,
    }
    return [f"spec.{field}" for field, value in present.items() if value]


def node(node: Node, path: Path) -> None:
    """Check a Node's taints, resources and QoS classes."""
    taints = path / "spec" / "taints"
    for taint, at in taints.each(node.spec.taints, unique=lambda each: (each.key, each.effect)):
        common.taint(taint, at, _NODE_EFFECTS)
    common.amounts(node.status.capacity, path / "status" / "capacity")
    common.amounts(node.status.allocatable, path / "status" / "allocatable")
    qos.offer(node.status.qos_resources, path / "status" / "qosResources")


def topology(topology: NodeResourceTopology, path: Path) -> None:
    """Check that a NodeResourceTopology can be read."""
    for field, cause in nrt.problems(topology):
        (path / field).invalid("<value omitted>", cause)
    try:
        account.reported_use(topology)
    except ValueError as error:
        (path / "metadata" / "annotations")[REPORTED_USE].invalid("<value omitted>", str(error))


def config_map(config_map: ConfigMap, path: Path) -> None:
    """Check a ConfigMap's keys and size."""
    size = sum(len(value.encode()) for value in config_map.data.values())
    for field, entries in (("data", config_map.data), ("binaryData", config_map.binary_data)):
        for key in entries:
            if not re.fullmatch(r"(?!\.$|\.\.)[-._a-zA-Z0-9]{1,253}", key):
                (path / field)[key].invalid(
                    key, "must be up to 253 letters, digits, '-', '_' or '.'"
                )
    for key, value in config_map.binary_data.items():
        if key in config_map.data:
            (path / "data")[key].invalid(key, "duplicate of key present in binaryData")
        try:
            size += len(base64.b64decode(re.sub("[\r\n]", "", value), validate=True))
        except ValueError:
            (path / "binaryData")[key].invalid("<value omitted>", "must be base64")
    if size > _MAX_CONFIG_MAP_BYTES:
        (path / "data").forbidden(f"may not be more than {_MAX_CONFIG_MAP_BYTES} bytes in all")


def _containers(spec: PodSpec, path: Path) -> None:
    if not spec.containers:
        (path / "containers").required()
    seen = set()
    for field, containers in (
        ("containers", spec.containers),
        ("initContainers", spec.init_containers),
    ):
        for container, at in (path / field).each(containers):
            if not container.name:
                (at / "name").required()
            elif container.name in seen:
                (at / "name").duplicate(container.name)
            else:
                names.dns_label(container.name, at / "name")
            seen.add(container.name)
            _resources(container.resources, at / "resources", spec)


def _resources(resources: Resources, path: Path, spec: PodSpec) -> None:
    for field, amounts in (("requests", resources.requests), ("limits", resources.limits)):
        common.amounts(amounts, path / field)
        for name, amount in amounts.items():
            at = (path / field)[name]
            if "/" not in name and not _NATIVE_RESOURCE.fullmatch(name):
                at.invalid(name, "must be a standard resource type or fully qualified")
            elif "/" in name and nanos(amount) % UNIT:
                at.invalid(amount, "must be an integer")
    for name, amount in resources.requests.items():
        if name in resources.limits and nanos(amount) > nanos(limit := resources.limits[name]):
            (path / "requests").invalid(amount, f"must not be more than {name} limit of {limit}")
    declared = [entry.name for entry in spec.resource_claims]
    for claim, at in (path / "claims").each(resources.claims, unique=lambda c: (c.name, c.request)):
        if claim.name not in declared:
            have = ", ".join(declared) or "which is empty"
            at.not_found(claim.name, f"must be one of the names in pod.spec.resourceClaims: {have}")
        if claim.request:
            names.dns_label(claim.request, at / "request")
