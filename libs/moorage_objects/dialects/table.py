"""Every dialect, and the one place where its markers become Moorage's own annotations."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from moorage_objects import refusals
from moorage_objects.conform import conform
from moorage_objects.dialects import coscheduling, jobset, kai, kueue, lws, volcano
from moorage_objects.dialects.dialect import Dialect, Markers
from moorage_schemas.gangs import (
    DECLARATION,
    MEMBERSHIP,
    NOT_HONOURED,
    Membership,
    Role,
    decoded,
    encoded,
)
from moorage_schemas.meta import Json, ObjectMeta
from moorage_schemas.queues import QUEUE_HINT
from moorage_schemas.scheduling import GANG

# The first that knows a pod counts. A scheduler's own group comes before the kind that made the
# pod, since that kind's controller has set the group's minimum with its stages in mind.
DIALECTS = (
    volcano.VOLCANO,
    kai.KAI,
    coscheduling.COSCHEDULING,
    jobset.JOB_SET,
    lws.LEADER_WORKER_SET,
    kueue.KUEUE,
    Dialect(lambda markers: None, not_honoured={"yunikorn.apache.org/task-groups": ()}),
)
DECLARING_KINDS = {each.kind.name: each for dialect in DIALECTS for each in dialect.kinds}
WORKLOAD_GANG = "workload/"  # starts the name of a gang that was read from a workload in a file

_QUEUE_MARKERS = [name for each in DIALECTS for name in each.queue]
_NOT_HONOURED = {name: given for each in DIALECTS for name, given in each.not_honoured.items()}


def marks(kind: str, document: Json) -> dict[str, str]:
    """Return the annotations that say in Moorage's terms what an object says in another's.

    Its metadata must have been checked. Raises `Refused` for an object that cannot be read.
    """
    if kind == "Pod":
        return _of_pod(document)
    if (declaring := DECLARING_KINDS.get(kind)) is None:
        return {}
    clean, found = conform(document, declaring.view)
    if found.wrong:
        raise refusals.refused(400, "BadRequest", ", ".join(map(str, found.wrong)), found.wrong)
    return {DECLARATION: encoded(msgspec.convert(clean, declaring.view).declaration())}


def mark(kind: str, document: Json) -> None:
    """Put `marks` on an object, in place of those that it came with."""
    metadata, new = document["metadata"], marks(kind, document)
    given = metadata.get("annotations", {})
    if new or given.keys() & {MEMBERSHIP, DECLARATION, NOT_HONOURED}:
        kept = {n: v for n, v in given.items() if n not in (MEMBERSHIP, DECLARATION, NOT_HONOURED)}
        metadata["annotations"] = kept | new


def member(markers: Markers) -> Membership | None:
    """Return what a pod's markers say of its gang, in the first dialect that knows any."""
    return next(filter(None, (dialect.member(markers) for dialect in DIALECTS)), None)


def queue_of(markers: Markers) -> str:
    """Return the queue that the markers of a pod or a workload name, or ""."""
    return markers.get(*_QUEUE_MARKERS)


def asked_of_workload(markers: Markers, gang: Role) -> Role:
    """Return a workload's gang with the minimum and the domains that its own markers ask for."""
    for asked in (dialect.of_workload(markers) for dialect in DIALECTS):
        gang = replace(
            gang,
            pods=asked.pods or gang.pods,
            require=gang.require or asked.require,
            prefer=gang.prefer or asked.prefer,
        )
    return gang


def _of_pod(pod: Json) -> dict[str, str]:
    given = pod["metadata"]
    labels, annotations = given.get("labels") or {}, given.get("annotations") or {}
    if not (labels or annotations):
        return {}
    markers = Markers(
        ObjectMeta(namespace=given.get("namespace", ""), labels=labels, annotations=annotations)
    )
    membership = decoded(annotations.get(MEMBERSHIP, ""), Membership)
    if GANG in labels or pod.get("spec", {}).get("schedulingGroup"):
        membership = kueue.with_topology(markers, None)
    elif not (membership and membership.gang.startswith(WORKLOAD_GANG)):
        membership = kueue.with_topology(markers, member(markers))
    found = {
        MEMBERSHIP: encoded(membership) if membership else "",
        QUEUE_HINT: queue_of(markers),
        NOT_HONOURED: ",".join([*_unmet(markers), *markers.not_honoured]),
    }
    return {name: text for name, text in found.items() if text}


def _unmet(markers: Markers) -> Iterator[str]:
    for name, harmless in _NOT_HONOURED.items():
        if (value := markers.get(name)) and value.lower() not in harmless:
            yield name
