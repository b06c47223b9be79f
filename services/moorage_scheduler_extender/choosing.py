"""Puts kube-scheduler's questions to the solver. Nothing here waits or does I/O."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

from moorage_ledger.cluster import binds
from moorage_ledger.scheduling import nominations
from moorage_ledger.state.state import State
from moorage_scheduler_extender.features import EXTENDED_RESOURCES, Features
from moorage_scheduler_extender.holds import Hold, Holds
from moorage_schemas.causes import cause, words
from moorage_schemas.core import Pod
from moorage_schemas.meta import Json, Key
from moorage_solver.categories import Category
from moorage_solver.fleet.overlay import Claims, overlay
from moorage_solver.gangs.gang import Gang, GangConstraints, GangPlacement, Member
from moorage_solver.placer.placer import Verdict
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.requests import is_extended, pod_requests
from moorage_solver.pods.standing import node_of, priority_of

MAX_SCORE = 10  # the most that kube-scheduler takes from an extender
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Chooser:
    def __init__(self, state: State, features: Features) -> None:
        self.holds = Holds(state.fleet)
        self._state = state
        self._features = features

    def place(self, pod: Pod, nodes: Collection[str]) -> Placement | Unplaced:
        claims = binds.resolve_claims(self._state, pod)
        return claims if isinstance(claims, Unplaced) else self._place(pod, claims, nodes)

    def hold(self, pod: Pod, nodes: Collection[str]) -> Hold | Unplaced:
        """The best of the nodes, with its devices kept for the pod."""
        self.holds.release(pod.metadata.uid)
        claims = binds.resolve_claims(self._state, pod)
        if isinstance(claims, Unplaced):
            return claims
        outcome = self._place(pod, claims, nodes)
        return outcome if isinstance(outcome, Unplaced) else self.holds.take(pod, claims, outcome)

    def best_nodes(self, pod: Pod, nodes: Collection[str]) -> list[str] | Unplaced:
        """All that serve its claims as well as any does, whatever the policy thinks of them."""
        fitting = self._fitting(pod, nodes)
        if not fitting or pod.claim_names:  # only a placement shows why not, or the devices
            if isinstance(outcome := self.place(pod, nodes), Unplaced):
                return outcome
            if not fitting:
                return [outcome.node]
        best = min(verdict.rank for verdict in fitting)
        return list(chain.from_iterable(fitting[each] for each in fitting if each.rank == best))

    def scores(self, pod: Pod, nodes: Collection[str]) -> dict[str, int]:
        """In the policy's order, spread evenly over kube-scheduler's range. The rest score 0."""
        fitting = self._fitting(pod, nodes)
        scores: dict[str, int] = {}
        for place, verdict in enumerate(sorted(fitting, reverse=True)):
            if place and (score := MAX_SCORE * place // (len(fitting) - 1)):
                scores |= dict.fromkeys(fitting[verdict], score)
        return scores

    def fits_without(self, pod: Pod, node: str, victims: Collection[str]) -> bool:
        with self.without(victims):
            return isinstance(self.place(pod, (node,)), Placement)

    def with_their_gangs(self, pod: Pod, node: str, victims: Collection[str]) -> list[str] | None:
        """kube-scheduler's victims, by uid. None if it could evict only part of a gang there."""
        tenants, found = self._state.fleet.placed_pods, dict.fromkeys(victims)
        keys = (self._state.by_uid[uid] for uid in victims if uid in self._state.by_uid)
        for unit in tenants.units((key, tenants.pods[key]) for key in keys if key in tenants.pods):
            is_here = all(node_of(each) == node for each in unit.pods.values())
            if len(unit.pods) > 1 and not (is_here and unit.priority < priority_of(pod)):
                return None
            found |= dict.fromkeys(each.metadata.uid for each in unit.pods.values())
        return list(found)

    def beside_holds(self, members: Iterable[Member], terms: GangConstraints) -> Gang:
        """A member that shares a claim goes where that claim is held."""

        def laid(claims: Claims) -> Claims:
            return dict(zip(claims, self.holds.laid_over(claims), strict=True))

        return Gang(self._state.placer, [m._replace(claims=laid(m.claims)) for m in members], terms)

    def objection_to(self, gang: Gang, seating: GangPlacement) -> Unplaced | None:
        for member in gang.members:
            if placement := seating.placements.get(member.key):
                if placement.extended:
                    asked = (name for name, _ in pod_requests(member.pod.spec))
                    return self._extended_refusal(set(filter(is_extended, asked)))
                if objection := self._unwritable(placement):
                    return objection
        return nominations.objection(self._state, gang.members, seating.placements)

    def _unwritable(self, placement: Placement) -> Unplaced | None:
        if why := self._features.objection(placement.allocations):
            return Unplaced(words(why))
        if placement.node_allocatable:
            return Unplaced(cause("node-allocatable-in-cluster"))
        return None

    def _place(self, pod: Pod, claims: Claims, nodes: Collection[str]) -> Placement | Unplaced:
        if (extended := self._extended(pod)) and not (nodes := self._offering(extended, nodes)):
            return self._extended_refusal(extended)
        views = self.holds.laid_over(claims)
        outcome = self._state.placer.place(pod, views, nodes)
        if isinstance(outcome, Unplaced):
            return outcome
        key = Key("Pod", pod.metadata.namespace, pod.metadata.name)
        alone = [Member(key, pod, dict(zip(claims, views, strict=True)))]
        objection = self._unwritable(outcome) or nominations.objection(
            self._state, alone, {key: outcome}
        )
        return objection or outcome

    def _fitting(self, pod: Pod, nodes: Collection[str]) -> dict[Verdict, list[str]]:
        claims = binds.resolve_claims(self._state, pod)
        if isinstance(claims, Unplaced):
            return {}
        if extended := self._extended(pod):
            nodes = self._offering(extended, nodes)
        return self._state.placer.fitting(pod, self.holds.laid_over(claims), nodes)

    def _extended(self, pod: Pod) -> set[str]:
        """Its extended resources, if kube-scheduler leaves them to the plugin that we replace."""
        if EXTENDED_RESOURCES in self._features.lacking:
            return set()
        return {name for name, _ in pod_requests(pod.spec) if is_extended(name)}

    def _offering(self, resources: set[str], nodes: Iterable[str]) -> list[str]:
        """Those that have the resources from a device plugin, so that no claim is needed."""
        machines = filter(None, map(self._state.fleet.nodes.get, nodes))
        return [each.name for each in machines if dict(each.allocatable).keys() >= resources]

    def _extended_refusal(self, resources: set[str]) -> Unplaced:
        classes = self._state.fleet.classes.by_resource
        backed = min(resources & classes.keys(), default=None)
        hint = cause("backed-by-class", resource=backed, name=classes[backed]) if backed else None
        why = cause("no-device-plugin", resources=tuple(sorted(resources)), hint=hint)
        return Unplaced(why, category=Category.RESOURCES.value)

    @contextmanager
    def without(self, victims: Collection[str]) -> Iterator[None]:
        """Suppose that the pods with these uids have gone."""
        placed = self._state.fleet.placed_pods.pods
        keys = (self._state.by_uid[uid] for uid in victims if uid in self._state.by_uid)
        with overlay(self._state.fleet) as what_if:
            what_if.depart({key: placed[key] for key in keys if key in placed})
            yield


def has_preferences(pod: Json) -> bool:
    """Whether it has soft wishes of its own, which only kube-scheduler can weigh."""
    affinities = (pod["spec"].get("affinity") or {}).values()
    spreads = pod["spec"].get("topologySpreadConstraints") or ()
    return any(each and each.get(_PREFERRED) for each in affinities) or any(
        each.get("whenUnsatisfiable") == "ScheduleAnyway" for each in spreads
    )
