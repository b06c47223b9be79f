"""Cuts an object of the cluster down to what placement needs, since the ledger is kept for ever.

Every field here is named to be let in. Nothing that a later Kubernetes adds to a pod or a node
can reach the ledger by default.
"""

import re
from collections.abc import Callable

import msgspec

from moorage_objects import unknown_fields, validation
from moorage_objects.conform import conform
from moorage_objects.dialects import table
from moorage_objects.refusals import Refused
from moorage_objects.versions import to_stored
from moorage_scheduler_extender import other_rules
from moorage_scheduler_extender.api import KNOWN, RETRY
from moorage_schemas.cluster import GATE, OTHER_RULES
from moorage_schemas.core import NODE_ALLOCATABLE, OPTIONAL_NODE_OPERATIONS, RESIZE_PENDING, Pod
from moorage_schemas.gangs import MEMBERSHIP
from moorage_schemas.meta import Json, Key
from moorage_schemas.neighbours import HARD_SPREAD
from moorage_schemas.queues import Queue
from moorage_solver.pods.requests import held_requests

_OURS = re.compile(r"([-a-z0-9]+\.)*moorage\.dev/")
_NEVER_THEIRS = (
    "retry|digest|unsupported|reported-use|agent-status|extender|feedback|other-rules"
    "|membership|declaration|not-honoured"
)
_ANNOTATION = re.compile(
    rf"(?!moorage\.dev/(owed-|({_NEVER_THEIRS})$)){_OURS.pattern}"
    r"|resource\.kubernetes\.io/"
    r"|(rdt|blockio)\.resources\.beta\.kubernetes\.io/"
    r"|topology\.node\.k8s\.io/"
)
_LABEL = re.compile(rf"{_OURS.pattern}|resource\.kubernetes\.io/")
_LIFETIME = ("activeDeadlineSeconds", "terminationGracePeriodSeconds")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Unreadable(Exception):
    pass


def key_of(kind: str, document: Json) -> Key:
    metadata = document["metadata"]
    return Key(kind, metadata.get("namespace", ""), metadata["name"])


def trim(kind: str, document: Json, version: str = "v1") -> Json:
    """Return what the ledger keeps of an object, in the stored version. Raises `Unreadable`."""
    known = KNOWN[kind]
    try:
        document = to_stored(document, known, version)
        body = {} if kind in table.DECLARING_KINDS else _BODIES[kind](document)
        cut = _pick(document, "apiVersion kind") | body
        cut["metadata"] = _metadata(kind, document["metadata"])
        if notes := _summaries(kind, document):
            cut["metadata"]["annotations"] = cut["metadata"].get("annotations", {}) | notes
    except Refused as error:
        raise Unreadable(str(error)) from None
    except (AttributeError, KeyError, TypeError) as error:
        raise Unreadable(f"it is not laid out as a {kind} ({error})") from None
    clean, findings = conform(cut, known.view)
    if findings.wrong:
        raise Unreadable("; ".join(map(str, findings.wrong[:3])))
    # Its CRD may be an edited one, and no share could be worked out from a weight below 0.
    if kind == "Queue" and (faults := validation.problems(kind, msgspec.convert(clean, Queue))):
        raise Unreadable("; ".join(map(str, faults[:3])))
    unknown_fields.mark(kind, clean, findings.not_understood)
    return _without_settled_resize(clean) if kind == "Pod" else clean


def _summaries(kind: str, document: Json) -> dict[str, str]:
    """Return the annotations that stand for what is cut out, in Moorage's own terms."""
    given = document["metadata"].get("annotations") or {}
    if MEMBERSHIP in given:  # only a file's workload may name its gang so
        metadata = document["metadata"] | {"annotations": given | {MEMBERSHIP: ""}}
        document = document | {"metadata": metadata}
    rules = other_rules.of(document) if kind == "Pod" else ()
    return table.marks(kind, document) | ({OTHER_RULES: ",".join(rules)} if rules else {})


def _pick(source: Json | None, names: str) -> Json:
    return {name: source[name] for name in names.split() if source.get(name)} if source else {}


def _matching(mapping: Json | None, pattern: re.Pattern[str]) -> Json:
    return {name: value for name, value in (mapping or {}).items() if pattern.match(name)}


