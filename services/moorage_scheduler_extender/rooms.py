"""Makes room for pods and gangs that were refused, and sees that none is held for ever.

One at a time, so that each sees the nodes that are held for the others. What is held is in the
ledger, and a new extender takes up from there.
"""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import anyio
from msgspec.structs import replace

from moorage_ledger.cluster import gang_binds, reservations, victims
from moorage_ledger.scheduling import preemption
from moorage_ledger.scheduling.waiting import recorded
from moorage_objects.refusals import Refused
from moorage_scheduler_extender import metrics, plans
from moorage_scheduler_extender.evictions import Evictions
from moorage_scheduler_extender.ledger import Condition, Ledger
from moorage_scheduler_extender.mirror import MAX_LAG
from moorage_scheduler_extender.waiting import Rank, Waiting
from moorage_schemas.causes import Cause, cause, render
from moorage_schemas.causes.rendering import display_name
from moorage_schemas.commands import Drain, Preempt, ReleaseRoom, Seat
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_service.clock import now
from moorage_solver.categories import Category
from moorage_solver.gangs.gang import Gang, Placements
from moorage_solver.gangs.preemption import PreemptionPlan
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import nominee_of, reserved_node

LONGEST_HOLD = 10 * 60 * 1000  # milliseconds, for victims to leave
UNUSED_SECONDS = 60.0  # for which room is held that is ready
LOOK_SECONDS = 1.0
_LONGEST_PAUSE = 60
_MIRROR_SECONDS = 10  # for which a wish waits for the ledger to have its pod
_SHORTEST_PAUSE = 0.05

logger = logging.getLogger(__name__)


def pause_after(failures: int) -> float:
    return float(min(_LONGEST_PAUSE, 1 << min(failures - 1, 16)))


class _Wish(NamedTuple):
    rank: Rank
    offers: gang_binds.Offers
    made: float


@dataclass
class _Story:
    """Of one pod or gang, for as long as it waits."""

    failures: int = 0
    rests_until: float = 0
    obstacle: Cause | None = None  # to its evictions
    immune: set[Key] = field(default_factory=set)  # pods found so by a search that is not over
    is_recording: bool = False
    evicted: tuple[str, ...] = ()  # the uids of its last victims
    evicted_at: float = float("-inf")
    ready_since: float | None = None
    is_out_of_patience: bool = False  # with pods that are leaving
    drain_at: int | None = None  # for a gang that does not fit: when to look at that


