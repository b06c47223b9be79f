"""Who belongs to each gang, and on what terms it is placed."""

from collections import Counter
from typing import NamedTuple

from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key, Object
from moorage_schemas.scheduling import GANG_PREFER, GANG_REQUIRE, GANG_SIZE, MAX_GANG, PodGroup
from moorage_solver.categories import Category
from moorage_solver.gangs.members import GangConstraints
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import gang_of, group_of

_ANNOTATIONS = GANG_SIZE, GANG_REQUIRE, GANG_PREFER


class GangMembers:
    """One gang's members. Those that have failed or are being deleted are none."""

    def __init__(self) -> None:
        self.waiting: dict[Key, Pod] = {}
        self.running: dict[Key, Pod] = {}
        self.succeeded: dict[Key, Pod] = {}
        self.annotations: Counter[tuple[str, str]] = Counter()  # the members' annotations

    @property
    def counted(self) -> int:
        """Members that count towards its size. With no member running, the gang starts anew."""
        return len(self.running) + len(self.succeeded) if self.running else 0

    def list_for(self, pod: Pod) -> dict[Key, Pod]:
        """Return where a pod in this phase is kept."""
        if pod.metadata.deletion_timestamp or pod.status.phase == "Failed":
            return {}
        return self.succeeded if pod.finished else self.running if pod.placed else self.waiting


class GangSpec(NamedTuple):
    """What a gang asks for, however it was declared."""

    size: int
    constraints: GangConstraints  # for the members that wait
    group: PodGroup | None


def refile(gangs: dict[Key, GangMembers], key: Key, old: Object | None, new: Object | None) -> None:
    """Take one change to one pod into the index of gangs."""
    if isinstance(old, Pod) and (gang := gang_of(old)) and (membership := gangs.get(gang)):
        membership.list_for(old).pop(key, None)
        membership.annotations -= _annotations(old)
        if not (membership.waiting or membership.running or membership.succeeded):
            del gangs[gang]
    if isinstance(new, Pod) and (gang := gang_of(new)):
        membership = gangs.get(gang) or GangMembers()
        membership.list_for(new)[key] = new
        membership.annotations += _annotations(new)
        if membership.waiting or membership.running or membership.succeeded:
            gangs[gang] = membership


def gang_spec(gang: Key, membership: GangMembers, group: Object | None) -> GangSpec | Unplaced:
    """Return what a gang asks for, or why that is not clear.

    `group` is the PodGroup that the members name, if they name one and it exists.
    """
    annotations = {
        name: {value for of, value in membership.annotations if of == name} for name in _ANNOTATIONS
    }
    if isinstance(group, PodGroup):
        spec, notes = group.spec, group.metadata.annotations
        policy = spec.scheduling_policy.gang
        annotations[GANG_SIZE] = {str(policy.min_count if policy else 1)}
        annotations[GANG_REQUIRE].update(each.key for each in spec.scheduling_constraints.topology)
        for name in annotations.keys() & notes.keys() - {GANG_SIZE}:
            annotations[name].add(notes[name])
    elif missing := group_of(gang):
        return _unfit(cause("missing", what=str(missing)))
    for name, values in annotations.items():
        if len(values) > 1:
            return _unfit(
                cause("gang-disagrees", gang=gang, name=name, values=tuple(sorted(values)))
            )
    text, require, prefer = (min(values, default="") for values in annotations.values())
    if not (size := _size(text)):
        return _unfit(cause("gang-size-invalid", gang=gang, most=MAX_GANG))
    nodes = {pod.spec.node_name for pod in membership.running.values()} if require or prefer else ()
    constraints = GangConstraints(
        max(1, size - membership.counted), require, prefer, tuple(sorted(nodes))
    )
    return GangSpec(size, constraints, group if isinstance(group, PodGroup) else None)


def size_for(member: Pod, group: Object | None) -> int:
    """Return the size of a gang as one member has it, even one that no longer waits."""
    if isinstance(group, PodGroup):
        policy = group.spec.scheduling_policy.gang
        return policy.min_count if policy else 1
    return _size(member.metadata.annotations.get(GANG_SIZE, "")) or 1


def incomplete(gang: Key, size: int, has: int | None = None) -> Unplaced:
    """Say that a gang lacks members. What is stored has no count, which the next would outdate."""
    return _unfit(
        cause("gang-incomplete", gang=gang, size=size, has="fewer" if has is None else has)
    )


def _size(text: str) -> int:
    """Return 0 for a text that is no valid size."""
    is_number = text.isascii() and text.isdecimal() and len(text) < 9
    return int(text) if is_number and int(text) <= MAX_GANG else 0


def _unfit(why: Cause) -> Unplaced:
    return Unplaced(why, category=Category.GANG.value)


def _annotations(pod: Pod) -> Counter[tuple[str, str]]:
    """A member that runs still binds the others to its domain."""
    notes = pod.metadata.annotations if pod.standing in ("Waiting", "Placed") else {}
    names = _ANNOTATIONS if pod.waiting else (GANG_REQUIRE, GANG_PREFER)
    return Counter((name, notes[name]) for name in names if name in notes)
