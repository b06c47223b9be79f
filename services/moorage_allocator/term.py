"""One leader's time in office: take inputs, decide, commit, repeat."""

import logging
import os
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import NoReturn

import msgspec

from moorage_allocator import metrics
from moorage_allocator.silences import Silences
from moorage_ledger.cell import ALLOCATOR, Cell
from moorage_ledger.decide import Decision, decide
from moorage_ledger.nodes import zones
from moorage_ledger.state.state import REPEAT_WINDOW, State
from moorage_schemas.commands import (
    Action,
    AgentAction,
    ClusterAction,
    Command,
    Configure,
    Heartbeat,
    Mirror,
    Observe,
    Reconcile,
    Refusal,
    Renew,
    Reply,
    Settings,
    UserAction,
    Vanish,
)
from moorage_schemas.events import Change, Record
from moorage_service import workqueue
from moorage_service.clock import now
from moorage_service.lifecycle import Pacer
from moorage_service.snapshots import Mark
from moorage_store.errors import Unavailable, Unusable
from moorage_store.log import Input, Log, Writer, catch_up, check_nesting, pack

_LONGEST_WAIT = 0.5
_COMMIT_SECONDS = 0.05  # so that answers go out, and readers work while more is decided
_FOLLOW_UP_SECONDS = 0.5  # at most, before more inputs are taken
_TICK_SECONDS = 0.4
_ALLOWED = {"commands": UserAction | ClusterAction, "topology": AgentAction | Mirror | Vanish}
_COMMANDS = msgspec.json.Decoder(Command)
_REPLIES = msgspec.json.Decoder(Reply)

logger = logging.getLogger(__name__)


class PoisonedState(Exception):
    """Applying a decision failed halfway, so the state in memory cannot be trusted."""


