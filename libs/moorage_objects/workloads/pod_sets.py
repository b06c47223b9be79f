"""What every kind of workload is turned into: sets of like pods, and the gangs that they are in."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple

from moorage_objects import refusals
from moorage_schemas.meta import Condition, Json, Object, Partial, condition
from moorage_schemas.scheduling import GANG, GANG_PREFER, GANG_REQUIRE, GANG_SIZE, MAX_GANG

MAX_PODS = 100_000  # of one workload
KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
_KUEUE_REQUIRED = "kueue.x-k8s.io/podset-required-topology"
_KUEUE_PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
_KUEUE_GROUP = "kueue.x-k8s.io/podset-group-name"
_ENDED = ("Complete", "Completed", "Succeeded", "Failed")
_MAX_LABEL = 63


class Gang(NamedTuple):
    """The terms on which some pods are placed together."""

    name: str
    size: int
    require: str = ""
    prefer: str = ""


class PodSet(NamedTuple):
    """Like pods of a workload, which are named `NAME-0`, `NAME-1` and so on."""

    name: str
    template: Json | None
    field: str  # where the workload has the template
    pods: int
    labels: Mapping[str, str] = {}  # that the controller adds, by which its pods are known
    gang: Gang | None = None
    first: int = 0  # the number in the first name

    def metadata(self, part: str) -> Json:
        """Return the template's labels or annotations."""
        given = (self.template or {}).get("metadata")
        found = given.get(part) if isinstance(given, dict) else None
        return found if isinstance(found, dict) else {}

    @property
    def has_own_gang(self) -> bool:
        """Whether the template itself says which gang its pods are in."""
        spec = (self.template or {}).get("spec")
        has_group = isinstance(spec, dict) and bool(spec.get("schedulingGroup"))
        return has_group or GANG in self.metadata("labels")

    def pod(self, namespace: str, kind: str) -> Json:
        """Return one of the pods, named like the set itself. `kind` starts its gang's name."""
        labels, annotations = (
            self.metadata("labels") | dict(self.labels),
            self.metadata("annotations"),
        )
        if self.gang and not self.has_own_gang:
            name, size, require, prefer = self.gang
            terms = {
                GANG_SIZE: str(min(size, MAX_GANG)),
                GANG_REQUIRE: require,
                GANG_PREFER: prefer,
            }
            labels[GANG] = _as_label(f"{kind}-{name}")
            annotations = {key: value for key, value in terms.items() if value} | annotations
        metadata: Json = {"labels": labels or None, "annotations": annotations or None}
        metadata |= {"name": self.name, "namespace": namespace}
        return (self.template or {}) | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}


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


def as_gang(name: str, pod_sets: Sequence[PodSet], minimum: int | None = None) -> list[PodSet]:
    """Put pod sets into one gang, by default of all their pods.

    The sets for which Kueue's annotations ask one domain are a gang of their own.
    """
    roles = [_kueue_role(each) for each in pod_sets]
    sizes = Counter[tuple[str, str, str] | None]()
    for role, each in zip(roles, pod_sets, strict=True):
        sizes[role] += each.pods
    gangs = {
        role: Gang(f"{name}-{number}", size, *role[1:]) if role else Gang(name, size)
        for number, (role, size) in enumerate(sizes.items())
    }
    if minimum and None in gangs:
        gangs[None] = Gang(name, max(1, min(sizes[None], minimum - sizes.total() + sizes[None])))
    return [
        each._replace(gang=gangs[role] if role or sizes[role] > 1 else None)
        for role, each in zip(roles, pod_sets, strict=True)
    ]


def _kueue_role(pod_set: PodSet) -> tuple[str, str, str] | None:
    """Return what tells apart the pods that Kueue keeps in one domain, and the keys of that."""
    notes = {key: str(value) for key, value in pod_set.metadata("annotations").items()}
    keys = notes.get(_KUEUE_REQUIRED, ""), notes.get(_KUEUE_PREFERRED, "")
    return (notes.get(_KUEUE_GROUP) or pod_set.field, *keys) if any(keys) else None


def _as_label(name: str) -> str:
    if len(name) <= _MAX_LABEL:
        return name
    return f"{name[:50]}-{blake2b(name.encode(), digest_size=6).hexdigest()}"
