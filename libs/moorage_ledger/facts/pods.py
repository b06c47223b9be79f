"""The facts of a pod: where it was placed, and how it ended."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from moorage_ledger.lifecycle.pending_writes import is_deleted
from moorage_schemas import facts
from moorage_schemas.causes import conditions
from moorage_schemas.core import Pod
from moorage_schemas.endings import ending_of
from moorage_schemas.facts import Fact, Preemptor, Reference
from moorage_schemas.meta import Key, condition
from moorage_solver.pods.demand import ALIGNED
from moorage_solver.pods.standing import gang_of

_PODS = msgspec.json.Decoder(Pod)


class PodVersion(NamedTuple):
    """One version of a pod, with what its typed view leaves out."""

    pod: Pod
    preemptor: Key | None  # whom it is to be evicted for
    reason: str = ""  # why it has finished

    @property
    def node(self) -> str:
        """The node on which it has been placed, or an empty string."""
        return self.pod.spec.node_name if self.pod.placed else ""


_ABSENT = PodVersion(Pod(), None)


def read(body: str | bytes | msgspec.Raw) -> PodVersion:
    """Decode the body of a Pod as far as `compare` needs it."""
    pod = _PODS.decode(body)
    is_target = condition(pod.status.conditions, conditions.DISRUPTION_TARGET) is not None
    if not (is_target or pod.finished):
        return PodVersion(pod, None)
    document = msgspec.json.decode(body)
    preemptor = conditions.preemptor_of(document) if is_target else None
    return PodVersion(pod, preemptor, ending_of(document).reason)


def compare(key: Key, before: PodVersion | None, after: PodVersion | None) -> Iterator[Fact]:
    """Yield the facts between two versions of a pod, in the order of its life."""
    if before and (after is None or after.pod.metadata.uid != before.pod.metadata.uid):
        reference = Reference(key.namespace, key.name, before.pod.metadata.uid)
        yield from _preempted(reference, before, before.preemptor)
        yield facts.PodGone(reference, before.node)
        before = None
    if after is None:
        return
    old, pod = before or _ABSENT, after.pod
    reference = Reference(key.namespace, key.name, pod.metadata.uid)
    if old.node and old.node != after.node:
        yield facts.PodUnplaced(reference, old.node)
    if after.node and old.node != after.node:
        aligned = pod.metadata.annotations.get(ALIGNED, "")
        yield facts.PodPlaced(reference, after.node, aligned, gang_name(pod))
    if before and is_deleted(pod):
        yield from _preempted(reference, before, after.preemptor)
    if pod.finished and not old.pod.finished:
        yield facts.PodFinished(reference, after.node, pod.status.phase, after.reason)


def gang_name(pod: Pod) -> str:
    """Return the name of a pod's gang or PodGroup, without its dialect, or "" if it has none."""
    return _name(gang) if (gang := gang_of(pod)) else ""


def _preempted(victim: Reference, before: PodVersion, preemptor: Key | None) -> Iterator[Fact]:
    """Being chosen is not enough, since a cluster may refuse the eviction: it must leave too."""
    if preemptor is None or before.pod.finished or is_deleted(before.pod):
        return
    by = Preemptor(
        "Gang" if preemptor.kind == "Gang" else "Pod", preemptor.namespace, _name(preemptor)
    )
    yield facts.PodPreempted(victim, before.node, by)


def _name(key: Key) -> str:
    """Old records do not tell a PodGroup's gang from a label's, so facts name no dialect."""
    return key.name.rpartition("/")[2]
