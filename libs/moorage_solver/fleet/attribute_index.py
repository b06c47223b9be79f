"""Finds the nodes that reach a device whose attribute has a given string, such as a UUID."""

from collections.abc import Iterable

from moorage_solver.fleet.fleet import Fleet
from moorage_solver.inventory.device_set import DeviceSet


class AttributeIndex:
    """The nodes by the strings of one attribute, in any domain. It follows the fleet's changes."""

    def __init__(self, fleet: Fleet, attribute: str) -> None:
        self._fleet, self._attribute = fleet, attribute
        self._tick = 0
        self._reached: dict[str, tuple[DeviceSet, ...]] = {}  # by node
        # In two steps, since many nodes share one set of network-attached devices.
        self._sets: dict[str, set[DeviceSet]] = {}  # by string
        self._nodes: dict[DeviceSet, set[str]] = {}

    def nodes(self, strings: Iterable[str], most: int) -> set[str] | None:
        """Return the nodes that reach any of the strings, or None if there are more than `most`."""
        self._refresh()
        found: set[str] = set()
        for string in strings:
            if len(device_sets := self._sets.get(string, ())) > 2 * most:  # a node has two
                return None
            for device_set in device_sets:
                if len(nodes := self._nodes[device_set]) > most:
                    return None
                found |= nodes
            if len(found) > most:
                return None
        return found

    def _refresh(self) -> None:
        fleet = self._fleet
        if self._tick == fleet.changed.tick:
            return
        names = fleet.changed.since(self._tick)
        for name in [*self._reached, *fleet.nodes] if names is None else names:
            node_info = fleet.nodes.get(name)
            before = self._reached.pop(name, ())
            after = fleet.device_sets(node_info) if node_info and node_info.exists else ()
            if after:
                self._reached[name] = after
            if before != after:
                for device_set in before:
                    self._leave(name, device_set)
                for device_set in after:
                    self._join(name, device_set)
        self._tick = fleet.changed.tick

    def _join(self, node: str, device_set: DeviceSet) -> None:
        if device_set not in self._nodes:
            for string in device_set.strings(self._attribute):
                self._sets.setdefault(string, set()).add(device_set)
        self._nodes.setdefault(device_set, set()).add(node)

    def _leave(self, node: str, device_set: DeviceSet) -> None:
        self._nodes[device_set].remove(node)
        if self._nodes[device_set]:
            return
        del self._nodes[device_set]
        for string in device_set.strings(self._attribute):
            self._sets[string].remove(device_set)
            if not self._sets[string]:
                del self._sets[string]
