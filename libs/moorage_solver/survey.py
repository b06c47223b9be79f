"""How many pods of one demand each node would hold, as it is or without some of its tenants.

The count is an upper bound: it leaves out what pods on different nodes take from each other, and a
search that is not soon decided counts as a fit. A survey is revisited only where the fleet has
changed, and a node that would hold none is not looked at again until then.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from moorage_schemas._core import Pod
from moorage_schemas._meta import Key
from moorage_solver import qos
from moorage_solver.fleet import Fleet
from moorage_solver.judge import Judge
from moorage_solver.lens import Lens, NodeState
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
    """A node that is not known to hold none."""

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
        self._after = lru_cache(16384)(self._after_one)

    def room(self, state: NodeState, most: int) -> int:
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
        asked = dict(self.demand.requests)
        return replace(
            state,
            usage=verdict.option.after,
            free=tuple([(name, left - asked.get(name, 0)) for name, left in state.free]),
            qos=qos.less(state.qos, self.demand.qos),
        )


class Survey:
    def __init__(self, fleet: Fleet, counting: Counting, evictable: Evictable) -> None:
        self.counting = counting
        self.open: dict[str, Prospect] = {}
        self._fleet, self._evictable = fleet, evictable
        self._tick: int | None = None

    def catch_up(self) -> None:
        fleet, lens = self._fleet, self.counting.lens
        lens.refresh()
        nodes: Iterable[str] | None = None
        if only := self.counting.demand.rules.only_node():
            nodes = [only]
        elif self._tick is not None and (changed := fleet.tenants.nodes_since(self._tick)):
            nodes = {near for node in changed for near in fleet.near(node)}
        if nodes is None:
            self.open, nodes = {}, lens.group_of
        for node in nodes:
            if seen := lens.seen.get(node):
                self.open[node] = Prospect(seen.state, self._units(node), self._evictable.ceiling)
            else:
                self.open.pop(node, None)
        self._tick = fleet.tenants.changed.tick

    def room(self, node: str, most: int = 1) -> int:
        if (prospect := self.open.get(node)) is None:
            return 0
        if prospect.vacated is None:
            with trial(self._fleet, self._evictable.kept) as tried:
                tried.depart(self._on(node, prospect.units))
                prospect.vacated = self.counting.lens.state_of(self._fleet.machines[node])
        if not (count := self.counting.room(prospect.vacated, most)):
            del self.open[node]
        return count

    def _units(self, node: str) -> list[Unit]:
        if self._evictable == NOBODY:
            return []
        units = self._fleet.tenants.units(self._fleet.in_the_way(node).items())
        return [each for each in units if self._evictable.allows(each)]

    def _on(self, node: str, units: list[Unit]) -> dict[Key, Pod]:
        """A gang's pods elsewhere make no difference here."""
        near = self._fleet.in_the_way(node).items()
        return {key: pod for key, pod in near if any(key in unit.pods for unit in units)}
