"""Who belongs to each gang, and on what terms it is placed."""

from collections import Counter
from typing import NamedTuple

from moorage_schemas._core import Pod
from moorage_schemas._meta import Key, Object
from moorage_schemas._scheduling import GANG_PREFER, GANG_REQUIRE, GANG_SIZE, MAX_GANG, PodGroup
from moorage_solver.gang import Terms
from moorage_solver.misses import Category, listed, plural
from moorage_solver.placement import Unplaced
from moorage_solver.tenants import gang_of, group_of, spoken

_WISHES = GANG_SIZE, GANG_REQUIRE, GANG_PREFER


class Roll:
    """One gang's members. Those that have failed or are being deleted are none."""

    def __init__(self) -> None:
        self.waiting: dict[Key, Pod] = {}
        self.running: dict[Key, Pod] = {}
        self.succeeded: dict[Key, Pod] = {}
        self.wishes: Counter[tuple[str, str]] = Counter()  # the members' annotations

    @property
    def counted(self) -> int:
        """Towards its size. With no member running, the gang starts anew."""
        return len(self.running) + len(self.succeeded) * bool(self.running)

    def page(self, pod: Pod) -> dict[Key, Pod]:
        if pod.metadata.deletion_timestamp or pod.status.phase == "Failed":
            return {}
        return self.succeeded if pod.finished else self.running if pod.placed else self.waiting


class Charter(NamedTuple):
    size: int
    terms: Terms  # for the members that wait
    group: PodGroup | None


def refile(rolls: dict[Key, Roll], key: Key, old: Object | None, new: Object | None) -> None:
    if isinstance(old, Pod) and (gang := gang_of(old)) and (roll := rolls.get(gang)):
        roll.page(old).pop(key, None)
        roll.wishes -= _wishes(old)
        if not (roll.waiting or roll.running or roll.succeeded):
            del rolls[gang]
    if isinstance(new, Pod) and (gang := gang_of(new)):
        roll = rolls.get(gang) or Roll()
        roll.page(new)[key] = new
        roll.wishes += _wishes(new)
        if roll.waiting or roll.running or roll.succeeded:
            rolls[gang] = roll


def charter(gang: Key, roll: Roll, group: Object | None) -> Charter | Unplaced:
    """`group` is the PodGroup that the members name, if they name one and it exists."""
    wishes = {name: {value for of, value in roll.wishes if of == name} for name in _WISHES}
    if isinstance(group, PodGroup):
        spec, notes = group.spec, group.metadata.annotations
        policy = spec.scheduling_policy.gang
        wishes[GANG_SIZE] = {str(policy.min_count if policy else 1)}
        wishes[GANG_REQUIRE].update(each.key for each in spec.scheduling_constraints.topology)
        for name in wishes.keys() & notes.keys() - {GANG_SIZE}:
            wishes[name].add(notes[name])
    elif missing := group_of(gang):
        return _unfit(f"There is no {missing}.")
    for name, values in wishes.items():
        if len(values) > 1:
            return _unfit(
                f"The members of {spoken(gang)} disagree on {name}: {listed(sorted(values))}."
            )
    text, require, prefer = (min(values, default="") for values in wishes.values())
    if not (text.isascii() and text.isdecimal() and len(text) < 9 and 0 < int(text) <= MAX_GANG):
        return _unfit(f"The {spoken(gang)} needs a {GANG_SIZE} from 1 to {MAX_GANG}.")
    nodes = {pod.spec.node_name for pod in roll.running.values()} if require or prefer else ()
    terms = Terms(max(1, int(text) - roll.counted), require, prefer, tuple(sorted(nodes)))
    return Charter(int(text), terms, group if isinstance(group, PodGroup) else None)


def incomplete(gang: Key, size: int, has: int | None = None) -> Unplaced:
    """Each member is told once, so what is stored holds no count that the next would outdate."""
    members = "fewer" if has is None else has
    text = f"The {spoken(gang)} needs {plural(size, 'pod')}, and has {members}."
    return Unplaced(f"gang has fewer than {size} pods", text, category=Category.GANG.value)


def _unfit(text: str) -> Unplaced:
    return Unplaced(text, text, category=Category.GANG.value)


def _wishes(pod: Pod) -> Counter[tuple[str, str]]:
    """A member that runs still binds the others to its domain."""
    notes = pod.metadata.annotations if pod.standing in ("Waiting", "Placed") else {}
    names = _WISHES if pod.waiting else (GANG_REQUIRE, GANG_PREFER)
    return Counter((name, notes[name]) for name in names if name in notes)
