"""Puts kube-scheduler's questions to the solver. Nothing here waits or does I/O."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

from moorage_ledger.cluster import binds, owed
from moorage_ledger.state import State
from moorage_scheduler_extender.features import EXTENDED_RESOURCES, Features
from moorage_scheduler_extender.holds import Claims, Hold, Holds
from moorage_schemas._core import Pod
from moorage_schemas._meta import Json, Key, Object
from moorage_solver.misses import Category
from moorage_solver.placer import Placement, Unplaced, Verdict
from moorage_solver.requests import is_extended, pod_requests

MAX_SCORE = 10  # the most that kube-scheduler takes from an extender
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Chooser:
    def __init__(self, state: State, features: Features) -> None:
        self.holds = Holds(state.fleet)
        self._state = state
        self._features = features

    def place(self, pod: Pod, nodes: Collection[str]) -> Placement | Unplaced:
        claims = binds.gather(self._state, pod)
        return claims if isinstance(claims, Unplaced) else self._place(pod, claims, nodes)

    def hold(self, pod: Pod, nodes: Collection[str]) -> Hold | Unplaced:
        """The best of the nodes, with its devices kept for the pod."""
        self.holds.release(pod.metadata.uid)
        claims = binds.gather(self._state, pod)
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
        with self._absent(self._held_by(victims)):
            return isinstance(self.place(pod, (node,)), Placement)

    def _place(self, pod: Pod, claims: Claims, nodes: Collection[str]) -> Placement | Unplaced:
        if (extended := self._extended(pod)) and not (nodes := self._offering(extended, nodes)):
            return self._extended_refusal(extended)
        outcome = self._state.placer.place(pod, self.holds.laid_over(claims), nodes)
        if isinstance(outcome, Placement) and (
            why := self._features.objection(outcome.allocations)
        ):
            return Unplaced(why, why)
        return outcome

    def _fitting(self, pod: Pod, nodes: Collection[str]) -> dict[Verdict, list[str]]:
        claims = binds.gather(self._state, pod)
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
        machines = filter(None, map(self._state.fleet.machines.get, nodes))
        return [each.name for each in machines if dict(each.allocatable).keys() >= resources]

    def _extended_refusal(self, resources: set[str]) -> Unplaced:
        classes = self._state.fleet.classes.by_resource
        why = f"No node that it may use has {', '.join(sorted(resources))} from a device plugin."
        if backed := min(resources & classes.keys(), default=None):
            why += (
                f" {backed} is backed by DeviceClass {classes[backed]}, but in a cluster Moorage"
                " makes no claims for extended resources: ask through a ResourceClaim."
            )
        return Unplaced(why, why, category=Category.RESOURCES.value)

    def _held_by(self, victims: Collection[str]) -> dict[Key, Object]:
        """The pods, and the claims that nobody else uses."""
        found: dict[Key, Object] = {}
        for uid in victims:
            if entry := self._state.with_uid(uid):
                found[entry.key] = entry.view
            for key, claim in owed.reserved(self._state, uid).items():
                if all(consumer.uid in victims for consumer in claim.status.reserved_for):
                    found[key] = claim
        return found

    @contextmanager
    def _absent(self, objects: dict[Key, Object]) -> Iterator[None]:
        fleet = self._state.fleet
        for key, view in objects.items():
            fleet.replace(key, view, None)
        try:
            yield
        finally:
            for key, view in objects.items():
                fleet.replace(key, None, view)


def has_preferences(pod: Json) -> bool:
    """Whether it has soft wishes of its own, which only kube-scheduler can weigh."""
    affinities = (pod["spec"].get("affinity") or {}).values()
    spreads = pod["spec"].get("topologySpreadConstraints") or ()
    return any(each and each.get(_PREFERRED) for each in affinities) or any(
        each.get("whenUnsatisfiable") == "ScheduleAnyway" for each in spreads
    )
