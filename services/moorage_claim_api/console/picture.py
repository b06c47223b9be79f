"""What the console knows of the fleet at one seq. It follows from the objects alone, in any order.

The objects are kept in the ledger's own `State` and counted by the `Inventory` of `moorage status`
and `audit`, so the three cannot disagree. Only the nodes that have changed are counted again.

Each node's tile carries the revision that last changed it, so that a page is sent only the tiles
that it lacks, wherever in time the picture has been meanwhile.
"""

import secrets
from collections import Counter
from collections.abc import Mapping
from itertools import islice

from moorage_claim_api.console.jobs import Jobs
from moorage_claim_api.console.tiles import NETWORK, Tile, tile_of
from moorage_ledger.planning import alignment
from moorage_ledger.planning.inventory import Inventory, in_order
from moorage_ledger.planning.report import Devices, Misaligned
from moorage_ledger.state.state import Entry, State, replace, view_of
from moorage_ledger.usage.availability import COUNTED, Unpublished, unpublished
from moorage_objects.dialects.table import DECLARING_KINDS
from moorage_schemas.commands import Settings
from moorage_schemas.meta import Key, Object
from moorage_schemas.resource import ResourceClaim, ResourceSlice
from moorage_solver.devices import DeviceId
from moorage_solver.journal import Journal
from moorage_solver.pods.node_rules import named_node

KINDS = (
    *("Namespace", "Queue", "PodGroup", "CompositePodGroup", "ResourceClaimTemplate"),
    *DECLARING_KINDS,
    *COUNTED,
)
_AT_ONCE = 40  # nodes to count before others are served


