"""Which placed pods a search may suppose to be gone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from moorage_schemas.meta import Key
from moorage_solver.fleet.placed_pods import LEAVING, EvictionUnit
from moorage_solver.pods.standing import gang_of


class Takings:
    """Victims that are being collected. This one allows any, and a subclass sets bounds."""

    def add(self, unit: EvictionUnit, sign: int) -> None:
        """Take a unit, or with -1 give it back."""

    def overdraws(self, unit: EvictionUnit) -> bool:
        """Tell whether a unit that is taken is among too many. Giving back never adds to that."""
        return False


class Candidates:
    """A list of the only pods that may go, each with a rank that stands for its priority."""

    def __init__(
        self, ranks: Mapping[Key, int], nodes: set[str], takings: Callable[[], Takings] = Takings
    ) -> None:
        """`nodes` are those on which their leaving may make room."""
        self.ranks, self.nodes, self.takings = ranks, nodes, takings

    def ranked(self, units: Iterable[EvictionUnit]) -> Iterator[EvictionUnit]:
        """Yield those of some units that are listed in full, or are leaving anyway."""
        for unit in units:
            if unit.is_leaving:
                yield unit
            elif all(key in self.ranks for key in unit.pods):
                yield unit._replace(priority=max(self.ranks[key] for key in unit.pods))

    def permit(self, units: Iterable[EvictionUnit]) -> bool:
        """Tell whether all of these may go together."""
        takings, units = self.takings(), list(units)
        for unit in units:
            takings.add(unit, 1)
        return not any(map(takings.overdraws, units))


class Evictable(NamedTuple):
    """Which placed pods may go. By default none."""

    ceiling: int = LEAVING  # the highest priority
    leaving_below: int = LEAVING  # pods under this priority that are being deleted count as gone
    born_after: str = ""  # if given, only those created later
    spared: Key | None = None  # a gang
    kept: frozenset[Key] = frozenset()  # claims that stay allocated
    protected: frozenset[Key] = frozenset()  # pods that stay whatever else holds, with their gangs
    spares_daemons: bool = False
    whole: frozenset[Key] = frozenset()  # gangs that go whole, though they could spare members
    by_devices: bool = False  # whether those with the fewest go first, whatever their priority
    only: Candidates | None = None

    def among(self, units: Iterable[EvictionUnit]) -> list[EvictionUnit]:
        """Return those of some units that may go, with their prices."""
        allowed = filter(self.allows, self.only.ranked(units) if self.only else units)
        return [u._replace(price=u.devices, priority=0) if self.by_devices else u for u in allowed]

    def allows(self, unit: EvictionUnit) -> bool:
        """Tell whether these pods may go."""
        if self.protected and not self.protected.isdisjoint(unit.pods):
            return False
        if unit.is_leaving and unit.priority < self.leaving_below:
            return True
        is_young = not self.born_after or unit.born > self.born_after
        is_own = (
            self.spared and unit.gang and self.spared == gang_of(next(iter(unit.pods.values())))
        )
        is_spared = is_own or (self.spares_daemons and unit.is_daemon)
        return unit.priority <= self.ceiling and is_young and not is_spared


NOBODY = Evictable()
