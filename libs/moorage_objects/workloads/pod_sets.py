"""What every kind of workload is turned into: sets of like pods, and the gangs that they are in."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage_objects import refusals
from moorage_objects.dialects import kai, kueue, table
from moorage_objects.dialects.dialect import Markers
from moorage_objects.workloads.labels import shortened
from moorage_schemas.gangs import MEMBERSHIP, Membership, Role, encoded
from moorage_schemas.meta import Condition, Json, Object, ObjectMeta, Partial, condition
from moorage_schemas.queues import QUEUE_HINT
from moorage_schemas.scheduling import GANG, MAX_GANG

MAX_PODS = 100_000  # of one workload
_ENDED = ("Complete", "Completed", "Succeeded", "Failed")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Exclusive(NamedTuple):
    """That the pods with one value of a label have a domain to themselves, among those with any."""

    label: str
    key: str
    is_across_namespaces: bool = False

    def applied_to(self, pod: Json, *, attracts: bool) -> Json:
        """Return a pod with the anti-affinity that a webhook would give it.

        If it `attracts`, the pod gets the affinity too, since no role keeps it with its like.
        """
        if (value := pod["metadata"]["labels"].get(self.label)) is None:
            return pod
        unlike = {"key": self.label, "operator": "NotIn", "values": [value]}
        pod = self._with(pod, "podAntiAffinity", {"key": self.label, "operator": "Exists"}, unlike)
        return self._with(pod, "podAffinity", unlike | {"operator": "In"}) if attracts else pod

    def _with(self, pod: Json, rule: str, *expressions: Json) -> Json:
        selector = {"matchExpressions": list(expressions)}
        term: Json = {"labelSelector": selector, "topologyKey": self.key}
        if self.is_across_namespaces:
            term["namespaceSelector"] = {}
        affinity = pod["spec"].get("affinity", {})
        given = affinity.get(rule, {})
        affinity = affinity | {rule: given | {_REQUIRED: [*given.get(_REQUIRED, ()), term]}}
        return pod | {"spec": pod["spec"] | {"affinity": affinity}}


class Parts(NamedTuple):
    """Says that each so many pods of a set are a role of their own, such as a slice."""

    role: Role
    size: int
    offset: int = 0  # how many pods of other sets are counted before this set's first


class PodSet(NamedTuple):
    """Like pods of a workload, which are named `NAME-0`, `NAME-1` and so on."""

    name: str
    template: Json | None
    field: str  # where the workload has the template
    pods: int
    labels: Mapping[str, str] = {}  # that the controller adds, by which its pods are known
    first: int = 0  # the number in the first name
    role: str = "main"  # as the user calls these pods
    more_labels: Mapping[str, str] = {}  # that the controller adds too
    index_label: str = ""  # in which each pod has its number
    labels_by_number: Callable[[int], Mapping[str, str]] | None = None  # others that differ so
    gang: str = ""
    terms: Role = Role()  # of its gang
    roles: tuple[Role, ...] = ()  # each within the one before
    parts: Parts | None = None
    exclusive: tuple[Exclusive, ...] = ()

    def metadata(self, part: str) -> Json:
        """Return the template's labels or annotations."""
        given = (self.template or {}).get("metadata")
        found = given.get(part) if isinstance(given, dict) else None
        return found if isinstance(found, dict) else {}

    @property
    def markers(self) -> Markers:
        """The template's own labels and annotations."""
        labels, notes = (
            {key: str(value or "") for key, value in self.metadata(part).items()}
            for part in ("labels", "annotations")
        )
        return Markers(ObjectMeta(labels=labels, annotations=notes))

    @property
    def has_own_gang(self) -> bool:
        """Whether the template itself says which gang its pods are in."""
        spec = (self.template or {}).get("spec")
        has_group = isinstance(spec, dict) and bool(spec.get("schedulingGroup"))
        return has_group or GANG in self.metadata("labels") or bool(table.member(self.markers))

    def pod(self, namespace: str) -> Json:
        """Return the first of the pods, unchecked, and named like the set itself."""
        more = {key: shortened(value) for key, value in self.more_labels.items()}
        labels = more | self.metadata("labels") | dict(self.labels)
        annotations = self.metadata("annotations") | self.membership(0)
        metadata: Json = {"labels": labels or None, "annotations": annotations or None}
        metadata |= {"name": self.name, "namespace": namespace}
        return (self.template or {}) | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}

    def membership(self, index: int) -> dict[str, str]:
        """Return the annotation that puts one of the pods into its gang, if it has one."""
        if not self.gang:
            return {}
        part = [replace(self.parts.role, replica=self._part(index))] if self.parts else []
        roles = self.terms, *self.roles, *part
        name = table.WORKLOAD_GANG + self.gang
        return {MEMBERSHIP: encoded(Membership(name, roles, counts_succeeded=True))}

    def numbered(self, pod: Json, index: int) -> Json:
        """Return the set's checked pod as that one of them differs from the others."""
        labels, number = dict(pod["metadata"].get("labels", {})), self.first + index
        if self.index_label:
            labels[self.index_label] = str(number)
        if self.labels_by_number:
            labels |= self.labels_by_number(number)
        if labels:
            pod = with_metadata(pod, labels=labels)
        for exclusive in self.exclusive:
            pod = exclusive.applied_to(pod, attracts=not self.gang)
        if self.parts and (notes := self.membership(index)):
            pod = with_metadata(pod, annotations=pod["metadata"]["annotations"] | notes)
        return pod

    def with_priority(self, class_name: str) -> "PodSet":
        """Return the set with its job's PriorityClass, unless its template names one."""
        spec = (self.template or {}).get("spec")
        if not (self.template and class_name and isinstance(spec, dict)):
            return self
        spec = {"priorityClassName": class_name} | spec
        return self._replace(template=self.template | {"spec": spec})

    def _part(self, index: int) -> str:
        assert self.parts
        return f"{self.parts.role.replica}{max(0, index + self.parts.offset) // self.parts.size}"