class Picture:
    """The nodes, devices, claims, pods and queues of one seq, indexed for drawing.

    `put` the objects that have changed, then call `draw_some` until it returns False.
    """

    def __init__(self, settings: Settings, seq: int = 0) -> None:
        self.seq = seq
        self.state = State()
        self.state.configure(settings)
        self.fleet = self.state.fleet
        self.inventory = Inventory(self.fleet)
        self.jobs = Jobs(self.state)
        self.tiles: dict[str, Tile] = {}
        self.nodes = 0
        self.label_keys: Counter[str] = Counter()
        self.owners: Counter[tuple[str, str]] = Counter()  # thousandths, by class and owner
        self.gone: Counter[str] = Counter()  # held and no longer published, by class
        self._totals: dict[str, list[int]] = {}
        self._claims_on: dict[str, set[Key]] = {}
        self._stale: set[str] = set()  # nodes, and "" for network-attached devices
        self._ticks = 0, 0, 0
        self._epoch = secrets.token_hex(4)
        self._redrawn: Journal[str] = Journal()
        self._misaligned: tuple[int, list[Misaligned]] | None = None

    def put(self, bodies: Mapping[Key, str | None]) -> None:
        """Take in earlier or later versions of some objects, or with no body their absence."""
        new = {key: _entry(key, body) for key, body in bodies.items() if body}
        # Departures come first, since an object may be back under another uid or name.
        for key in bodies.keys() & self.state.objects.keys():
            uid = self.state.objects[key].view.metadata.uid
            if key not in new or new[key].view.metadata.uid != uid:
                self._replace(key, None)
        for key, entry in new.items():
            self._replace(key, entry)

    def draw_some(self) -> bool:
        """Bring a few stale tiles or one job up to date. Return False if there were none."""
        self._note_changes()
        if not self._stale:
            return self.jobs.sort_one()
        # Pods on any node may hold network-attached devices, whose classes must be known by then.
        nodes = {""} if "" in self._stale else set(islice(self._stale, _AT_ONCE))
        self._stale -= nodes
        for node in self.inventory.recount(nodes) - self._stale:
            rows = self.inventory.rows_on.get(node, ())
            self._set(node or NETWORK, tile_of(self.fleet, node, rows, self.unpublished(node)))
        return True

    def classes(self) -> list[Devices]:
        """Return the totals of each class that has devices, published or not."""
        names = {name for name, counts in self._totals.items() if counts[0]} | set(+self.gone)
        return in_order(Devices(name, *self._totals.get(name, [0] * 5)) for name in names)

    def unpublished(self, node: str) -> dict[DeviceId, Unpublished]:
        """Return a node's devices that are held, though no slice offers them."""
        return dict(unpublished(self.fleet, sorted(self._claims_on.get(node, ()))))

    def misaligned(self) -> list[Misaligned]:
        """Return the badly aligned pods of `moorage audit`. This looks at every running pod."""
        if self._misaligned is None or self._misaligned[0] != self.seq:
            spread = alignment.spreads(self.state)
            possible = alignment.closest(self.state) if spread else {}
            self._misaligned = self.seq, alignment.misaligned(self.state, spread, possible)
            self._ticks = self._present_ticks()  # all that it tried has been undone
        return self._misaligned[1]

    @property
    def revision(self) -> str:
        """A page sends this token back to be given only the tiles that have changed since."""
        return f"{self._epoch}.{self._redrawn.tick}"

    def tiles_since(self, revision: str) -> list[str] | None:
        """Return the nodes whose tiles have changed or gone, or None if a page must start anew."""
        epoch, _, number = revision.partition(".")
        is_known = epoch == self._epoch and number.isdecimal() and len(number) < 19
        return self._redrawn.since(int(number)) if is_known else None

    def _replace(self, key: Key, new: Entry | None) -> None:
        old = self.state.objects.get(key)
        replace(self.state, key, old, new)
        before, after = old.view if old else None, new.view if new else None
        self.jobs.replace(key, before, after)
        if (node := _allocated_on(before)) is not None:
            self._claims_on[node].remove(key)
            self._stale.add(node)
        if (node := _allocated_on(after)) is not None:
            self._claims_on.setdefault(node, set()).add(key)
            self._stale.add(node)
        if key.kind == "DeviceClass":
            self._stale.update(self.fleet.nodes)
        if key.kind in ("DeviceClass", "DeviceTaintRule") or isinstance(
            before or after, ResourceSlice
        ):
            self._stale.add("")

    def _present_ticks(self) -> tuple[int, int, int]:
        fleet = self.fleet
        return fleet.changed.tick, fleet.placed_pods.changed.tick, fleet.network_version

    def _note_changes(self) -> None:
        """Mark as stale the nodes that the fleet has seen change."""
        fleet, before = self.fleet, self._ticks
        self._ticks = self._present_ticks()
        if before == self._ticks:
            return
        for changed in fleet.changed.since(before[0]), fleet.placed_pods.changed.since(before[1]):
            names = [*fleet.nodes, *self.tiles.keys() - {NETWORK}] if changed is None else changed
            self._stale.update(name for name in names if isinstance(name, str))
        if before[2] != fleet.network_version:
            pools = map(fleet.pools.__getitem__, fleet.network_pools)
            self._stale.update(node or "" for pool in pools for node, _ in pool.parts)

    def _set(self, name: str, new: Tile | None) -> None:
        if (old := self.tiles.get(name)) == new:
            return
        if old:
            self._count(self.tiles.pop(name), -1)
            self._redrawn.retire(name)
        if new:
            self._count(self.tiles.setdefault(name, new), 1)
            self._redrawn.touch(name)

    def _count(self, tile: Tile, sign: int) -> None:
        self.nodes += sign * tile.is_node
        for label in tile.labels:
            self.label_keys[label] += sign
        for name, _ in tile.unpublished:
            self.gone[name] += sign
        for stock in tile.stocks:
            totals = self._totals.setdefault(stock.name, [0] * 5)
            for column, count in enumerate(stock[1:6]):
                totals[column] += sign * count
            for owner, devices in stock.runs:
                self.owners[stock.name, owner] += sign * round(1000 * devices)


def _entry(key: Key, body: str) -> Entry:
    """The read models do not say when an object was made, so its version stands in for that."""
    view = view_of(key, encoded := body.encode())
    version = view.metadata.resource_version
    seq = int(version) if version.isdecimal() else 0
    return Entry(key, encoded, view, seq, seq)


def _allocated_on(view: Object | None) -> str | None:
    """Return an allocated claim's node, or "" if it has no one node, and None for all else."""
    if isinstance(view, ResourceClaim) and view.status.allocation:
        return named_node(view.status.allocation.node_selector) or ""
    return None
