"""The pods that a workload lacks, given the pods and the nodes that the files hold."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from operator import eq, le

import msgspec

from moorage_objects.admission import Admitted
from moorage_objects.workloads.built_in import DaemonSet, Replicated
from moorage_objects.workloads.pod_sets import PodSet, Workload, with_metadata
from moorage_schemas.core import Node, NodeSelector, Pod
from moorage_schemas.meta import Json, Object
from moorage_schemas.quantity import nanos
from moorage_schemas.scheduling import GANG
from moorage_solver.pods.node_rules import NAME, NodeRules, named_node

_REVISIONS = {"pod-template-hash", "controller-revision-hash"}  # labels of a controller's pods
_DAEMONS_TOLERATE = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": effect}
    for effect, keys in {
        "NoExecute": ("not-ready", "unreachable"),
        "NoSchedule": ("unschedulable", "disk-pressure", "memory-pressure", "pid-pressure"),
    }.items()
    for key in keys
]


class Expansion:
    """One workload among the pods of its namespace. `templates` has a pod of each of its sets."""

    def __init__(
        self,
        workload: Workload,
        templates: Sequence[tuple[PodSet, Admitted]],
        pods: Sequence[Pod],
        replica_sets: Mapping[str, Object],
    ) -> None:
        """`replica_sets` has a pod of each ReplicaSet in the namespace, as its template has it."""
        self._workload, self._templates, self._replica_sets = workload, templates, replica_sets
        self._present: list[list[Pod]] = [[] for _ in templates]
        self.outdated: list[Pod] = []  # of an earlier template, which a rollout replaces
        by_labels: dict[tuple[str, ...], dict[tuple[str | None, ...], int]] = {}
        for at, (pod_set, _) in enumerate(templates):
            by_labels.setdefault(tuple(pod_set.labels), {})[tuple(pod_set.labels.values())] = at
        for pod in pods:
            found = (self._set_of(pod, keys, sets) for keys, sets in by_labels.items())
            if (at := next((each for each in found if each is not None), -1)) < 0:
                continue
            if self._is_outdated(pod, templates[at][1]):
                self.outdated.append(pod)
            elif not pod.finished or (templates[at][0].labels and pod.status.phase == "Succeeded"):
                self._present[at].append(pod)

    def missing(self, taken: set[str], nodes: Sequence[Node]) -> Iterator[tuple[Json, str]]:
        """Yield each pod that would be made, and its template's field. Their names join `taken`."""
        for (pod_set, admitted), present in zip(self._templates, self._present, strict=True):
            documents = [admitted.document] * max(0, pod_set.pods - len(present))
            if isinstance(self._workload, DaemonSet):
                documents = list(self._daemons(admitted, present, nodes))
            names = (f"{pod_set.name}-{index}" for index in count(pod_set.first))
            free = islice((name for name in names if name not in taken), len(documents))
            for index, (name, each) in enumerate(zip(free, documents, strict=True), len(present)):
                taken.add(name)
                yield with_metadata(pod_set.numbered(each, index), name=name), pod_set.field

    def waiting(self) -> list[Pod]:
        """Return the pods that are there and have no node."""
        return [pod for present in self._present for pod in present if pod.waiting]

    def memberships(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield the name of each pod that is there, and the annotation that puts it in its gang."""
        for (pod_set, _), present in zip(self._templates, self._present, strict=True):
            # So that `worker-2` comes before `worker-10`.
            pods = sorted(present, key=lambda pod: (len(pod.metadata.name), pod.metadata.name))
            for index, pod in enumerate(pods):
                if not (pod.spec.scheduling_group or GANG in pod.metadata.labels):
                    yield pod.metadata.name, pod_set.membership(index)

    def _set_of(
        self, pod: Pod, keys: tuple[str, ...], sets: Mapping[tuple[str | None, ...], int]
    ) -> int | None:
        owners = pod.metadata.owner_references
        if not keys and not any(self._workload.owns(each.kind, each.name) for each in owners):
            return None
        return sets.get(tuple(map(pod.metadata.labels.get, keys)))

    def _is_outdated(self, pod: Pod, template: Admitted) -> bool:
        """Tell whether a rollout would replace a pod with one that is placed differently."""
        workload, wanted = self._workload, template.view
        if not (isinstance(workload, Replicated | DaemonSet) and isinstance(wanted, Pod)):
            return False
        if not (workload.spec.is_rolled_out and _REVISIONS & pod.metadata.labels.keys()):
            return False
        for owner in pod.metadata.owner_references:
            made_from = self._replica_sets.get(owner.name) if owner.kind == "ReplicaSet" else None
            if isinstance(made_from, Pod):
                return _placed_by(made_from) != _placed_by(wanted)
        # Admission and resizing change a pod. So in a dump, only a template that asks more is new.
        is_met = le if workload.metadata.uid else eq
        own, is_daemon = _amounts(pod), isinstance(workload, DaemonSet)  # which sets the affinity
        return not (
            all(is_met(amount, own.get(key, 0)) for key, amount in _amounts(wanted).items())
            and wanted.spec.node_selector.items() <= pod.spec.node_selector.items()
            and all(claim in pod.spec.resource_claims for claim in wanted.spec.resource_claims)
            and (is_daemon or _node_affinity(wanted) in (None, _node_affinity(pod)))
        )

    def _daemons(
        self, template: Admitted, present: list[Pod], nodes: Sequence[Node]
    ) -> Iterator[Json]:
        """Yield a pod for each node that allows one and has none, as the controller writes it."""
        meta, spec = self._workload.metadata, template.document["spec"]
        spec = spec | {"tolerations": [*spec.get("tolerations", ()), *_DAEMONS_TOLERATE]}
        pod = msgspec.convert(template.document | {"spec": spec}, Pod)
        rules = NodeRules(
            "", tuple(pod.spec.node_selector.items()), _node_affinity(pod), pod.spec.tolerations
        )
        uid = meta.uid or str(uuid.uuid5(uuid.NAMESPACE_URL, f"{meta.namespace}/{meta.name}"))
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": meta.name, "uid": uid}
        document = with_metadata(template.document, ownerReferences=[owner])
        served = {each.spec.node_name or named_node(_node_affinity(each)) for each in present}
        for node in nodes:
            name = node.metadata.name
            labels = node.metadata.labels | {NAME: name}
            is_allowed = name not in served and pod.spec.node_name in ("", name)
            if is_allowed and not rules.objection(labels, node.spec.taints):
                field = {"key": "metadata.name", "operator": "In", "values": [name]}
                terms = {"nodeSelectorTerms": [{"matchFields": [field]}]}
                only = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
                yield document | {"spec": spec | {"affinity": spec.get("affinity", {}) | only}}


def _node_affinity(pod: Pod) -> NodeSelector | None:
    return pod.spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution


def _amounts(pod: Pod) -> dict[tuple[str, str], int]:
    """Return what a pod and each container ask for. A limit stands for a missing request."""
    parts = {each.name: each.resources for each, _ in pod.spec.in_start_order()}
    return {
        (part, name): nanos(text)
        for part, resources in (parts | {"": pod.spec.resources}).items()
        for name, text in (resources.limits | resources.requests).items()
    }


def _placed_by(pod: Pod) -> object:
    spec = pod.spec
    rules = spec.node_selector, _node_affinity(pod), spec.tolerations, spec.priority_class_name
    return _amounts(pod), spec.resource_claims, rules
