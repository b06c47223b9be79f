"""Whom to evict in a cluster, where pods leave slowly and CPU and memory are kube-scheduler's.

Each question changes the fleet and changes it back, which no `Gang` may outlive.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from msgspec.structs import replace

from moorage_ledger.cluster import pending_writes
from moorage_ledger.scheduling import preemption
from moorage_ledger.state.state import State
from moorage_schemas.core import Container, Pod, Resources
from moorage_schemas.meta import Key
from moorage_schemas.resource import Consumer
from moorage_schemas.scheduling import NEVER
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.preemption import PreemptionPlan, plan_without
from moorage_solver.pods import qos
from moorage_solver.pods.standing import node_of, priority_of
from moorage_solver.ranking.capacity import Evictable

_MOST_SEARCHES = 8  # each without the victims that the last one may not have

Outlook = Literal["fits", "will fit", "will not fit"]


def for_devices(
    state: State, nominee: Key, gang: Gang, immune: Collection[Key] = ()
) -> PreemptionPlan | None:
    """For a pod or a gang that lacks devices or QoS classes. `immune` pods and their gangs stay."""
    placed_pods = state.fleet.placed_pods
    staying = placed_pods.units(
        (key, placed_pods.pods[key]) for key in immune if key in placed_pods.pods
    )
    with _immovable(state, (each for each in staying if not each.is_leaving)):
        what_if = (_for_devices(state, nominee, each) for each in preemptors(state, gang))
        return next(filter(None, what_if), None)


def preemptors(state: State, gang: Gang) -> Iterator[Gang]:
    """The sets of members that would be enough and may evict, the most urgent first."""
    for tier in gang.tiers():
        willing = [each for each in tier.members if each.pod.spec.preemption_policy != NEVER]
        if len(willing) >= gang.constraints.needed and preemption.may_preempt(
            state, [m.pod for m in willing]
        ):
            yield Gang(gang.placer, willing, gang.constraints)


def _for_devices(state: State, nominee: Key, gang: Gang) -> PreemptionPlan | None:
    if (
        not any(shape.demand.subrequests() or shape.demand.qos for shape in gang.shapes)
        or gang.place()
    ):
        return None

    def may_go(unit: EvictionUnit) -> bool:
        pods = unit.pods.values()
        is_holder = unit.devices or any(map(qos.held_by, pods))
        return bool(is_holder) and not any(map(pending_writes.attempt, pods))

    if search(state, nominee, gang, may_go) is None:  # the common case, and the cheap one
        return None
    with once_deallocated(state, gang.kept):
        weightless = [each._replace(pod=_weightless(each.pod)) for each in gang.members]
        if Gang(state.placer, weightless, gang.constraints).place():
            return None
        found = search(state, nominee, gang, may_go)
    return found if found and found.victims else None


def search(
    state: State, nominee: Key, gang: Gang, may_go: Callable[[EvictionUnit], bool]
) -> PreemptionPlan | None:
    with ExitStack() as stack:
        for _ in range(_MOST_SEARCHES):
            found = preemption.victims_for(state, nominee, _anew(gang))
            units = found.victims if found else ()
            if not (staying := [each for each in units if not (each.is_leaving or may_go(each))]):
                return found
            stack.enter_context(_immovable(state, staying))
    return None


def outlook(state: State, gang: Gang, held: Collection[Key]) -> Outlook:
    """With no further eviction, for the members that are as urgent as those with nodes `held`."""
    own = [priority_of(each.pod) for each in gang.members if each.key in held]
    priority = min(own or [priority_of(each.pod) for each in gang.members])
    members = [each for each in gang.members if priority_of(each.pod) >= priority]
    gang = Gang(gang.placer, members, gang.constraints)
    if gang.place():
        return "fits"
    leaving = Evictable(leaving_below=priority, kept=gang.kept)
    if plan_without(_anew(gang), leaving):
        return "will fit"
    with once_deallocated(state, gang.kept):
        if _anew(gang).place() or plan_without(_anew(gang), leaving):
            return "will fit"
    return "will not fit"


@contextmanager
def once_deallocated(state: State, kept: Collection[Key]) -> Iterator[None]:
    """Without the claims that kube-controller-manager is about to clear: their pods have ended."""

    def has_ended(consumer: Consumer) -> bool:
        if entry := state.with_uid(consumer.uid):
            return isinstance(entry.view, Pod) and entry.view.finished
        return consumer.uid in state.gone

    deserted = {
        key: claim
        for key, claim in state.fleet.claims.items()
        if (users := claim.status.reserved_for) and all(map(has_ended, users)) and key not in kept
    }
    for key, claim in deserted.items():
        state.fleet.replace(key, claim, None)
    try:
        yield
    finally:
        for key, claim in deserted.items():
            state.fleet.replace(key, None, claim)


@contextmanager
def _immovable(state: State, units: Iterable[EvictionUnit]) -> Iterator[None]:
    """They keep their room, and are nobody's candidates."""
    pods = {key: pod for unit in units for key, pod in unit.pods.items()}
    for key, pod in pods.items():
        state.fleet.placed_pods.drop(key, node_of(pod))
    try:
        yield
    finally:
        for key, pod in pods.items():
            state.fleet.placed_pods.enter(key, pod, node_of(pod))


def _anew(gang: Gang) -> Gang:
    return Gang(gang.placer, gang.members, gang.constraints)


def _weightless(pod: Pod) -> Pod:
    """Without the requests that kube-scheduler weighs."""

    def bare(resources: Resources) -> Resources:
        return replace(resources, requests={}, limits={})

    def each(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(one, resources=bare(one.resources)) for one in containers)

    spec = replace(
        pod.spec,
        containers=each(pod.spec.containers),
        init_containers=each(pod.spec.init_containers),
        resources=bare(pod.spec.resources),
        overhead={},
    )
    return replace(pod, spec=spec)