def _filled(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _metadata(kind: str, metadata: Json) -> Json:
    labels = {name: text for name, text in (metadata.get("labels") or {}).items() if name != RETRY}
    return _pick(metadata, "name namespace uid creationTimestamp deletionTimestamp") | _filled(
        labels=labels if kind in ("Node", "Pod", "Namespace") else _matching(labels, _LABEL),
        annotations=_matching(metadata.get("annotations"), _ANNOTATION),
        ownerReferences=kind in ("Pod", "ResourceClaim") and metadata.get("ownerReferences"),
    )


def _container(container: Json) -> Json:
    resources = _pick(container.get("resources"), "requests limits claims")
    given = (each for each in container.get("ports") or () if each.get("hostPort"))
    ports = [_pick(each, "hostPort hostIP protocol") for each in given]
    return _pick(container, "name restartPolicy") | _filled(resources=resources, ports=ports)


def _pod(pod: Json) -> Json:
    spec, status = pod["spec"], pod.get("status") or {}
    kept = _pick(
        spec,
        """nodeName nodeSelector overhead preemptionPolicy priority priorityClassName
        resourceClaims resources schedulerName schedulingGroup tolerations""",
    )
    affinity = {
        name: _pick(rules, _REQUIRED) for name, rules in (spec.get("affinity") or {}).items()
    }
    spreads = spec.get("topologySpreadConstraints") or ()
    kept |= _filled(
        containers=[_container(each) for each in spec.get("containers") or ()],
        initContainers=[_container(each) for each in spec.get("initContainers") or ()],
        affinity=_pick(affinity, "nodeAffinity podAffinity podAntiAffinity"),
        topologySpreadConstraints=[c for c in spreads if c.get("whenUnsatisfiable") == HARD_SPREAD],
        schedulingGates=[g for g in spec.get("schedulingGates") or () if g.get("name") != GATE],
    )
    has_ended = status.get("phase") in ("Succeeded", "Failed")  # starting to run changes nothing
    fields = f"resourceClaimStatuses extendedResourceClaimStatus {NODE_ALLOCATABLE}"
    if spec.get("activeDeadlineSeconds"):
        kept |= {name: spec[name] for name in _LIFETIME if name in spec}  # a grace of 0 counts
        fields += " startTime"
    if has_ended:
        return {"spec": kept, "status": _pick(status, f"{fields} phase")}
    return {"spec": kept, "status": _pick(status, fields) | _resize(status)}


def _resize(status: Json) -> Json:
    """Return what the kubelet says that a pod has, which counts while it is resized in place."""

    def amounts(owner: Json) -> Json:
        actual = _filled(resources=_pick(owner.get("resources"), "requests"))
        return _pick(owner, "allocatedResources") | actual

    lists = {
        field: [_pick(each, "name") | amounts(each) for each in status.get(field) or ()]
        for field in ("containerStatuses", "initContainerStatuses")
    }
    conditions = (_pick(each, "type status reason") for each in status.get("conditions") or ())
    pending = [each for each in conditions if each.get("type") == RESIZE_PENDING]
    return amounts(status) | _filled(**lists, conditions=pending)


def _without_settled_resize(pod: Json) -> Json:
    """Return a pod without the amounts in its status, unless they differ from its spec."""
    resize = _resize(pod["status"])
    settled = pod | {"status": {n: v for n, v in pod["status"].items() if n not in resize}}
    if not resize:
        return pod
    reported, asked = (held_requests(msgspec.convert(each, Pod)) for each in (pod, settled))
    return settled if reported == asked else pod


def _node(node: Json) -> Json:
    spec, status = node.get("spec") or {}, node.get("status") or {}
    taints = [_pick(taint, "key value effect") for taint in spec.get("taints") or ()]
    conditions = (_pick(each, "type status") for each in status.get("conditions") or ())
    ready = [each for each in conditions if each.get("type") == "Ready"]
    features = [f for f in status.get("declaredFeatures") or () if f == OPTIONAL_NODE_OPERATIONS]
    return {
        "spec": _pick(spec, "unschedulable") | _filled(taints=taints),
        "status": _pick(status, "capacity allocatable")
        | _filled(conditions=ready, declaredFeatures=features),
    }


def _claim(claim: Json) -> Json:
    status = claim.get("status") or {}
    kept = {name: value for name, value in status.items() if value and name != "devices"}
    return _spec(claim) | {"status": kept}


def _group(group: Json) -> Json:
    fields = "schedulingPolicy schedulingConstraints disruptionMode resourceClaims"
    fields += " parentCompositePodGroupName"
    return {"spec": _pick(group.get("spec"), fields)}


def _template(template: Json) -> Json:
    spec = template["spec"]
    notes = _matching((spec.get("metadata") or {}).get("annotations"), _ANNOTATION)
    return {"spec": _filled(metadata=_filled(annotations=notes)) | {"spec": spec.get("spec") or {}}}


def _budget(budget: Json) -> Json:
    status = budget.get("status") or {}
    counts = {n: status[n] for n in ("disruptionsAllowed", "expectedPods") if n in status}
    return {"spec": budget.get("spec") or {}, "status": counts}


def _spec(document: Json) -> Json:
    """Return an object's spec, and any part that a later Kubernetes puts beside it.

    Such a part is kept so that it is noticed as unknown.
    """
    others = {name: part for name, part in document.items() if name not in ("spec", "metadata")}
    return {"spec": document.get("spec") or {}} | others


_BODIES: dict[str, Callable[[Json], Json]] = {
    "Namespace": lambda namespace: {"status": _pick(namespace.get("status"), "phase")},
    "Node": _node,
    "Pod": _pod,
    "ResourceClaim": _claim,
    "ResourceSlice": _spec,
    "DeviceClass": _spec,
    "DeviceTaintRule": lambda rule: _spec({n: part for n, part in rule.items() if n != "status"}),
    "Queue": lambda queue: {"spec": queue.get("spec") or {}},
    "PodGroup": _group,
    "CompositePodGroup": _group,
    "NodeResourceTopology": lambda nrt: _pick(nrt, "topologyPolicies attributes zones"),
    "PodDisruptionBudget": _budget,
    "PriorityClass": lambda priority: _pick(priority, "value globalDefault preemptionPolicy"),
    "ResourceClaimTemplate": _template,
    "ResourceQuota": lambda quota: {"spec": quota.get("spec") or {}, "status": {}},
}
