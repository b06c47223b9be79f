"""How many pods of one demand each node would hold, as it is or without some of its tenants.

The count is an upper bound: it leaves out what pods on different nodes take from each other, and a
search that is not soon decided counts as a fit. A survey is revisited only where the fleet has
changed, and a node that would hold none is not looked at again until then.
"""

from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from moorage_schemas._meta import Key
from moorage_solver import qos
from moorage_solver.fleet import Fleet
from moorage_solver.judge import Judge
from moorage_solver.lens import Lens, NodeState, without_amounts
from moorage_solver.misses import UNDECIDED, Miss
from moorage_solver.search import QUICK_STEPS
from moorage_solver.shelf import Usage
from moorage_solver.tenants import LEAVING, Unit
from moorage_solver.trial import trial


class Evictable(NamedTuple):
    """Which tenants may go. By default none."""

    ceiling: int = LEAVING  # the highest priority
    leaving_below: int = LEAVING  # pods under this priority that are being deleted count as gone
    born_after: str = ""  # if given, only those created later
    spared: Key | None = None  # a gang
    kept: frozenset[Key] = frozenset()  # claims that stay allocated

    def allows(self, unit: Unit) -> bool:
        if unit.is_leaving and unit.priority < self.leaving_below:
            return True
        is_young = not self.born_after or unit.born > self.born_after
        return unit.priority <= self.ceiling and is_young and unit.key != self.spared


NOBODY = Evictable()


class Prospect:
    """A node with the tenants that may go."""

    __slots__ = ("now", "units", "vacated", "weight")

    def __init__(self, now: NodeState, units: list[Unit], ceiling: int) -> None:
        self.now, self.units = now, units
        self.vacated = None if units else now  # the state without them, once it is asked for
        sizes = [(each.priority, len(each.pods)) for each in units if not each.is_leaving]
        self.weight = sum(n for at, n in sizes if at == ceiling), sum(n for _, n in sizes)

    @property
    def spare(self) -> int:
        """Devices that are free now, in thousandths."""
        hardware = self.now.hardware
        return hardware.spare(hardware.local, self.now.usage)


class Counting:
    """Of one demand. What it keeps depends on no node."""

    def __init__(self, fleet: Fleet, lens: Lens, judge: Judge) -> None:
        self.lens, self.demand = lens, judge.demand
        self._fleet, self._judge = fleet, judge
        self._asked = dict(self.demand.requests)
        self._after = lru_cache(4096)(self._after_one)

    def is_large_enough(self, state: NodeState) -> bool:
        """False only if it would hold none with all of its pods gone."""
        if state.zones or state.qos or state.reach.devices:
            return True
        idle = Usage(left=tuple([stock.totals for stock in state.hardware.stocks]))
        return self.room(replace(state, usage=idle, free=state.totals), 1) > 0

    def room(self, state: NodeState, most: int) -> int:
        # So that nodes which differ in CPU and memory share the count.
        if state.zones is None and not state.hardware.charging:
            asked = self._asked
            most = min([most, *(left // asked[name] for name, left in state.free if name in asked)])
            state = without_amounts(state)
        afar, count = state.reach.usage(self._fleet.holdings), 0
        while count < most and (after := self._after(state, afar)):
            state, count = after, count + 1
        return count

    def room_on(self, node: str, most: int) -> int:
        """As the fleet stands, in a trial or not."""
        machine = self._fleet.machines.get(node)
        if not (machine and machine.exists) or self.demand.rules.only_node() not in (None, node):
            return 0
        return self.room(self.lens.state_of(machine), most)

    def _after_one(self, state: NodeState, afar: Usage) -> NodeState | None:
        verdict = self._judge.verdict(state, afar, QUICK_STEPS)[0]
        if isinstance(verdict, Miss):
            return state if verdict is UNDECIDED else None
        asked = self._asked
        return replace(
            state,
            usage=verdict.option.after,
            free=tuple([(name, left - asked.get(name, 0)) for name, left in state.free]),
            qos=qos.less(state.qos, self.demand.qos),
        )


class Prospects:
    """Of every node, for all demands that look through one lens."""

    def __init__(self, fleet: Fleet, lens: Lens, evictable: Evictable) -> None:
        self._fleet, self._lens, self._evictable = fleet, lens, evictable
        self._known: dict[str, Prospect] = {}
        self._tick: int | None = None

    def catch_up(self) -> None:
        self._lens.refresh()
        if (changed := _changed(self._fleet, self._tick)) is None:
            self._known.clear()
        for node in changed or ():
            self._known.pop(node, None)
        self._tick = self._fleet.tenants.changed.tick

    def of(self, node: str) -> Prospect:
        if (prospect := self._known.get(node)) is None:
            state, ceiling = self._lens.seen[node].state, self._evictable.ceiling
            prospect = self._known[node] = Prospect(state, self._units(node), ceiling)
        return prospect

    def vacated(self, node: str, prospect: Prospect) -> NodeState:
        """A gang's pods elsewhere make no difference here."""
        if prospect.vacated is None:
            fleet, units = self._fleet, prospect.units
            near = fleet.in_the_way(node).items()
            with trial(fleet, self._evictable.kept) as tried:
                tried.depart({key: pod for key, pod in near if any(key in u.pods for u in units)})
                prospect.vacated = self._lens.state_of(fleet.machines[node])
        return prospect.vacated

    def _units(self, node: str) -> list[Unit]:
        if self._evictable == NOBODY:
            return []
        units = self._fleet.tenants.units(self._fleet.in_the_way(node).items())
        return [each for each in units if self._evictable.allows(each)]


class Survey:
    def __init__(self, fleet: Fleet, counting: Counting, prospects: Prospects) -> None:
        self.open: dict[str, Prospect] = {}  # nodes that are not known to hold none
        self._fleet, self._counting, self._prospects = fleet, counting, prospects
        self._tick: int | None = None

    def catch_up(self) -> None:
        seen, only = self._counting.lens.seen, self._counting.demand.rules.only_node()
        self._prospects.catch_up()
        if (nodes := {only} if only else _changed(self._fleet, self._tick)) is None:
            self.open = {}
        for node in seen if nodes is None else nodes:
            if node in seen and self._counting.is_large_enough(seen[node].state):
                self.open[node] = self._prospects.of(node)
            else:
                self.open.pop(node, None)
        self._tick = self._fleet.tenants.changed.tick

    def room(self, node: str, most: int = 1) -> int:
        if (prospect := self.open.get(node)) is None:
            return 0
        if not (count := self._counting.room(self._prospects.vacated(node, prospect), most)):
            del self.open[node]
        return count


def _changed(fleet: Fleet, tick: int | None) -> set[str] | None:
    """None: all nodes."""
    changed = None if tick is None else fleet.tenants.nodes_since(tick)
    return None if changed is None else {near for node in changed for near in fleet.near(node)}