class Term:
    """Decides and commits commands for as long as this replica is the leader."""

    def __init__(
        self,
        log: Log,
        writer: Writer,
        state: State,
        poison: set[object],
        committed: Callable[[Mark | None], None],
    ) -> None:
        """`poison` outlives the term: the inputs whose decisions could not be applied."""
        self.uncommitted = False  # whether the state may be ahead of the ledger
        self._log = log
        self._writer = writer
        self._cell = Cell(state)
        self._silences = Silences(state)
        self._next_tick = 0.0
        self._poison = poison
        self._committed = committed
        self._last_command = ""
        self._records: list[bytes] = []
        self._replies: list[bytes] = []
        self._repeatable = True  # whether a new leader would know each input that is not consumed
        # A refused command must not be accepted when it arrives again.
        self._replied: OrderedDict[str, None] = OrderedDict()

    async def start(self, settings: Settings) -> None:
        """Learn which commands were answered already, and record the cell's settings."""
        async with self._log.reader("replies", None) as reader:
            start = max(0, reader.position - REPEAT_WINDOW)
        async with self._log.reader("replies", start) as reader:
            async for messages in catch_up(reader):
                for message in messages:
                    self._remember(message.payload)
        outcome = self._submit(Command(_new_id(), ALLOCATOR, now(), Configure(settings)))
        if isinstance(outcome, Reply) and outcome.refusal:
            raise Unusable(outcome.refusal.message)
        await self._commit()

    async def serve(self) -> NoReturn:
        """Take inputs and commit their decisions, until cancelled or no longer the leader."""
        has_more = True
        while True:
            inputs = await self._writer.poll(0 if has_more else self._idle_seconds())
            pacer = Pacer()
            for each in inputs:
                self._take(each)
                await pacer.pace()
            has_more = await self._follow_up(len(inputs))
            await self._commit()
            has_more |= await self._notice_silence()

    def _take(self, each: Input) -> None:
        try:
            command = _COMMANDS.decode(each.payload)
            check_nesting(each.payload)
            if not isinstance(action := command.action, _ALLOWED[each.stream]):
                raise msgspec.ValidationError(f"{type(action).__name__} is not for this stream")
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            metrics.BAD_INPUTS.labels("unreadable").inc()
            logger.warning("skipped an unreadable input on %s: %s", each.stream, error)
            return
        metrics.LAG.set(max(0, now() - command.sent) / 1000)
        match action:
            case Renew():
                self._silences.heard(action.key)
            case Heartbeat():
                if news := self._silences.heard(zones.key_of(action.node)):
                    self._give(news)
            case Observe():  # no agent reads replies
                self._silences.heard(zones.key_of(action.node))
                if isinstance(reply := self._submit(command), Reply):
                    self._repeatable = False  # it leaves no trace, and could undo a later one
                    if reply.refusal:
                        metrics.BAD_INPUTS.labels("refused").inc()
                        logger.warning("refused an observation: %s", reply.refusal.message)
            case _ if command.id not in self._replied:
                if isinstance(reply := self._submit(command), Reply):
                    self._replies.append(payload := msgspec.json.encode(reply))
                    self._remember(payload)

    async def _notice_silence(self) -> bool:
        """Tells whether it has decided anything."""
        if not self._silences.is_watching or time.monotonic() < self._next_tick:
            return False
        try:
            caught_up = await self._writer.caught_up()
        except Unavailable:
            self._silences.forgive()
            caught_up = False
        self._next_tick = time.monotonic() + _TICK_SECONDS
        overdue, pacer = self._silences.tick(time.monotonic(), caught_up=caught_up), Pacer()
        for action in overdue:
            self._give(action)
            await pacer.pace()
        return bool(overdue)

    def _give(self, action: Action) -> None:
        self._submit(Command(_new_id(), ALLOCATOR, now(), action))

    async def _follow_up(self, at_least: int) -> bool:
        """Do what is due, keeping pace with the inputs. Tells whether there may be more."""
        pacer, started, done = Pacer(), time.monotonic(), 0
        commit_due = started + _COMMIT_SECONDS
        while command := self._cell.follow_up(_new_id(), now()):
            outcome = self._submit(command)
            if isinstance(outcome, Reply) and outcome.refusal:
                logger.error("cannot reconcile: %s", outcome.refusal.message)
            done += isinstance(outcome, Record)
            if time.monotonic() > commit_due:
                if done >= at_least or commit_due > started + _FOLLOW_UP_SECONDS:
                    return True
                await self._commit()
                commit_due = time.monotonic() + _COMMIT_SECONDS
            await pacer.pace()
        return False

    def _submit(self, command: Command) -> Record | Reply | None:
        started = time.perf_counter()
        decision, identity = self._decide(command), _identity(self._cell.state, command)
        record = decision.outcome if isinstance(decision.outcome, Record) else None
        pods_before = metrics.pods_of(record, self._cell.state) if record else {}
        if record:
            self.uncommitted, self._last_command = True, command.id
            self._records.append(pack(record))
        try:
            self._cell.apply(command, decision)
        except Exception as error:
            self._poison.add(identity)
            raise PoisonedState(command.id) from error
        if record:
            metrics.count(record, pods_before, self._cell.state)
        for event in record.events if record else ():
            if isinstance(event, Change):
                self._silences.changed(event.key)
        action = type(command.action).__name__.lower()
        logger.debug("decided %s", action, extra={"command": command.id, "cause": command.cause})
        metrics.decisions(action).observe(time.perf_counter() - started)
        return decision.outcome

    def _decide(self, command: Command) -> Decision:
        """Whatever is wrong with one input, the stream goes on."""
        state = self._cell.state
        if self._poison and _identity(state, command) in self._poison:
            why = f"the allocator could not apply command {command.id}; its log says why"
            decision = Decision(Reply(command.id, state.seq, Refusal(500, "InternalError", why)))
        elif not (decision := decide(state, command, now())).fault:
            return decision
        logger.error("cannot decide", exc_info=decision.fault, extra={"command": command.id})
        metrics.BAD_INPUTS.labels("undecidable").inc()
        return decision

    async def _commit(self) -> None:
        records, replies = self._records, self._replies
        position = await self._writer.commit(records, replies, repeatable=self._repeatable)
        self._repeatable |= bool(records or replies)
        self._records, self._replies, self.uncommitted = [], [], False
        workqueue.DEPTH.labels("resource_claim").set(self._cell.agenda.depth)
        self._committed(None if position is None else Mark(position, self._last_command))

    def _idle_seconds(self) -> float:
        due = self._cell.agenda.next_timer
        return _LONGEST_WAIT if due is None else min(_LONGEST_WAIT, max(0, due - now()) / 1000)

    def _remember(self, reply: bytes) -> None:
        try:
            self._replied[_REPLIES.decode(reply).command] = None
        except (msgspec.DecodeError, UnicodeError):
            return
        if len(self._replied) > REPEAT_WINDOW:
            self._replied.popitem(last=False)


def _identity(state: State, command: Command) -> object:
    """A Reconcile has a new id each time. It is the same input while its object is the same."""
    if not isinstance(command.action, Reconcile):
        return command.id
    entry = state.objects.get(command.action.key)
    return command.action.key, entry.seq if entry else 0


def _new_id() -> str:
    return os.urandom(16).hex()
