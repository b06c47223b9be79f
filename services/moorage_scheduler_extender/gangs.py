"""Gangs that wait: when each gets a sitting, and what its members are told meanwhile.

A gang takes all of its seats at once or none, so two gangs never wait for each other.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from typing import NoReturn

import anyio
from anyio.abc import TaskGroup

from moorage_ledger.cluster import gang_binds, victims
from moorage_scheduler_extender import metrics
from moorage_scheduler_extender.choosing import Chooser
from moorage_scheduler_extender.ledger import Ledger
from moorage_scheduler_extender.offers import Offers
from moorage_scheduler_extender.rooms import Rooms, pause_after
from moorage_scheduler_extender.sitting import Sitting
from moorage_scheduler_extender.waiting import Rank, Waiting
from moorage_schemas.causes import cause
from moorage_schemas.causes.rendering import display_name
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_service.clock import now
from moorage_solver.categories import Category
from moorage_solver.fleet.placed_pods import EvictionUnit
from moorage_solver.gangs import explain
from moorage_solver.gangs.gang import Gang, GangPlacement
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import node_of, reserved_node

_LOOK_SECONDS = 0.25
_REST = 3  # times as long as a refusal took to work out, before it is worked out again
_FINISHING_SECONDS = 10  # for which a gang that is bound in part keeps other gangs from starting
_FINISHING_TRIES = 3

_Labels = tuple[tuple[str, str], ...]

logger = logging.getLogger(__name__)


@dataclass
class _Queued:
    rank: Rank
    why: Unplaced  # that it has no sitting
    offers: Offers = field(default_factory=Offers)
    sitting: Sitting | None = None
    told: dict[str, Pod] = field(default_factory=dict)  # by uid: refused, and not touched since
    absent: set[str] = field(default_factory=set)  # uids that never came to the last sitting
    shunned: set[_Labels] = field(default_factory=set)  # domains in which sittings have failed
    is_asked_for: bool = False  # by kube-scheduler, or nobody might come to a sitting
    failures: int = 0
    judged_at: int = -1  # `Waiting.news` as it was then
    rests_until: float = 0
    finishing_until: float = 0
    preemptible: tuple[int, Callable[[str], bool]] | None = None  # as of some news


class Gangs:
    def __init__(
        self, ledger: Ledger, chooser: Chooser, waiting: Waiting, rooms: Rooms, tasks: TaskGroup
    ) -> None:
        self._ledger = ledger
        self._state = ledger.state
        self._chooser = chooser
        self._waiting = waiting
        self._rooms = rooms
        self._tasks = tasks
        self._queue: dict[Key, _Queued] = {}

    def sitting_of(self, key: Key) -> Sitting | None:
        return queued.sitting if (queued := self._queue.get(key)) else None

    def seat(
        self, key: Key, pod: Pod, version: str, nodes: frozenset[str], nominated: str = ""
    ) -> str | Unplaced:
        """The answer to a member's filter call. `nominated` is kube-scheduler's own choice."""
        uid, queued = pod.metadata.uid, self._enqueue(key, pod)
        queued.told.pop(uid, None)
        is_news = queued.offers.note(pod, nodes, nominated)
        if is_news or uid in queued.absent or not queued.is_asked_for:
            queued.judged_at, queued.is_asked_for = -1, True
        queued.absent.discard(uid)
        if queued.sitting is None:
            ahead = ((each.rank, other) for other, each in self._queue.items())
            for _, other in sorted(each for each in ahead if each <= (queued.rank, key)):
                self._try(other)
        why, sitting = queued.why, queued.sitting
        if sitting and sitting.has_seat(uid):
            if node := sitting.admit(uid, version, nodes, queued.offers):
                return node
            failure = f"pod {pod.metadata.name} fits on no node that kube-scheduler offers it"
            why = _let_go(key, failure)
            if nodes != {nominated}:  # or the other nodes are offered next
                queued.offers.single_out(pod, nodes)
                sitting.fail(failure)
        queued.told[uid] = pod
        return why

    def preemptible(self, key: Key, pod: Pod) -> Callable[[str], bool]:
        """Whether kube-scheduler would help the whole gang by evicting from a node."""
        queued = self._enqueue(key, pod)
        if sitting := queued.sitting:
            if sitting.has_seat(pod.metadata.uid):
                sitting.fail(f"kube-scheduler has no node for pod {pod.metadata.name}")
            return _nowhere
        if queued.preemptible is None or queued.preemptible[0] != self._waiting.news:
            queued.preemptible = self._waiting.news, self._preemptible(key)
        return queued.preemptible[1]

    async def run(self) -> NoReturn:
        while True:
            await anyio.sleep(_LOOK_SECONDS)
            time = anyio.current_time()
            for key, queued in [each for each in self._queue.items() if not each[1].sitting]:
                # A member whose bind is being undone will wait again.
                if not gang_binds.waiting_of(self._state, key) and time >= queued.finishing_until:
                    del self._queue[key], self._waiting.gangs[key]
                elif queued.judged_at != self._waiting.news and time >= queued.rests_until:
                    self._waiting.look_again()

    def _enqueue(self, key: Key, pod: Pod) -> _Queued:
        roll = self._state.gangs.get(key)
        rank = self._waiting.rank(pod, is_begun=bool(roll and roll.running))
        if (queued := self._queue.get(key)) is None:
            queued = self._queue[key] = _Queued(rank, gang_binds.being_bound(key))
        if rank.urgency < queued.rank.urgency:  # this member may evict where others could not
            queued.judged_at = -1
        queued.rank = min(queued.rank, rank)
        self._waiting.gangs[key] = queued.rank, partial(self._try, key)
        return queued

    def _try(self, key: Key) -> None:
        queued, started = self._queue.get(key), anyio.current_time()
        if not queued or queued.sitting or started < queued.rests_until:
            return
        if self._must_give_way(queued):
            self._refuse(queued, _gives_way())
            queued.judged_at = -1
            return
        judged_at, queued.judged_at = queued.judged_at, self._waiting.news
        if judged_at == queued.judged_at or not queued.is_asked_for:
            return
        gang = self._muster(key, queued)
        if isinstance(gang, Unplaced):
            self._refuse(queued, gang)
        elif (seating := self._seating(gang, queued)) is None:
            if explain.gist(gang).gist != queued.why.cause.gist:
                self._refuse(queued, explain.why_not(key, gang))
            self._rooms.want(key, queued.rank, queued.offers.of)
        elif objection := self._chooser.objection_to(gang, seating):
            self._refuse(queued, objection)
        else:
            self._begin(key, queued, Sitting(key, gang, seating, self._ledger, self._chooser))
        if not isinstance(gang, Unplaced) and not queued.sitting:
            queued.rests_until = (time := anyio.current_time()) + _REST * (time - started)

    def _must_give_way(self, queued: _Queued) -> bool:
        """To a gang that is bound in part. Of two such, each could hold what the other lacks."""
        time = anyio.current_time()
        return time >= queued.finishing_until and any(
            time < other.finishing_until and other.rank.urgency <= queued.rank.urgency
            for other in self._queue.values()
        )

    def _muster(self, key: Key, queued: _Queued) -> Gang | Unplaced:
        """Without those that did not come last time, if the others are enough."""
        gang = gang_binds.ready_members(self._state, key, queued.offers.of)
        if isinstance(gang, Unplaced):
            return gang
        present = [each for each in gang.members if each.pod.metadata.uid not in queued.absent]
        members = present if len(present) >= gang.constraints.needed else gang.members
        return self._chooser.beside_holds(members, gang.constraints)

    def _seating(self, gang: Gang, queued: _Queued) -> GangPlacement | None:
        """Room that was made for some members goes to those, and the others follow."""
        held = [each for each in gang.members if reserved_node(each.pod)]
        is_part = gang.constraints.needed <= len(held) < len(gang.members)
        parts = chain([Gang(gang.placer, held, gang.constraints)] if is_part else (), gang.tiers())
        return next(filter(None, (self._elsewhere(p, queued) or p.place() for p in parts)), None)

    def _elsewhere(self, gang: Gang, queued: _Queued) -> GangPlacement | None:
        """A domain may be too small by rules that only kube-scheduler reads, so each has a turn."""
        if not queued.shunned:
            return None
        others = frozenset(
            name
            for name, machine in self._state.fleet.nodes.items()
            if not any(machine.labels.items() >= set(each) for each in queued.shunned)
        )
        within = cache(lambda nodes: others if nodes is None else nodes & others)
        members = [each._replace(nodes=within(each.nodes)) for each in gang.members]
        if (seating := Gang(gang.placer, members, gang.constraints).place()) is None:
            queued.shunned.clear()
        return seating

    def _refuse(self, queued: _Queued, why: Unplaced) -> None:
        """Only kube-scheduler writes the reason into a pod, so those told another must ask."""
        if why.cause.gist != queued.why.cause.gist:
            queued.why = why
            for pod in queued.told.values():
                self._waiting.touch(pod)
            queued.told.clear()

    def _begin(self, key: Key, queued: _Queued, sitting: Sitting) -> None:
        queued.sitting, queued.why = sitting, gang_binds.being_bound(key)
        queued.finishing_until = 0
        self._rooms.sits(key)
        for pod in sitting.pods:
            if queued.told.pop(pod.metadata.uid, None) or queued.failures:
                self._waiting.touch(pod)
        self._tasks.start_soon(self._sit, key, queued, sitting)

    async def _sit(self, key: Key, queued: _Queued, sitting: Sitting) -> None:
        await sitting.run()
        queued.sitting, queued.absent = None, sitting.absent
        queued.failures = queued.failures + 1 if sitting.failure else 0
        if sitting.failure:
            queued.shunned.update([sitting.domain] * bool(sitting.domain))
            metrics.GANGS_LET_GO.inc()
            logger.warning("%s has let go: %s", display_name(key), sitting.failure)
            queued.rests_until = anyio.current_time() + pause_after(queued.failures)
            self._refuse(queued, _let_go(key, sitting.failure))
            if sitting.has_begun_binding and queued.failures <= _FINISHING_TRIES:
                queued.finishing_until = anyio.current_time() + _FINISHING_SECONDS
        queued.is_asked_for = bool(queued.told)
        self._rooms.has_risen(key)
        self._waiting.room_may_have_appeared()

    def _preemptible(self, key: Key) -> Callable[[str], bool]:
        gang = gang_binds.ready_members(self._state, key)
        if isinstance(gang, Unplaced) or gang.place():
            return _nowhere if isinstance(gang, Unplaced) else _anywhere
        parts = victims.preemptors(self._state, gang)
        searches = (
            victims.search(self._state, key, each, now(), _is_on_one_node) for each in parts
        )
        found = next(filter(None, searches), None)
        if found is None or all(each.is_leaving for each in found.victims):
            return _nowhere
        if not (label := gang.constraints.require):
            return _anywhere

        def domain(node: str) -> str | None:
            machine = self._state.fleet.nodes.get(node)
            return machine.labels.get(label) if machine else None

        chosen = domain(next(iter(found.placements.values())).node)
        return lambda node: domain(node) == chosen


def _let_go(key: Key, failure: str) -> Unplaced:
    why = cause("gang-let-go", gang=key, failure=failure.rstrip("."))
    return Unplaced(why, category=Category.GANG.value)


def _gives_way() -> Unplaced:
    return Unplaced(cause("gang-gives-way"), category=Category.GANG.value)


def _is_on_one_node(unit: EvictionUnit) -> bool:
    return len(set(map(node_of, unit.pods.values()))) == 1


def _anywhere(node: str) -> bool:
    return True


def _nowhere(node: str) -> bool:
    return False