class Status(Partial, frozen=True):
    """What the status of most jobs has in common."""

    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()

    @property
    def has_ended(self) -> bool:
        """Whether the job has succeeded or failed."""
        found = (condition(self.conditions, name) for name in _ENDED)
        return any(each and each.status == "True" for each in found)


class Workload(Object, frozen=True):
    """An object whose controller makes pods. One that is suspended is asked about all the same."""

    @property
    def short_kind(self) -> str:
        """A word that no other kind has."""
        return self.kind.lower()

    @property
    def queue(self) -> str:
        """The queue that it names in another project's words, or ""."""
        return table.queue_of(Markers(self.metadata))

    def pod_sets(self) -> Sequence[PodSet]:
        """Return the pods that it would have running."""
        raise NotImplementedError

    def not_honoured(self) -> Iterator[str]:
        """Yield its settings that bear on placement, and that its pods are placed without."""
        return iter(())

    def owns(self, kind: str, name: str) -> bool:
        """Tell whether a pod with such an owner is one of this workload's."""
        return (kind, name) == (self.kind, self.metadata.name)


def at_most(count: int, field: str) -> int:
    """Return a count that a workload gives. Raises `Refused` if it is out of range."""
    if not 0 <= count <= MAX_PODS:
        raise refusals.bad_request(f"{field}: must be between 0 and {MAX_PODS:,}")
    return count


def required(value: object, field: str) -> None:
    """Raise `Refused` for an empty field, or a misspelt one would pass for a job of no pods."""
    if not value:
        raise refusals.bad_request(f"{field}: Required value")


def distinct(names: Sequence[str], field: str) -> None:
    """Raise `Refused` if two parts of a workload have one name, as its own webhook would."""
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise refusals.bad_request(f'{field}: Duplicate value: "{name}"')


