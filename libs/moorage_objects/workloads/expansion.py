"""The pods that a workload lacks, given the pods and the nodes that the files hold."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice

import msgspec

from moorage_objects.admission import Admitted
from moorage_objects.workloads import labels
from moorage_objects.workloads.built_in import DaemonSet
from moorage_objects.workloads.pod_sets import PodSet, Workload, with_metadata
from moorage_objects.workloads.rollouts import is_outdated, node_affinity
from moorage_schemas.core import Node, Pod
from moorage_schemas.meta import Json, Object
from moorage_schemas.scheduling import GANG
from moorage_solver.pods.node_rules import NAME, NodeRules, named_node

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
        *,
        is_standing: bool,
    ) -> None:
        """`replica_sets` has a pod of each ReplicaSet in the namespace, as its template has it."""
        self._workload, self._templates = workload, templates
        self._present: list[list[Pod]] = [[] for _ in templates]
        self.outdated: list[Pod] = []  # of an earlier template, which a rollout replaces
        by_labels: dict[tuple[str, ...], dict[tuple[str | None, ...], int]] = {}
        for at, (pod_set, _) in enumerate(templates):
            by_labels.setdefault(tuple(pod_set.labels), {})[tuple(pod_set.labels.values())] = at
        for pod in pods:
            found = (self._set_of(pod, keys, sets) for keys, sets in by_labels.items())
            if (at := next((each for each in found if each is not None), -1)) < 0:
                continue
            if not is_standing and is_outdated(pod, workload, templates[at][1].view, replica_sets):
                self.outdated.append(pod)
            elif not pod.finished or (templates[at][0].labels and pod.status.phase == "Succeeded"):
                self._present[at].append(pod)

    def missing(self, taken: set[str], nodes: Sequence[Node]) -> Iterator[tuple[Json, str]]:
        """Yield each pod that would be made, and its template's field. Their names join `taken`."""
        for (pod_set, admitted), present in zip(self._templates, self._present, strict=True):
            template = _labelled_like(admitted.document, pod_set, present)
            if isinstance(self._workload, DaemonSet):
                documents = list(self._daemons(template, present, nodes))
            else:
                documents = [template] * max(0, pod_set.pods - len(present))
            names = (f"{pod_set.name}-{number}" for number in count(pod_set.first))
            free = islice((name for name in names if name not in taken), len(documents))
            held = set(_indexes(pod_set, present).values())
            indexes = (index for index in count() if index not in held)
            for name, document, index in zip(free, documents, indexes, strict=False):
                taken.add(name)
                yield with_metadata(pod_set.numbered(document, index), name=name), pod_set.field

    def waiting(self) -> list[Pod]:
        """Return the pods that are there and have no node."""
        return [pod for present in self._present for pod in present if pod.waiting]

    def running(self) -> Iterator[Json]:
        """Yield each pod that is there and does not wait, as its template would make it anew."""
        if isinstance(self._workload, DaemonSet):  # whose pods are one to a node
            return
        for (pod_set, admitted), present in zip(self._templates, self._present, strict=True):
            template = _labelled_like(admitted.document, pod_set, present)
            indexes = _indexes(pod_set, present)
            names = [pod.metadata.name for pod in present if not pod.waiting]
            for name in names[: max(0, pod_set.pods - (len(present) - len(names)))]:
                yield with_metadata(pod_set.numbered(template, indexes[name]), name=name)

    def memberships(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield the name of each pod that is there, and the annotation that puts it in its gang."""
        for (pod_set, _), present in zip(self._templates, self._present, strict=True):
            indexes = _indexes(pod_set, present)
            for pod in present:
                if not (pod.spec.scheduling_group or GANG in pod.metadata.labels):
                    yield pod.metadata.name, pod_set.membership(indexes[pod.metadata.name])

    def _set_of(
        self, pod: Pod, keys: tuple[str, ...], sets: Mapping[tuple[str | None, ...], int]
    ) -> int | None:
        owners = pod.metadata.owner_references
        if not keys and not any(self._workload.owns(each.kind, each.name) for each in owners):
            return None
        return sets.get(tuple(map(pod.metadata.labels.get, keys)))

    def _daemons(self, template: Json, present: list[Pod], nodes: Sequence[Node]) -> Iterator[Json]:
        """Yield a pod for each node that allows one and has none, as the controller writes it."""
        meta, spec = self._workload.metadata, template["spec"]
        spec = spec | {"tolerations": [*spec.get("tolerations", ()), *_DAEMONS_TOLERATE]}
        pod = msgspec.convert(template | {"spec": spec}, Pod)
        rules = NodeRules(
            "", tuple(pod.spec.node_selector.items()), node_affinity(pod), pod.spec.tolerations
        )
        uid = labels.uid_of(meta)
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": meta.name, "uid": uid}
        document = with_metadata(template, ownerReferences=[owner])
        served = {each.spec.node_name or named_node(node_affinity(each)) for each in present}
        for node in nodes:
            name = node.metadata.name
            own = node.metadata.labels | {NAME: name}
            is_allowed = name not in served and pod.spec.node_name in ("", name)
            if is_allowed and not rules.objection(own, node.spec.taints):
                field = {"key": "metadata.name", "operator": "In", "values": [name]}
                terms = {"nodeSelectorTerms": [{"matchFields": [field]}]}
                only = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
                yield document | {"spec": spec | {"affinity": spec.get("affinity", {}) | only}}


def _labelled_like(template: Json, pod_set: PodSet, present: Sequence[Pod]) -> Json:
    """Return a pod with the real values of the labels that were made up, where others have them."""
    given = present[0].metadata.labels if present else {}
    real = {key: given[key] for key in pod_set.more_labels if key in given}
    if not real:
        return template
    return with_metadata(template, labels=template["metadata"]["labels"] | real)


def _indexes(pod_set: PodSet, present: Sequence[Pod]) -> dict[str, int]:
    """Return which of a set's pods each one is, by its name. One that does not say fills a gap."""
    found = {}
    for meta in (pod.metadata for pod in present):
        text = meta.labels.get(pod_set.index_label) or meta.name.removeprefix(f"{pod_set.name}-")
        if pod_set.index_label and text.isascii() and text.isdecimal() and len(text) < 10:
            found[meta.name] = int(text) - pod_set.first
    held = set(found.values())
    others = [pod.metadata.name for pod in present if pod.metadata.name not in found]
    others.sort(key=lambda name: (len(name), name))  # so that `worker-2` comes before `worker-10`
    gaps = (index for index in count() if index not in held)
    return found | dict(zip(others, gaps, strict=False))
