"""Pods that were refused: why, and when kube-scheduler should try them again.

kube-scheduler does not retry after a new slice, and after a release it may ask before the ledger
has heard. So whenever the ledger changes, the pods that would now fit are touched. Pods of one
shape stand in one line, and no more of a line are touched than there is room for. Lines and gangs
have their turns by priority and then age.
"""

import logging
import uuid
from collections import deque
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple, NoReturn

import anyio
from anyio.abc import TaskGroup

from moorage_client import ClientError
from moorage_ledger.scheduling import waiting
from moorage_ledger.state.state import view_of
from moorage_objects.refusals import Refused
from moorage_scheduler_extender import asked
from moorage_scheduler_extender.api import Api, is_gone, retry_api
from moorage_scheduler_extender.choosing import Chooser
from moorage_scheduler_extender.ledger import Condition, Ledger
from moorage_schemas.causes import Cause, render, summary
from moorage_schemas.commands import NoteWaiting
from moorage_schemas.core import Pod
from moorage_schemas.events import Change, Deleted, PodPlaced, Record
from moorage_schemas.meta import Key
from moorage_service.lifecycle import Pacer
from moorage_solver.pods.placement import Placement, Unplaced
from moorage_solver.pods.standing import gang_of, priority_of

_SHORTEST_PAUSE = 0.05
_TURN_SECONDS = 0.75  # a touched pod may fail kube-scheduler's own rules, and never come back
_MOST_TRIED = 256  # of one line at a time
_MIRROR_SECONDS = 60
_TOUCHES_AT_ONCE = 32

logger = logging.getLogger(__name__)


class Rank(NamedTuple):
    """The lowest is served first."""

    urgency: int  # the priority, negated
    is_unbegun: bool  # a gang that is bound in part is finished before others start
    born: int  # in the ledger


@dataclass
class _Waiter:
    pod: Pod
    nodes: frozenset[str]  # that kube-scheduler offered
    why: Unplaced
    told: Cause  # with its first details: a text that moves makes kube-scheduler retry
    turn_ends: float | None = None  # set once it is touched

    @property
    def line(self) -> Hashable:
        demand = self.why.demand
        return (demand, self.nodes, priority_of(self.pod)) if demand else self.pod.metadata.uid


