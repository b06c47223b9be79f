"""The workloads of some files, among each other and the files' other objects."""

from collections.abc import Container, Iterable, Iterator, Sequence

import msgspec

from moorage_objects.admission import Admitted
from moorage_objects.workloads.built_in import CronJob, DaemonSet, Job
from moorage_objects.workloads.expansion import Expansion
from moorage_objects.workloads.pod_sets import PodSet, Workload, lost_domains, with_metadata
from moorage_schemas.core import Node, Pod
from moorage_schemas.meta import Json, Key, Object, ObjectMeta
from moorage_schemas.resource import ResourceSlice
from moorage_schemas.text import listed

Templates = Sequence[tuple[PodSet, Admitted]]  # a pod of each of a workload's sets


def key_of(api_version: str, kind: str, namespace: str, name: str) -> Key:
    """Return a key for a workload, which differs from that of any stored object."""
    return Key(f"{api_version.rpartition('/')[0]}/{kind}", namespace, name)


class Workloads:
    """Says which pods the workloads add to the files, and which they replace."""

    def __init__(
        self,
        read: dict[Key, tuple[Workload, Templates]],
        views: Sequence[Object],
        standing: Container[Key] = (),
    ) -> None:
        """`views` are all objects of the files. A `standing` workload adds and replaces no pods."""
        self._read, self._nodes = read, _nodes(views)
        self._owners = {owner for view in views for owner in _owners(view.metadata)}
        pods: dict[str, list[Pod]] = {}
        for view in views:
            if isinstance(view, Pod):
                pods.setdefault(view.metadata.namespace, []).append(view)
        replica_sets: dict[str, dict[str, Object]] = {}
        for key, (workload, templates) in read.items():
            if workload.kind == "ReplicaSet":
                replica_sets.setdefault(key.namespace, {})[key.name] = templates[0][1].view
        jobs = (
            job for job, _ in read.values() if isinstance(job, Job) and not job.status.has_ended
        )
        running = {owner for job in jobs for owner in _owners(job.metadata)}
        self._expansions = {
            key: Expansion(
                each,
                templates,
                pods.get(key.namespace, ()),
                replica_sets.get(key.namespace, {}),
                is_standing=key in standing,
            )
            for key, (each, templates) in read.items()
            if not self._is_made(each.metadata)
            and not (isinstance(each, CronJob) and key in running)
        }
        self._asked = {key: each for key, each in self._expansions.items() if key not in standing}
        outdated = (pod.metadata for each in self._asked.values() for pod in each.outdated)
        self._gone = {(meta.namespace, meta.name) for meta in outdated}
        self._memberships = {
            Key("Pod", key.namespace, name): notes
            for key, each in self._expansions.items()
            for name, notes in each.memberships()
        }
        self._taken = {
            namespace: {
                p.metadata.name for p in own if (namespace, p.metadata.name) not in self._gone
            }
            for namespace, own in pods.items()
        }

    def pods_of(self, key: Key) -> Iterable[tuple[Json, str]]:
        """Return the pods that a workload adds, each with the field of its template."""
        taken = self._taken.setdefault(key.namespace, set())
        return self._asked[key].missing(taken, self._nodes) if key in self._asked else ()

    def waiting_of(self, key: Key) -> list[Key]:
        """Return the pods of a workload that is asked about, which are there and have no node."""
        pods = self._asked[key].waiting() if key in self._asked else ()
        return [Key("Pod", key.namespace, each.metadata.name) for each in pods]

    def running_of(self, key: Key) -> Iterable[Json]:
        """Return a new pod for each placed one of a workload that is asked about."""
        return self._asked[key].running() if key in self._asked else ()

    def as_member(self, key: Key, document: Json) -> Json:
        """Return an object of the files, in its workload's gang if it is such a pod."""
        if not (notes := self._memberships.get(key)):
            return document
        return with_metadata(
            document, annotations=document["metadata"].get("annotations", {}) | notes
        )

    def notes(self) -> Iterator[tuple[Key, str]]:
        """Yield what the user should know of some workloads."""
        for key, expansion in self._asked.items():
            if expansion.outdated:
                yield key, "its template differs from its pods, so those are replaced"
            if lost := sorted(lost_domains(self._read[key][0])):
                yield key, f"its template names a gang, so one {listed(lost)} is not asked for"
            if isinstance(self._read[key][0], DaemonSet) and not self._nodes:
                yield key, "it has no pods, since the files have no nodes"

    def stays(self, key: Key, document: Json) -> bool:
        """Tell whether an object outlives the pods that are replaced, and free a claim of them."""
        if key.kind != "ResourceClaim" or not self._gone:
            return key.kind != "Pod" or key[1:] not in self._gone
        owners = document["metadata"].get("ownerReferences", ())
        if any(o["kind"] == "Pod" and (key.namespace, o["name"]) in self._gone for o in owners):
            return False
        users = document.get("status", {}).get("reservedFor", [])
        left = [each for each in users if (key.namespace, each.get("name")) not in self._gone]
        if len(left) < len(users):
            document["status"] = document["status"] | {"reservedFor": left} if left else {}
        return True

    def speak_for(self, document: Json, namespace: str) -> bool:
        """Tell whether the files have the owner of an unknown workload, or what it has made."""
        try:
            meta = msgspec.convert(document.get("metadata"), ObjectMeta)
        except msgspec.ValidationError:
            return False
        meta = msgspec.structs.replace(meta, namespace=meta.namespace or namespace)
        key = key_of(document["apiVersion"], document["kind"], meta.namespace, meta.name)
        return self._is_made(meta) or (bool(meta.uid) and key in self._owners)

    def _is_made(self, meta: ObjectMeta) -> bool:
        """Tell whether another workload of the files has made this one, and so speaks for it.

        A CronJob's Jobs keep the template that they were made with, so they stand alone.
        """
        owners = (self._read[key][0] for key in _owners(meta) if key in self._read)
        return any(not isinstance(owner, CronJob) for owner in owners)


def _owners(meta: ObjectMeta) -> list[Key]:
    return [key_of(o.api_version, o.kind, meta.namespace, o.name) for o in meta.owner_references]


def _nodes(views: Sequence[Object]) -> list[Node]:
    """Return the Nodes, and the nodes that only a ResourceSlice names."""
    nodes = {view.metadata.name: view for view in views if isinstance(view, Node)}
    for name in (view.spec.node_name for view in views if isinstance(view, ResourceSlice)):
        if name:
            nodes.setdefault(name, Node(metadata=ObjectMeta(name=name)))
    return list(nodes.values())