class Rooms:
    def __init__(
        self, ledger: Ledger, evictions: Evictions, waiting: Waiting, problem: Callable[[], str]
    ) -> None:
        """`problem` says why the ledger cannot be taken for the cluster just now."""
        self._ledger = ledger
        self._state = ledger.state
        self.evictions = evictions
        self._waiting = waiting
        self._problem = problem
        self._wishes: dict[Key, _Wish] = {}
        self._stories: dict[Key, _Story] = {}
        self._sitting: set[Key] = set()
        self._news = Condition()
        self._has_news = False

    def want(self, holder: Key, rank: Rank, offers: gang_binds.Offers) -> None:
        """For a pod or a gang that does not fit on the nodes that were offered."""
        if holder in self._state.gangs and (story := self._story(holder)).drain_at is None:
            story.drain_at = 0
        if any(each < -rank.urgency for each in self._state.fleet.placed_pods.priorities):
            self._wishes[holder] = _Wish(rank, offers, anyio.current_time())
            self._has_news = True
            self._news.beat()

    def sits(self, gang: Key) -> None:
        """Its own seats would look like somebody else's, so it is left alone meanwhile."""
        self._sitting.add(gang)
        self._wishes.pop(gang, None)
        story = self._story(gang)
        story.ready_since, story.obstacle = story.ready_since or anyio.current_time(), None

    def has_risen(self, gang: Key) -> None:
        self._sitting.discard(gang)

    def is_evicting(self, holder: Key) -> bool:
        story = self._stories.get(holder)
        is_at_it = story is not None and (story.is_recording or self._awaits_victims(story))
        return is_at_it or (holder in self._holders() and self._is_preempting(holder))

    def give_way(self, holder: Key) -> None:
        """To kube-scheduler, which is about to evict for it. The next offer names its node."""
        self._wishes.pop(holder, None)
        story = self._story(holder)
        story.rests_until = max(story.rests_until, anyio.current_time() + MAX_LAG)

    def amended(self, key: Key, pod: Pod, why: Unplaced) -> Unplaced:
        """A refusal, with what is being done about it."""
        known = (
            gang_binds.waiting_of(self._state, key).get(key)
            if self._state.fleet.nominations
            else None
        )
        if known and reserved_node(known):
            return replace(why, cause=recorded(self._state, key) or why.cause)
        if (story := self._stories.get(nominee_of(pod))) and (obstacle := story.obstacle):
            both = cause(
                "obstructed",
                reason=why.cause.gist,
                obstacle=obstacle,
                details=(why.cause, obstacle),
            )
            return replace(why, cause=both, category=Category.PREEMPTING.value)
        return why

    async def run(self) -> NoReturn:
        await self._resume()
        looked = float("-inf")
        while True:
            await self._news.until(lambda: self._has_news, LOOK_SECONDS)
            self._has_news, started = False, anyio.current_time()
            if started >= looked + LOOK_SECONDS:
                looked = started
                for holder in sorted({*self._holders(), *self._stories}):
                    if holder not in self._sitting and not self._problem():
                        await self._tend(holder)
            for holder in sorted(self._wishes, key=lambda each: self._wishes[each].rank):
                if holder in self._wishes and not self._problem():
                    await self._consider(holder)
                    await anyio.lowlevel.checkpoint()
            # The filter calls must get their share of the time.
            await anyio.sleep(min(LOOK_SECONDS, _SHORTEST_PAUSE + anyio.current_time() - started))

    async def _resume(self) -> None:
        """Evictions that the last extender recorded, and did not live to make."""
        for holder in sorted(self._holders()):
            tenants = self._state.fleet.placed_pods.pods.items()
            if doomed := {
                key: pod for key, pod in tenants if reservations.is_victim(self._state, key, holder)
            }:
                await self._evict(holder, doomed)

    async def _consider(self, holder: Key) -> None:
        wish, time = self._wishes[holder], anyio.current_time()
        if not gang_binds.waiting_of(self._state, holder):
            if time > wish.made + _MIRROR_SECONDS:
                del self._wishes[holder]
            return
        story = self._story(holder)
        if time < story.rests_until or self._awaits_victims(story):
            return
        if isinstance(self._muster(holder, wish), Unplaced) and time < wish.made + _MIRROR_SECONDS:
            return
        del self._wishes[holder]
        if self._is_preempting(holder):
            return
        if obstacle := await self._preempt(holder, wish, story):
            self._set_back(story)
            self._wishes.setdefault(holder, wish)
        if obstacle != story.obstacle:
            story.obstacle = obstacle
            self._tell(holder)

    async def _preempt(self, holder: Key, wish: _Wish, story: _Story) -> Cause | None:
        """Gives what keeps it from evicting those that are in its way."""

        def plan() -> PreemptionPlan | None:
            gang = self._muster(holder, wish)
            is_called_off = holder in self._sitting or anyio.current_time() < story.rests_until
            if isinstance(gang, Unplaced) or is_called_off:
                return None
            return victims.for_devices(self._state, holder, gang, now(), story.immune)

        found = await plans.rehearsed(self.evictions, plan, story.immune)
        if not isinstance(found, PreemptionPlan):
            return None if holder in self._sitting else found
        if not (doomed := plans.doomed_by(found)) and story.is_out_of_patience:
            return None
        uids = tuple(pod.metadata.uid for unit in found.victims for pod in unit.pods.values())
        story.is_recording, story.ready_since = True, None
        try:
            await self._ledger.submit(Preempt(holder, self._seats(holder, found.placements), uids))
        except Refused as error:
            return cause("nobody-evicted-yet", reason=str(error))
        finally:
            story.is_recording = False
        self._tell(holder)
        return await self._evict(holder, doomed)

    async def _evict(self, holder: Key, doomed: Mapping[Key, Pod]) -> Cause | None:
        """Gives what went wrong."""
        evicted, refused = await self.evictions.carry_out(doomed)
        story = self._story(holder)
        story.evicted = tuple(doomed[key].metadata.uid for key in evicted)
        story.evicted_at = anyio.current_time()
        metrics.EVICTED.inc(len(evicted))
        if not refused:
            return None
        reason = plans.first_of(refused)
        why = cause("evicted-in-part", evicted=len(evicted), victims=len(doomed), reason=reason)
        metrics.PREEMPTIONS_FAILED.inc()
        logger.error("%s: %s", display_name(holder), render(why))
        spared = sorted(doomed[key].metadata.uid for key in doomed.keys() - evicted)
        await self._release(holder, why, spared)
        return why

    async def _tend(self, holder: Key) -> None:
        if not gang_binds.waiting_of(self._state, holder):
            self._stories.pop(holder, None)
            return
        story, held, time = self._story(holder), self._held(holder), anyio.current_time()
        if not held and (story.drain_at is None or now() < story.drain_at):
            return
        if time < story.evicted_at + MAX_LAG:  # the ledger may not show them leaving yet
            return
        nodes = frozenset(held.values()) if self._is_preempting(holder) else None
        gang = gang_binds.ready_members(self._state, holder, lambda pod: nodes)
        if isinstance(gang, Unplaced):
            story.drain_at = None
            await self._give_up(holder, gang.cause)
            return
        if nodes:
            outlook = victims.outlook(self._state, gang, held)
        else:
            outlook = "fits" if gang.place() else "will not fit"
        story.ready_since = (story.ready_since or time) if outlook == "fits" and held else None
        if outlook == "fits":
            story.drain_at = None
            if story.ready_since and time > story.ready_since + UNUSED_SECONDS:
                await self._give_up(holder, cause("room-not-taken"))
        elif not nodes:
            await self._drain(holder, gang, story)
        elif outlook == "will not fit":
            await self._give_up(holder, cause("would-no-longer-fit"))
        elif now() > preemption.nominated_since(self._state, min(held)) + LONGEST_HOLD:
            story.is_out_of_patience = True
            await self._give_up(holder, cause("victims-stayed"))

    async def _drain(self, holder: Key, gang: Gang, story: _Story) -> None:
        if gang.constraints.needed + self._state.gangs[holder].counted < 2:
            story.drain_at = None
            return
        anew = gang.anew()
        _, seats, story.drain_at = preemption.reserve_nodes(self._state, holder, anew, now())
        if seats:
            try:
                await self._ledger.submit(Drain(holder, self._seats(holder, seats)))
            except Refused as error:
                logger.warning("%s", error)
            self._tell(holder)
        elif seats is not None:
            await self._give_up(holder, cause("no-longer-starved"))

    async def _give_up(self, holder: Key, why: Cause) -> None:
        if self._held(holder):
            self._set_back(self._story(holder))
            await self._release(holder, cause("no-longer-held", reason=why))

    async def _release(self, holder: Key, why: Cause, spared: Collection[str] = ()) -> None:
        try:
            await self._ledger.submit(
                ReleaseRoom(holder, render(why), tuple(spared), why.to_json())
            )
        except Refused as error:  # only if it has expired, and the hold is looked at again
            logger.warning("cannot release the room of %s: %s", display_name(holder), error)
        self._tell(holder)

    def _muster(self, holder: Key, wish: _Wish) -> Gang | Unplaced:
        return gang_binds.ready_members(
            self._state, holder, lambda pod: wish.offers(pod) or frozenset()
        )

    def _holders(self) -> set[Key]:
        return {fence.nominee for fence in self._state.fleet.nominations}

    def _held(self, holder: Key) -> dict[Key, str]:
        waiting = gang_binds.waiting_of(self._state, holder)
        return {key: node for key, pod in waiting.items() if (node := reserved_node(pod))}

    def _is_preempting(self, holder: Key) -> bool:
        return any(
            preemption.reserved_since(self._state, key) is None for key in self._held(holder)
        )

    def _awaits_victims(self, story: _Story) -> bool:
        """Even if its nodes are no longer held."""
        is_recent = anyio.current_time() < story.evicted_at + LONGEST_HOLD / 1000
        return is_recent and any(uid in self._state.by_uid for uid in story.evicted)

    def _story(self, holder: Key) -> _Story:
        return self._stories.get(holder) or self._stories.setdefault(holder, _Story())

    def _set_back(self, story: _Story) -> None:
        story.failures += 1
        story.rests_until = anyio.current_time() + pause_after(story.failures)

    def _tell(self, holder: Key) -> None:
        for pod in gang_binds.waiting_of(self._state, holder).values():
            self._waiting.touch(pod)

    def _seats(self, holder: Key, seats: Placements) -> tuple[Seat, ...]:
        pods = gang_binds.waiting_of(self._state, holder)
        return tuple(Seat(key, pods[key].metadata.uid, seat.node) for key, seat in seats.items())
