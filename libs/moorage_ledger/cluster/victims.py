"""Whom to evict in a cluster, where pods leave slowly and CPU and memory are kube-scheduler's."""

from collections.abc import Callable, Collection, Iterator
from typing import Literal

from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import preemption
from moorage_ledger.state.state import State
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.resource import Consumer
from moorage_schemas.scheduling import NEVER
from moorage_solver.fleet.overlay import overlay
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.preemption import PreemptionPlan, plan_without
from moorage_solver.placer.placer import Waiver
from moorage_solver.pods import qos
from moorage_solver.pods.standing import priority_of
from moorage_solver.ranking.capacity import Evictable

_MOST_SEARCHES = 8  # each without the victims that the last one may not have

Outlook = Literal["fits", "will fit", "will not fit"]


def for_devices(
    state: State, nominee: Key, gang: Gang, time: int, immune: Collection[Key] = ()
) -> PreemptionPlan | None:
    """Return the victims of a pod or a gang that lacks devices or QoS classes.

    The `immune` pods stay, and so do their gangs.
    """
    staying = set(immune) - state.fleet.placed_pods.leaving.keys()
    plans = (_for_devices(state, nominee, part, time, staying) for part in preemptors(state, gang))
    return next(filter(None, plans), None)


def preemptors(state: State, gang: Gang) -> Iterator[Gang]:
    """Yield the sets of members that would be enough and may evict, the most urgent first."""
    for tier in gang.tiers():
        willing = [each for each in tier.members if each.pod.spec.preemption_policy != NEVER]
        is_enough = len(willing) >= gang.constraints.needed
        if is_enough and preemption.may_preempt(state, [member.pod for member in willing]):
            yield gang.anew(willing)


def _for_devices(
    state: State, nominee: Key, gang: Gang, time: int, staying: Collection[Key]
) -> PreemptionPlan | None:
    asks = any(shape.demand.subrequests() or shape.demand.qos for shape in gang.shapes)
    if not asks or gang.place():
        return None

    def may_go(unit: EvictionUnit) -> bool:
        pods = unit.pods.values()
        is_holder = unit.devices or any(map(qos.held_by, pods))
        return bool(is_holder) and not any(map(pending_writes.attempt, pods))

    if search(state, nominee, gang, time, may_go, staying) is None:  # the common, cheap case
        return None
    with overlay(state.fleet) as what_if:
        what_if.deallocate(deserted_claims(state, gang.kept))
        if Gang(state.placer, gang.members, gang.constraints, Waiver(requests=True)).place():
            return None
        found = search(state, nominee, gang, time, may_go, staying)
    return found if found and found.victims else None


def search(
    state: State,
    nominee: Key,
    gang: Gang,
    time: int,
    may_go: Callable[[EvictionUnit], bool],
    staying: Collection[Key] = (),
) -> PreemptionPlan | None:
    """Return a plan all of whose victims may go, if a few searches find one."""
    protected = set(staying)
    for _ in range(_MOST_SEARCHES):
        found = preemption.victims_for(state, nominee, gang.anew(), time, protected)
        units = found.victims if found else ()
        refused = [
            key for unit in units if not (unit.is_leaving or may_go(unit)) for key in unit.pods
        ]
        if not refused:
            return found
        protected.update(refused)
    return None


def outlook(state: State, gang: Gang, held: Collection[Key]) -> Outlook:
    """Tell whether the members that are as urgent as those `held` fit with no further eviction."""
    own = [priority_of(each.pod) for each in gang.members if each.key in held]
    priority = min(own or [priority_of(each.pod) for each in gang.members])
    gang = gang.anew([each for each in gang.members if priority_of(each.pod) >= priority])
    if gang.place():
        return "fits"
    leaving = Evictable(leaving_below=priority, kept=gang.kept)
    if plan_without(gang.anew(), leaving):
        return "will fit"
    with overlay(state.fleet) as what_if:
        what_if.deallocate(deserted_claims(state, gang.kept))
        if gang.anew().place() or plan_without(gang.anew(), leaving):
            return "will fit"
    return "will not fit"


def deserted_claims(state: State, kept: Collection[Key]) -> list[Key]:
    """Return the claims that kube-controller-manager is about to clear: their pods have ended."""

    def has_ended(consumer: Consumer) -> bool:
        if entry := state.with_uid(consumer.uid):
            return isinstance(entry.view, Pod) and entry.view.finished
        return consumer.uid in state.gone

    return [
        key
        for key, claim in state.fleet.claims.items()
        if (users := claim.status.reserved_for) and all(map(has_ended, users)) and key not in kept
    ]
