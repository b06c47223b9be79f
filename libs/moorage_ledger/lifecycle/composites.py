"""PodGroups under a CompositePodGroup. Their pods are marked as members of its one gang.

A pod names only its own PodGroup, and all else in the core knows a pod's gang from the pod alone.
"""

from typing import NamedTuple

from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.state.draft import Draft, Wait
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause
from moorage_schemas.events import Updated
from moorage_schemas.gangs import MEMBERSHIP, Membership, encoded
from moorage_schemas.meta import Key
from moorage_schemas.scheduling import COMPOSITE_GANG, MAX_GANG, CompositePodGroup, PodGroup
from moorage_solver.pods.standing import gang_of_group

_DEEPEST = 4  # as kube-scheduler has it


class Lineage(NamedTuple):
    """A PodGroup, and those above it that bind it to other groups."""

    keys: tuple[Key, ...]  # of all that were looked for
    group: PodGroup | None = None
    above: tuple[CompositePodGroup, ...] = ()  # the highest first
    fault: Cause | None = None

    @property
    def gang(self) -> Key:
        """The gang that the PodGroup's pods belong to."""
        own = gang_of_group(self.keys[0])
        return (
            own._replace(name=COMPOSITE_GANG + self.above[0].metadata.name) if self.above else own
        )


def lineage(state: State, key: Key) -> Lineage:
    """Return a PodGroup with its ancestors, up to the highest that asks anything of them."""
    keys, views = [key], list[PodGroup | CompositePodGroup]()
    while True:
        view = entry.view if (entry := state.objects.get(keys[-1])) else None
        if not isinstance(view, PodGroup | CompositePodGroup):
            return Lineage(tuple(keys), fault=cause("missing", what=str(keys[-1])))
        views.append(view)
        if not (parent := view.spec.parent_composite_pod_group_name):
            break
        if len(keys) > _DEEPEST:
            return Lineage(
                tuple(keys), fault=cause("groups-too-deep", what=str(key), most=_DEEPEST)
            )
        keys.append(Key("CompositePodGroup", key.namespace, parent))
    above = [each for each in reversed(views) if isinstance(each, CompositePodGroup)]
    while above and not _binds(above[0]):
        del above[0]
    assert isinstance(views[0], PodGroup)
    return Lineage(tuple(keys), views[0], tuple(above))


def adopt(draft: Draft, group: Key) -> bool:
    """Put a PodGroup's pods into its composite's gang, and tell whether any were not in it."""
    state, found = draft.state, lineage(draft.state, group)
    if not (found.above and (members := state.gangs.get(gang_of_group(group)))):
        return False
    is_whole = any(each.spec.disruption_mode.all is not None for each in found.above)
    text = encoded(Membership(found.gang.name, is_whole=is_whole))
    for key in sorted({*members.waiting, *members.running, *members.succeeded})[:MAX_GANG]:
        document = draft.document(key)
        pending_writes.annotate(document, MEMBERSHIP, text)
        draft.put(Updated, key, document)
    return True


def reconcile(draft: Draft, group: Key) -> None:
    """Adopt the pods of a PodGroup, now or once its parents have come."""
    if (found := lineage(draft.state, group)).fault:
        draft.wait = Wait(objects=found.keys[1:])
    adopt(draft, group)


def _binds(composite: CompositePodGroup) -> bool:
    spec = composite.spec
    goes_whole = spec.disruption_mode.all is not None
    return bool(spec.scheduling_policy.gang or spec.scheduling_constraints.topology or goes_whole)
