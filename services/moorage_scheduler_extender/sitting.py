"""One try at binding a gang.

Seats are held for its members, and each is given its own when kube-scheduler asks. Their bind calls
are parked until enough have come. Then one decision is recorded, all claims are written, and only
then the Bindings. Whatever goes wrong before those ends every call; after that, the fewer are left
unbound the better. `recovery` undoes what is not bound.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

import anyio

from moorage_ledger.cluster import gang_binds
from moorage_objects.refusals import Refused
from moorage_scheduler_extender.choosing import Chooser
from moorage_scheduler_extender.holds import Hold
from moorage_scheduler_extender.ledger import Condition, Ledger
from moorage_scheduler_extender.offers import Offers
from moorage_scheduler_extender.write_back import Abandoned
from moorage_schemas.causes import render
from moorage_schemas.commands import Bind, BindGang
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_service.lifecycle import first_error
from moorage_solver.gangs import explain
from moorage_solver.gangs.gang import Gang, GangPlacement, Member

ARRIVAL_SECONDS = 30.0  # with no further member, while they are too few
_STRAGGLER_SECONDS = 1.0  # the same once they are enough
_LONGEST_SECONDS = 300  # well within the httpTimeout of the first call
_RECORDING_SECONDS = 30
_LOOK_SECONDS = 0.25


class _Seat(NamedTuple):
    member: Member
    hold: Hold


class Sitting:
    def __init__(
        self, key: Key, gang: Gang, seating: GangPlacement, ledger: Ledger, chooser: Chooser
    ) -> None:
        self.failure = ""
        self.absent: set[str] = set()  # the uids that it waited for in vain
        self.domain = seating.labels
        self.is_open = True  # to members
        self._key, self._terms = key, gang.constraints
        self._ledger, self._state, self._holds = ledger, ledger.state, chooser.holds
        self._chooser = chooser
        self._remarks = explain.why_there(key, gang, seating)
        self._seats: dict[str, _Seat] = {}  # by uid, as are the next two
        self._versions: dict[str, str] = {}  # in the cluster, of those that have been given theirs
        self._calls: dict[str, anyio.CancelScope] = {}
        self._last_arrival = anyio.current_time()
        self._unreserved = 0  # members whose claims are not ready yet
        self._news, self._recorded, self._reserved = Condition(), anyio.Event(), anyio.Event()
        self._take(gang.members, seating)

    @property
    def pods(self) -> list[Pod]:
        return [each.member.pod for each in self._seats.values()]

    @property
    def has_begun_binding(self) -> bool:
        return self._reserved.is_set()

    def has_seat(self, uid: str) -> bool:
        return self.is_open and uid in self._seats

    def admit(self, uid: str, version: str, nodes: frozenset[str], offers: Offers) -> str | None:
        """The member's node. If that is not among those offered, it is seated anew."""
        member = self._seats[uid].member._replace(nodes=nodes)
        if self._node(uid) not in nodes and not self._reseat([member]):
            # Those that have been given a node keep it: kube-scheduler has put them there.
            others = (
                seat.member._replace(nodes=offers.of(seat.member.pod))
                for each, seat in self._seats.items()
                if each != uid and each not in self._versions
            )
            if not self._reseat([member, *others]):
                return None
        self._versions[uid], self._last_arrival = version, anyio.current_time()
        return self._node(uid)

    async def bind(
        self,
        uid: str,
        node: str,
        reserve: Callable[[], Awaitable[Pod]],
        post: Callable[[Pod, str, str], Awaitable[None]],
    ) -> None:
        """A member's bind call. Raises `Abandoned`, or what the two steps raise."""
        if not (self.has_seat(uid) and uid in self._versions and self._node(uid) == node):
            raise Abandoned(f"its gang has no seat for it on {node}")
        name = self._seats[uid].member.key.name
        with anyio.CancelScope() as self._calls[uid]:
            try:
                self._news.beat()
                await self._recorded.wait()
                placed = await reserve()
                self._unreserved -= 1
                if not self._unreserved:
                    self._reserved.set()
                await self._reserved.wait()
                await post(placed, node, self._versions[uid])
                return
            except Exception as error:
                self.fail(f"pod {name} could not be bound: {first_error(error)}")
                raise
            except BaseException:
                self.fail(f"kube-scheduler gave up on pod {name}")
                raise
            finally:
                del self._calls[uid]
                self._news.beat()
        raise Abandoned(f"its gang has let go: {self.failure}")

    def fail(self, why: str) -> None:
        if not self.failure:
            self.failure, self.is_open = why, False
            for call in () if self.has_begun_binding else self._calls.values():
                call.cancel()
            self._news.beat()

    async def run(self) -> None:
        """Until no call is left, and nothing is held."""
        await self._gather()
        self.is_open = False
        if not self.failure:
            await self._record()
        for uid in self._seats:
            self._holds.release(uid)
        await self._news.until(lambda: not self._calls)

    async def _gather(self) -> None:
        deadline = anyio.current_time() + _LONGEST_SECONDS

        def is_over() -> bool:
            return bool(self.failure) or len(self._calls) == len(self._seats)

        while not await self._news.until(is_over, _LOOK_SECONDS):
            self._drop_departed()
            is_enough = len(self._calls) >= self._terms.needed
            patience = _STRAGGLER_SECONDS if is_enough else ARRIVAL_SECONDS
            if anyio.current_time() < min(deadline, self._last_arrival + patience):
                continue
            if not is_enough:
                self.absent = self._seats.keys() - self._calls.keys()
                name = min((self._seats[uid].member.key.name for uid in self.absent), default="")
                self.fail(f"kube-scheduler accepted no node for pod {name} in time")
            return

    def _drop_departed(self) -> None:
        waiting = gang_binds.waiting_of(self._state, self._key)
        for uid, (member, _) in list(self._seats.items()):
            if member.key not in waiting or waiting[member.key].metadata.uid != uid:
                if uid in self._calls or len(self._seats) <= self._terms.needed:
                    self.fail(f"pod {member.key.name} no longer waits")
                    return
                del self._seats[uid]
                self._holds.release(uid)

    async def _record(self) -> None:
        members = tuple(self._bind(uid) for uid in self._seats if uid in self._calls)
        self._unreserved = len(members)
        try:
            with anyio.fail_after(_RECORDING_SECONDS):
                await self._ledger.submit(BindGang(self._key, members))
        except Refused as error:
            self.fail(str(error))
        except TimeoutError:
            self.fail(f"the allocator did not record it within {_RECORDING_SECONDS} s")
        else:
            self._recorded.set()

    def _bind(self, uid: str) -> Bind:
        member, hold = self._seats[uid]
        allocations = {claim.name: allocation for claim, allocation in hold.allocations.items()}
        text = render(hold.placement.cause.with_details(*self._remarks))
        return Bind(member.key, uid, hold.placement.node, allocations, text)

    def _node(self, uid: str) -> str:
        return self._seats[uid].hold.placement.node

    def _take(self, members: Iterable[Member], seating: GangPlacement) -> None:
        by_key = {each.key: each for each in members}
        for key, placement in seating.placements.items():
            member = by_key[key]
            pod, claims = member.pod, self._holds.beneath(member.claims)
            self._seats.pop(pod.metadata.uid, None)  # the allocator checks them in this order
            self._seats[pod.metadata.uid] = _Seat(
                member._replace(claims=claims), self._holds.take(pod, claims, placement)
            )

    def _reseat(self, members: list[Member]) -> bool:
        """All of these, beside the rest. If that cannot be done they keep their seats."""
        moving = {each.pod.metadata.uid for each in members}
        staying = {self._node(uid) for uid in self._seats if uid not in moving}
        beside = tuple(sorted(staying.union(self._terms.beside)))
        for uid in moving:
            self._holds.release(uid)
        terms = self._terms._replace(needed=len(members), beside=beside)
        gang = self._chooser.beside_holds(members, terms)
        seating = gang.place()
        if seating and not self._chooser.objection_to(gang, seating):
            self._take(members, seating)
            return True
        for uid in (each for each in self._seats if each in moving):
            member, hold = self._seats[uid]
            self._holds.restore(hold, member.claims)
        return False