def with_metadata(document: Json, **fields: object) -> Json:
    """Return a copy of an object with other fields in its metadata."""
    return document | {"metadata": document["metadata"] | fields}


def as_gang(name: str, pod_sets: Sequence[PodSet], terms: Role | None = None) -> list[PodSet]:
    """Put pod sets into one gang, which needs all of their pods unless the terms give a number."""
    terms, everyone = terms or Role(), sum(each.pods for each in pod_sets)
    terms = replace(terms, pods=max(1, min(everyone, terms.pods or everyone)))
    return [each._replace(gang=name, terms=terms) for each in pod_sets]


def _hinted(pod_set: PodSet, queue: str) -> PodSet:
    """Return pods with their workload's queue, which a marker of their own overrides."""
    notes = {QUEUE_HINT: queue} | pod_set.metadata("annotations")
    metadata = {"labels": pod_set.metadata("labels"), "annotations": notes}
    return pod_set._replace(template=(pod_set.template or {}) | {"metadata": metadata})


def completed(workload: Workload) -> list[PodSet]:
    """Return a workload's pod sets, with what other projects' markers ask of their gangs."""
    pod_sets, own = list(workload.pod_sets()), Markers(workload.metadata)
    if workload.queue:
        pod_sets = [_hinted(each, workload.queue) for each in pod_sets]
    asked = table.asked_of_workload(own, Role())
    if asked != Role() and not any(each.gang for each in pod_sets):
        pod_sets = as_gang(workload.metadata.name, pod_sets, Role(pods=1))
    earlier, done = dict[str, int](), []
    for pod_set in pod_sets:
        if pod_set.gang and not pod_set.has_own_gang:
            terms = table.asked_of_workload(own, pod_set.terms)
            in_gang = pod_set._replace(gang=f"{workload.short_kind}-{pod_set.gang}", terms=terms)
            done.append(_with_topology(in_gang, earlier.get(pod_set.field, 0)))
        else:
            done.append(pod_set._replace(gang=""))
        earlier[pod_set.field] = earlier.get(pod_set.field, 0) + pod_set.pods
    return done


def lost_domains(workload: Workload) -> set[str]:
    """Return the keys of the domains that are not kept, since a template names its own gang."""
    asked, lost = table.asked_of_workload(Markers(workload.metadata), Role()), set[str]()
    for pod_set in (each for each in workload.pod_sets() if each.has_own_gang):
        roles = [asked, pod_set.terms, *pod_set.roles]
        if pod_set.parts:
            roles.append(pod_set.parts.role)
        lost |= {role.require for role in roles} - {each.key for each in pod_set.exclusive}
    return lost - {""}


def within_limit(pod_sets: Sequence[PodSet]) -> list[PodSet]:
    """Lower a minimum that no decision could meet. Whole roles may not add up to the limit."""
    has_roles = {each.gang for each in pod_sets if each.parts or any(r.pods for r in each.roles)}
    return [
        each._replace(
            terms=replace(each.terms, pods=1 if each.gang in has_roles else MAX_GANG, roles=0)
        )
        if each.terms.pods > MAX_GANG
        else each
        for each in pod_sets
    ]


def _with_topology(pod_set: PodSet, earlier: int) -> PodSet:
    """Return a set with the roles and parts that Kueue's and KAI's markers ask for.

    `earlier` is how many pods of the same template come before the set's.
    """
    markers = pod_set.markers
    if role := kueue.pod_set(markers, pod_set.role):
        pod_set = pod_set._replace(
            roles=(role, *pod_set.roles) if not pod_set.terms.roles else (*pod_set.roles, role)
        )
    for part in kueue.slices(markers), kai.segment(markers):
        if (part.require or part.prefer) and pod_set.parts is None:
            role = replace(part, pods=0, is_optional=True, replica=pod_set.field)
            pod_set = pod_set._replace(
                parts=Parts(role, max(1, part.pods or pod_set.pods), earlier)
            )
    return pod_set
