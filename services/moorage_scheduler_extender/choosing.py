"""Puts kube-scheduler's questions to the solver. Nothing here waits or does I/O."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from moorage_ledger.cluster import binds, owed
from moorage_ledger.state import State
from moorage_scheduler_extender.features import Features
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
        claims = binds.gather(self._state, pod)
        if isinstance(claims, Unplaced):
            return claims
        outcome = self._place(pod, claims, nodes)
        return outcome if isinstance(outcome, Unplaced) else self.holds.take(pod, claims, outcome)

    def best_nodes(self, pod: Pod, nodes: Collection[str]) -> list[str] | Unplaced:
        """All that serve its claims as well as any does, whatever the policy thinks of them."""
        if isinstance(outcome := self.place(pod, nodes), Unplaced):
            return outcome
        fitting = self._fitting(pod, nodes)
        best = min((verdict.rank for verdict in fitting), default=())
        found = [name for v, names in fitting.items() if v.rank == best for name in names]
        return found or [outcome.node]

    def scores(self, pod: Pod, nodes: Collection[str]) -> dict[str, int]:
        """In the policy's order, spread evenly over kube-scheduler's range."""
        fitting = self._fitting(pod, nodes)
        merits = sorted({(verdict.rank, verdict.score) for verdict in fitting})
        if len(merits) < 2:
            return {}
        steps = len(merits) - 1
        score = {merit: MAX_SCORE * (steps - place) // steps for place, merit in enumerate(merits)}
        return {name: score[v.rank, v.score] for v, names in fitting.items() for name in names}

    def fits_without(self, pod: Pod, node: str, victims: Collection[str]) -> bool:
        with self._absent(self._held_by(victims)):
            return isinstance(self.place(pod, (node,)), Placement)

    def _place(self, pod: Pod, claims: Claims, nodes: Collection[str]) -> Placement | Unplaced:
        if backed := self._backed_by_classes(pod):
            nodes = self._offering(backed, nodes)
            if not nodes:
                return _extended_refusal(backed)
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
        if backed := self._backed_by_classes(pod):
            nodes = self._offering(backed, nodes)
        verdicts = self._state.placer.verdicts(pod, self.holds.laid_over(claims), nodes)
        fitting: dict[Verdict, list[str]] = {}
        for name, verdict in verdicts.items():
            if not verdict.miss:
                fitting.setdefault(verdict, []).append(name)
        return fitting

    def _backed_by_classes(self, pod: Pod) -> dict[str, str]:
        """The pod's extended resources that a DeviceClass could serve, with that class."""
        classes = self._state.fleet.classes.by_resource
        asked = (name for name, _ in pod_requests(pod.spec) if is_extended(name))
        return {name: classes[name] for name in asked if name in classes}

    def _offering(self, resources: Collection[str], nodes: Iterable[str]) -> list[str]:
        """Those that have the resources from a device plugin, so that no claim is needed."""
        machines = filter(None, map(self._state.fleet.machines.get, nodes))
        return [each.name for each in machines if dict(each.allocatable).keys() >= set(resources)]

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


def _extended_refusal(backed: dict[str, str]) -> Unplaced:
    resource, device_class = next(iter(backed.items()))
    why = (
        f"The extended resource {resource} is backed by DeviceClass {device_class}, and in a "
        "cluster Moorage makes no claims for extended resources. Ask through a ResourceClaim."
    )
    return Unplaced(why, why, category=Category.BAD_POD.value)
