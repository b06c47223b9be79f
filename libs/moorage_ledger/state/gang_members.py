"""Who belongs to each gang, and on what terms it is placed."""

from collections import Counter
from typing import NamedTuple

from moorage_schemas.core import Pod
from moorage_schemas.meta import Key, Object
from moorage_schemas.scheduling import GANG_PREFER, GANG_REQUIRE, GANG_SIZE, MAX_GANG, PodGroup
from moorage_schemas.text import listed, plural
from moorage_solver.categories import Category
from moorage_solver.gangs.gang import GangConstraints
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import display_name, gang_of, group_of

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
        """Towards its size. With no member running, the gang starts anew."""
        return len(self.running) + len(self.succeeded) * bool(self.running)

    def page(self, pod: Pod) -> dict[Key, Pod]:
        if pod.metadata.deletion_timestamp or pod.status.phase == "Failed":
            return {}
        return self.succeeded if pod.finished else self.running if pod.placed else self.waiting


class GangSpec(NamedTuple):
    size: int
    constraints: GangConstraints  # for the members that wait
    group: PodGroup | None


def refile(gangs: dict[Key, GangMembers], key: Key, old: Object | None, new: Object | None) -> None:
    if isinstance(old, Pod) and (gang := gang_of(old)) and (membership := gangs.get(gang)):
        membership.page(old).pop(key, None)
        membership.annotations -= _annotations(old)
        if not (membership.waiting or membership.running or membership.succeeded):
            del gangs[gang]
    if isinstance(new, Pod) and (gang := gang_of(new)):
        membership = gangs.get(gang) or GangMembers()
        membership.page(new)[key] = new
        membership.annotations += _annotations(new)
        if membership.waiting or membership.running or membership.succeeded:
            gangs[gang] = membership


def gang_spec(gang: Key, membership: GangMembers, group: Object | None) -> GangSpec | Unplaced:
    """`group` is the PodGroup that the members name, if they name one and it exists."""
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
        return _unfit(f"There is no {missing}.")
    for name, values in annotations.items():
        if len(values) > 1:
            return _unfit(
                f"The members of {display_name(gang)} disagree on {name}: {listed(sorted(values))}."
            )
    text, require, prefer = (min(values, default="") for values in annotations.values())
    if not (text.isascii() and text.isdecimal() and len(text) < 9 and 0 < int(text) <= MAX_GANG):
        return _unfit(f"The {display_name(gang)} needs a {GANG_SIZE} from 1 to {MAX_GANG}.")
    nodes = {pod.spec.node_name for pod in membership.running.values()} if require or prefer else ()
    constraints = GangConstraints(
        max(1, int(text) - membership.counted), require, prefer, tuple(sorted(nodes))
    )
    return GangSpec(int(text), constraints, group if isinstance(group, PodGroup) else None)


def incomplete(gang: Key, size: int, has: int | None = None) -> Unplaced:
    """Each member is told once, so what is stored holds no count that the next would outdate."""
    members = "fewer" if has is None else has
    text = f"The {display_name(gang)} needs {plural(size, 'pod')}, and has {members}."
    return Unplaced(f"gang has fewer than {size} pods", text, category=Category.GANG.value)


def _unfit(text: str) -> Unplaced:
    return Unplaced(text, text, category=Category.GANG.value)


def _annotations(pod: Pod) -> Counter[tuple[str, str]]:
    """A member that runs still binds the others to its domain."""
    notes = pod.metadata.annotations if pod.standing in ("Waiting", "Placed") else {}
    names = _ANNOTATIONS if pod.waiting else (GANG_REQUIRE, GANG_PREFER)
    return Counter((name, notes[name]) for name in names if name in notes)
