"""Whom to evict in a cluster, where pods leave slowly and CPU and memory are kube-scheduler's.

Each question changes the fleet and changes it back, which no `Gang` may outlive.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from msgspec.structs import replace

from moorage_ledger import room
from moorage_ledger.cluster import owed
from moorage_ledger.state import State
from moorage_schemas._core import Container, Pod, Resources
from moorage_schemas._meta import Key
from moorage_schemas._resource import Consumer
from moorage_schemas._scheduling import NEVER
from moorage_solver import preemption, qos
from moorage_solver.gang import Gang
from moorage_solver.preemption import Room
from moorage_solver.survey import Evictable
from moorage_solver.tenants import Unit, node_of, priority_of

_MOST_SEARCHES = 8  # each without the victims that the last one may not have

Outlook = Literal["fits", "will fit", "will not fit"]


def for_devices(state: State, holder: Key, gang: Gang, immune: Collection[Key] = ()) -> Room | None:
    """For a pod or a gang that lacks devices or QoS classes. `immune` pods and their gangs stay."""
    tenants = state.fleet.tenants
    staying = tenants.units((key, tenants.pods[key]) for key in immune if key in tenants.pods)
    with _immovable(state, (each for each in staying if not each.is_leaving)):
        tried = (_for_devices(state, holder, each) for each in preemptors(state, gang))
        return next(filter(None, tried), None)


def preemptors(state: State, gang: Gang) -> Iterator[Gang]:
    """The sets of members that would be enough and may evict, the most urgent first."""
    for tier in gang.tiers():
        willing = [each for each in tier.members if each.pod.spec.preemption_policy != NEVER]
        if len(willing) >= gang.terms.needed and room.may_preempt(state, [m.pod for m in willing]):
            yield Gang(gang.placer, willing, gang.terms)


def _for_devices(state: State, holder: Key, gang: Gang) -> Room | None:
    if not any(kind.demand.asks() or kind.demand.qos for kind in gang.kinds) or gang.seat():
        return None

    def may_go(unit: Unit) -> bool:
        pods = unit.pods.values()
        is_holder = unit.devices or any(map(qos.held_by, pods))
        return bool(is_holder) and not any(map(owed.attempt, pods))

    if search(state, holder, gang, may_go) is None:  # the common case, and the cheap one
        return None
    with once_deallocated(state, gang.kept):
        weightless = [each._replace(pod=_weightless(each.pod)) for each in gang.members]
        if Gang(state.placer, weightless, gang.terms).seat():
            return None
        found = search(state, holder, gang, may_go)
    return found if found and found.victims else None


def search(state: State, holder: Key, gang: Gang, may_go: Callable[[Unit], bool]) -> Room | None:
    with ExitStack() as stack:
        for _ in range(_MOST_SEARCHES):
            found = room.victims_for(state, holder, _anew(gang))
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
    gang = Gang(gang.placer, members, gang.terms)
    if gang.seat():
        return "fits"
    leaving = Evictable(leaving_below=priority, kept=gang.kept)
    if preemption.room_without(_anew(gang), leaving):
        return "will fit"
    with once_deallocated(state, gang.kept):
        if _anew(gang).seat() or preemption.room_without(_anew(gang), leaving):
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
def _immovable(state: State, units: Iterable[Unit]) -> Iterator[None]:
    """They keep their room, and are nobody's candidates."""
    pods = {key: pod for unit in units for key, pod in unit.pods.items()}
    for key, pod in pods.items():
        state.fleet.tenants.drop(key, node_of(pod))
    try:
        yield
    finally:
        for key, pod in pods.items():
            state.fleet.tenants.enter(key, pod, node_of(pod))


def _anew(gang: Gang) -> Gang:
    return Gang(gang.placer, gang.members, gang.terms)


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