class Waiting:
    def __init__(self, api: Api, ledger: Ledger, chooser: Chooser, tasks: TaskGroup) -> None:
        self.gangs: dict[Key, tuple[Rank, Callable[[], None]]] = {}  # each with its way to try
        self.news = 0  # rises whenever room may have appeared
        self._api = api
        self._ledger = ledger
        self._chooser = chooser
        self._tasks = tasks
        self._waiters: dict[str, _Waiter] = {}  # by uid
        self._uids: dict[Key, str] = {}
        self._lines: dict[Hashable, dict[str, _Waiter]] = {}
        self._turns: deque[_Waiter] = deque()
        self.shared = lru_cache(64)(lambda nodes: nodes)  # one copy of each set of names
        self._has_news = False
        self._news = Condition()
        self._touches = anyio.Semaphore(_TOUCHES_AT_ONCE)
        ledger.listeners.append(self._folded)

    def refuse(self, pod: Pod, nodes: Collection[str], why: Unplaced) -> str:
        """Gives the explanation, which stays the same for as long as the cause does."""
        key, uid = asked.key(pod), pod.metadata.uid
        before = self._waiters.get(uid)
        told = before.told if before else waiting.recorded(self._ledger.state, key)
        self.forget(key)
        is_news = told is None or told.gist != why.cause.gist
        if told is None or is_news:
            told = why.cause
        waiter = _Waiter(pod, self.shared(frozenset(nodes)), why, told)
        self._waiters[uid], self._uids[key] = waiter, uid
        if gang_of(pod) is None:
            self._lines.setdefault(waiter.line, {})[uid] = waiter
        if not before or is_news:
            self._tasks.start_soon(self._record, key, uid)
        return render(told, [key.namespace])  # the cluster shows it to the pod's team

    def forget(self, key: Key) -> None:
        if key in self._uids:
            self._leave_line(self._waiters.pop(self._uids.pop(key)))

    def offered(self, pod: Pod) -> frozenset[str]:
        """The nodes on which it was last refused."""
        return waiter.nodes if (waiter := self._waiters.get(pod.metadata.uid)) else frozenset()

    def rank(self, pod: Pod, *, is_begun: bool = False) -> Rank:
        state = self._ledger.state
        entry = state.with_uid(pod.metadata.uid)
        return Rank(-priority_of(pod), not is_begun, entry.created if entry else state.seq + 1)

    def touch(self, pod: Pod) -> None:
        """Have kube-scheduler ask about it again."""
        self._tasks.start_soon(self._touch, pod)

    def room_may_have_appeared(self) -> None:
        self.news += 1
        self.look_again()

    def look_again(self) -> None:
        self._has_news = True
        self._news.beat()

    async def run(self) -> NoReturn:
        # Which nodes they were offered is lost with the last extender, so let them ask again.
        for entry in self._ledger.state.objects.values():
            if isinstance(entry.view, Pod) and entry.view.waiting:
                self.touch(entry.view)
        has_turns = False
        while True:
            await self._news.until(lambda: self._has_news, _TURN_SECONDS / 4 if has_turns else None)
            self._has_news, started = False, anyio.current_time()
            has_turns = await self._touch_those_that_fit()
            await anyio.sleep(max(_SHORTEST_PAUSE, anyio.current_time() - started))

    def _folded(self, record: Record) -> None:
        for event in record.events:
            if isinstance(event, Change) and event.key in self._uids:
                pod = view_of(event.key, event.object)
                is_over = isinstance(event, Deleted) or not (isinstance(pod, Pod) and pod.waiting)
                if is_over and pod.metadata.uid == self._uids[event.key]:
                    self.forget(event.key)
        if (self._lines or self.gangs) and not (
            isinstance(record.events[-1], PodPlaced) or type(record.command.action) is NoteWaiting
        ):
            self.room_may_have_appeared()

    async def _touch_those_that_fit(self) -> bool:
        """Tells whether any pod is having its turn, during which its room counts as taken."""
        pacer, time = Pacer(), anyio.current_time()
        while self._turns and (self._turns[0].turn_ends or 0) <= time:
            waiter = self._turns.popleft()
            if self._waiters.get(waiter.pod.metadata.uid) is waiter:
                self._leave_line(waiter)
                self.news += 1
        lines = [(self.rank(next(iter(line.values())).pod), line) for line in self._lines.values()]
        ahead: list[_Waiter] = []
        turns: list[tuple[Rank, dict[str, _Waiter] | Callable[[], None]]]
        turns = [*lines, *self.gangs.values()]
        for _, turn in sorted(turns, key=lambda each: each[0]):
            if callable(turn):
                self._after(ahead, turn)
            else:
                ahead += (fitting := self._fitting(turn))
                for waiter in (each for each in fitting if each.turn_ends is None):
                    waiter.turn_ends = time + _TURN_SECONDS
                    self._turns.append(waiter)
                    self.touch(waiter.pod)
            await pacer.pace()
        return bool(self._turns)

    def _after(self, ahead: list[_Waiter], try_gang: Callable[[], None]) -> None:
        """A gang takes its seats at once, so it must leave room for pods that are on their way."""
        coming = [each for each in ahead if self._waiters.get(each.pod.metadata.uid) is each]
        for waiter in coming:
            self._chooser.hold(waiter.pod, waiter.nodes)
        try_gang()
        for waiter in coming:
            self._chooser.holds.release(waiter.pod.metadata.uid)

    def _fitting(self, line: dict[str, _Waiter]) -> list[_Waiter]:
        """As many as fit together, the oldest first."""
        if not line:
            return []
        first = next(iter(line.values()))
        outcome = self._chooser.place(first.pod, first.nodes)
        if not isinstance(outcome, Placement):
            # A pod with no demand waits for one object, and has a new cause once that is there.
            is_news = outcome.cause.gist != first.why.cause.gist
            return [first] if is_news and not first.why.demand else []
        oldest = sorted(line.values(), key=lambda each: self.rank(each.pod))
        fitting = []
        for waiter in oldest[:_MOST_TRIED]:
            if isinstance(self._chooser.hold(waiter.pod, waiter.nodes), Unplaced):
                break
            fitting.append(waiter)
        for waiter in fitting:
            self._chooser.holds.release(waiter.pod.metadata.uid)
        return fitting or [first]

    def _leave_line(self, waiter: _Waiter) -> None:
        line = self._lines.get(waiter.line, {})
        if line.pop(waiter.pod.metadata.uid, None) and not line:
            del self._lines[waiter.line]

    async def _record(self, key: Key, uid: str) -> None:
        state = self._ledger.state
        is_mirrored = await self._ledger.until(lambda: uid in state.by_uid, _MIRROR_SECONDS)
        if (waiter := self._waiters.get(uid)) is None:
            return
        if not is_mirrored:
            self.forget(key)
        elif waiting.is_news(state, key, told := waiter.told):
            category = waiter.why.category
            action = NoteWaiting(key, uid, summary(told), render(told), category, told.to_json())
            with suppress(Refused):  # only if it has expired, and the next refusal is recorded
                await self._ledger.submit(action)

    async def _touch(self, pod: Pod) -> None:
        meta = pod.metadata
        named = {"metadata": {"name": meta.name, "namespace": meta.namespace}}
        try:
            async with self._touches:
                await retry_api(partial(self._api.touch, named, uuid.uuid4().hex))
        except ClientError as error:
            if not is_gone(error):
                logger.warning("cannot have %s tried again: %s", asked.key(pod), error)
