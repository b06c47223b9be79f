"""The policies, node classes and rankings that the placer keeps from one pod to the next."""

from collections import OrderedDict
from collections.abc import Collection
from functools import lru_cache

from msgspec.structs import replace

from moorage_schemas.commands import Settings
from moorage_solver.devices import blurred_reads
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.inventory.device_view import Reads
from moorage_solver.pods.demand import Demand, without_amounts
from moorage_solver.ranking.named_devices import NamedDevices, Narrowed
from moorage_solver.ranking.node_classes import NodeClassIndex
from moorage_solver.ranking.node_fit import NodeFitter, reads_of
from moorage_solver.ranking.policies import LEARNING, POLICIES, Policy
from moorage_solver.ranking.ranking import Ranking
from moorage_solver.search.problem import Order

MAX_CLASS_INDEXES = 16
MAX_RANKINGS = 512
MAX_VERDICTS = 200_000  # in all rankings together, at some 400 bytes each

_Key = tuple[Demand, bool, frozenset[str]]  # with whether zones matter, and what is blurred


class Rankings:
    """Gives each demand its ranking of the fleet, and keeps those that were used last."""

    def __init__(self, fleet: Fleet, settings: Settings) -> None:
        """Raises `KeyError` if the settings name a policy that this release does not have."""
        self._fleet, self._settings = fleet, settings
        self.weights = fleet.workload_mix.weights
        self._policies = {"": POLICIES[settings.policy](self.weights)}  # as demands name them
        self._class_index = lru_cache(MAX_CLASS_INDEXES)(self._new_class_index)
        self._kept: OrderedDict[_Key, Ranking] = OrderedDict()  # last used last
        self._named_devices = NamedDevices(fleet)

    def learn(self) -> bool:
        """Drop the policies that read the workload mix, and tell whether there were any."""
        self.weights = self._fleet.workload_mix.weights
        stale = [name for name in self._policies if (name or self._settings.policy) in LEARNING]
        for name in stale:
            del self._policies[name]
            self._kept.clear()
        return bool(stale)

    def policy(self, name: str) -> Policy:
        """Return the policy of that name, or with "" the cell's."""
        if name not in self._policies:
            self._policies[name] = POLICIES[name or self._settings.policy](self.weights)
        return self._policies[name]

    def fitter(self, demand: Demand, anchors: int = 0) -> NodeFitter:
        """Return what judges the demand on one node, by its policy."""
        return NodeFitter(demand, self.policy(demand.policy), anchors)

    def classes(self, demand: Demand) -> NodeClassIndex:
        """Return the whole fleet as the demand sees it."""
        return self._class_index(self._reads(demand), demand.policy)

    def of_fleet(self, demand: Demand) -> Ranking:
        """Return a demand's ranking of the fleet.

        Pods that differ only in CPU and memory share one, unless NUMA zones matter.
        """
        return self._shared(demand, self._fleet.zones_matter(demand), frozenset())

    def narrowed(self, demand: Demand) -> Narrowed | None:
        """Return the few nodes that have the devices which a demand names, if no other matters.

        Another does if a selector fails there, since that ends the pod's attempt.
        """
        if (narrowed := self._named_devices.narrowed(demand)) is None:
            return None
        (ranking := self.of_stand_in(demand, narrowed)).catch_up()
        return narrowed if ranking.is_plain else None

    def of_stand_in(self, demand: Demand, narrowed: Narrowed) -> Ranking:
        """Return a ranking whose verdicts are the demand's, but for its own few nodes."""
        return self._shared(narrowed.stand_in, self._fleet.zones_matter(demand), narrowed.blurred)

    def of_nodes(self, demand: Demand, nodes: Collection[str]) -> Ranking:
        """Return a ranking of these nodes alone, which is not kept."""
        reads = self._reads(demand)
        fitter = self.fitter(demand if reads.zones else without_amounts(demand))
        class_index = self._new_class_index(reads, demand.policy, nodes)
        return Ranking(self._fleet, class_index, reads, fitter)

    def _shared(self, demand: Demand, zones: bool, blurred: frozenset[str]) -> Ranking:
        demand, kept = demand if zones else without_amounts(demand), self._kept
        if ranking := kept.get(key := (demand, zones, blurred)):
            kept.move_to_end(key)
            return ranking
        verdicts = sum(len(each.quick) for each in kept.values())
        while verdicts > MAX_VERDICTS or len(kept) >= MAX_RANKINGS:
            verdicts -= len(kept.popitem(last=False)[1].quick)
        reads = reads_of(demand, self.policy(demand.policy), zones=zones)
        if blurred and reads.attributes is not None:
            reads = replace(reads, attributes=blurred_reads(reads.attributes, blurred))
        class_index = self._class_index(reads, demand.policy)
        return kept.setdefault(key, Ranking(self._fleet, class_index, reads, self.fitter(demand)))

    def _reads(self, demand: Demand) -> Reads:
        return reads_of(demand, self.policy(demand.policy), zones=self._fleet.zones_matter(demand))

    def _new_class_index(
        self, reads: Reads, policy_name: str, only: Collection[str] | None = None
    ) -> NodeClassIndex:
        aliases, policy = self._settings.locality_aliases, self.policy(policy_name)
        order, folds = policy.among_equals, policy.order is not Order.LISTED
        return NodeClassIndex(self._fleet, reads, aliases, order, folds=folds, only=only)
