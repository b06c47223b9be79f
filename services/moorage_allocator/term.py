"""One leader's time in office: take inputs, decide, commit, repeat."""

import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import NoReturn, TypeVar

import msgspec

from moorage_allocator import metrics, suspects
from moorage_allocator.clock import Clock
from moorage_allocator.decider import Decider
from moorage_allocator.worker import Worker
from moorage_ledger.state.state import REPEAT_WINDOW, State
from moorage_schemas.commands import Configure, Reply, Settings
from moorage_schemas.events import MAX_RECORD_BYTES
from moorage_service import workqueue
from moorage_service.snapshots import Mark
from moorage_store.errors import Unavailable, Unusable
from moorage_store.log import Log, Writer, catch_up

T = TypeVar("T")

_LONGEST_WAIT = 0.5
_COMMIT_SECONDS = 0.05  # so that answers go out, and readers work while more is decided
_FOLLOW_UP_SECONDS = 0.5  # at most, before more inputs are taken
_TICK_SECONDS = 0.4
_REPLIES = msgspec.json.Decoder(Reply)

logger = logging.getLogger(__name__)


class Term:
    """Decides and commits commands for as long as this replica is the leader."""

    def __init__(
        self,
        log: Log,
        writer: Writer,
        state: State,
        clock: Clock,
        set_aside: set[str],
        committed: Callable[[Mark | None], None],
    ) -> None:
        """The clock outlives the term, and so do the names of the inputs that are set aside."""
        self._log = log
        self._writer = writer
        self._state = state
        self._set_aside = set_aside
        self._decider = Decider(state, clock, set_aside)
        self._worker = Worker(self._under_suspicion)
        self.thread = self._worker.thread  # which may outlive the term by one decision
        self._next_tick = 0.0
        self._committed = committed

    async def start(self, settings: Settings) -> None:
        """Learn what earlier leaders answered and failed on, and record the cell's settings."""
        await self._read_replies()
        limit = self._log.max_record_bytes
        settings = msgspec.structs.replace(
            settings, max_record_bytes=limit if limit < MAX_RECORD_BYTES else msgspec.UNSET
        )
        outcome = self._decider.give(Configure(settings))
        if isinstance(outcome, Reply) and outcome.refusal:
            raise Unusable(outcome.refusal.message)
        await self._commit()
        await self._writer.note(suspects.note(self._state.seq))  # proof that there was a ledger

    async def serve(self) -> NoReturn:
        """Take inputs and commit their decisions, until cancelled or no longer the leader."""
        has_more = True
        while True:
            inputs = await self._writer.poll(0 if has_more else self._idle_seconds())
            await self._for_each(inputs, self._decider.take)
            has_more = await self._follow_up(len(inputs))
            await self._commit()
            has_more |= await self._notice_silence()
            await self._answer_a_question(is_idle=not has_more)

    def end(self) -> bool:
        """Stop deciding, and tell whether the state is still the ledger's."""
        self._worker.stop()
        return not (self._worker.is_busy or self._decider.uncommitted)

    async def _read_replies(self) -> None:
        found = suspects.Suspects()
        async with self._log.reader("replies", None) as reader:
            start = max(0, reader.position - REPEAT_WINDOW)
        async with self._log.reader("replies", start) as reader:
            async for messages in catch_up(reader):
                for message in messages:
                    try:
                        if (reply := _REPLIES.decode(message.payload)).command == suspects.NOTE:
                            found.read(reply)
                    except (msgspec.DecodeError, UnicodeError):
                        continue
                    self._decider.remember(reply.command)
        self._set_aside.update(found.proven())

    @asynccontextmanager
    async def _under_suspicion(self) -> AsyncIterator[None]:
        name, seq = self._decider.deciding, self._state.seq
        await self._writer.note(suspects.note(seq, name, has_ended=False))
        logger.warning("it takes long to decide %s", name)
        with metrics.SLOW.track_inprogress():
            yield
        await self._writer.note(suspects.note(seq, name, has_ended=True))

    async def _for_each(self, items: Iterable[T], work: Callable[[T], object]) -> None:
        left = deque(items)

        def step() -> bool:
            work(left.popleft())
            return bool(left)

        while left:
            await self._worker.repeat(step)

    async def _follow_up(self, at_least: int) -> bool:
        """Do what is due, keeping pace with the inputs. Tells whether there may be more."""
        started, enough = time.monotonic(), self._decider.follow_ups + at_least
        commit_due = started + _COMMIT_SECONDS
        while await self._worker.repeat(self._decider.follow_up):
            if time.monotonic() > commit_due:
                if self._decider.follow_ups >= enough or commit_due > started + _FOLLOW_UP_SECONDS:
                    return True
                await self._commit()
                commit_due = time.monotonic() + _COMMIT_SECONDS
        return False

    async def _notice_silence(self) -> bool:
        """Record who has been silent for too long, and tell whether anyone has."""
        silences = self._decider.silences
        if not silences.is_watching or time.monotonic() < self._next_tick:
            return False
        try:
            caught_up = await self._writer.caught_up()
        except Unavailable:
            silences.forgive()
            caught_up = False
        self._next_tick = time.monotonic() + _TICK_SECONDS
        overdue = silences.tick(time.monotonic(), caught_up=caught_up)
        await self._for_each(overdue, self._decider.give)
        return bool(overdue)

    async def _answer_a_question(self, *, is_idle: bool) -> None:
        questions, started = self._decider.questions, time.monotonic()
        if command := questions.pop(started, is_idle=is_idle):
            await self._for_each([command], self._decider.answer)
            questions.answered(started, time.monotonic())
            await self._commit()

    async def _commit(self) -> None:
        decider = self._decider
        position = await self._writer.commit(
            decider.records, decider.replies, repeatable=decider.repeatable
        )
        decider.committed()
        workqueue.DEPTH.labels("resource_claim").set(decider.cell.agenda.depth)
        self._committed(None if position is None else Mark(position, decider.last_command))

    def _idle_seconds(self) -> float:
        waits = [_LONGEST_WAIT]
        if (due := self._decider.cell.agenda.next_timer) is not None:
            waits.append(max(0, due - self._decider.read_clock()) / 1000)
        if (seconds := self._decider.questions.seconds_until_due(time.monotonic())) is not None:
            waits.append(seconds)
        return min(waits)
