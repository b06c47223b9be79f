"""Decides commands and applies them, and collects what is to be committed. No I/O."""

import logging
import os
import time
from collections import OrderedDict

import msgspec

from moorage_allocator import metrics, suspects
from moorage_allocator.clock import Clock
from moorage_allocator.questions import Questions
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
    Explain,
    Heartbeat,
    Mirror,
    Observe,
    Refusal,
    Renew,
    Reply,
    UserAction,
    Vanish,
)
from moorage_schemas.events import Change, Record
from moorage_service.clock import now
from moorage_store.log import Input, check_nesting, pack

MAX_COMMAND_AGE = 10 * 60 * 1000
_EXPIRED = Refusal(410, "Expired", "the command was sent over 10 minutes ago")
_ALLOWED = {"commands": UserAction | ClusterAction, "topology": AgentAction | Mirror | Vanish}
_COMMANDS = msgspec.json.Decoder(Command)

logger = logging.getLogger(__name__)


class PoisonedState(Exception):
    """Applying a decision failed halfway, so the state in memory cannot be trusted."""


class Decider:
    """All that one leader holds in memory. One thread at a time may use it."""

    def __init__(self, state: State, clock: Clock, set_aside: set[str]) -> None:
        """`set_aside` has the names of the inputs that are not to be decided."""
        self.cell = Cell(state)
        self.silences = Silences(state)
        self.questions = Questions()
        self.deciding = ""  # the name of the input that it is at, or was at last
        self.uncommitted = False  # whether the state may be ahead of the ledger
        self.last_command = ""  # of the last record
        self.records: list[bytes] = []
        self.replies: list[bytes] = []
        self.repeatable = True  # whether a new leader would know each input that is not consumed
        self.follow_ups = 0  # how many have led to a record
        self._clock = clock
        self._set_aside = set_aside
        # A refused command must not be accepted when it arrives again.
        self._replied: OrderedDict[str, None] = OrderedDict()

    def read_clock(self) -> int:
        """Return the time that a decision would be given now."""
        return self._clock.read(now(), time.monotonic())

    def remember(self, command_id: str) -> None:
        """Note that a command has had its reply."""
        self._replied[command_id] = None
        if len(self._replied) > REPEAT_WINDOW:
            self._replied.popitem(last=False)

    def take(self, given: Input) -> None:
        """Do what an input asks for. Whatever is wrong with it, the stream goes on."""
        try:
            command = _COMMANDS.decode(given.payload)
            check_nesting(given.payload)
            if not isinstance(action := command.action, _ALLOWED[given.stream]):
                raise msgspec.ValidationError(f"{type(action).__name__} is not for this stream")
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            metrics.BAD_INPUTS.labels("unreadable").inc()
            logger.warning("skipped an unreadable input on %s: %s", given.stream, error)
            return
        age = min(now(), self.read_clock()) - command.sent  # either may be ahead after a jump
        metrics.LAG.set(max(0, age) / 1000)
        state = self.cell.state
        match action:
            case Renew():
                self.silences.heard(action.key)
            case Heartbeat():
                if news := self.silences.heard(zones.key_of(action.node)):
                    self.give(news)
            case Observe():  # it may come late, and no agent reads replies
                self.silences.heard(zones.key_of(action.node))
                if isinstance(reply := self._submit(command), Reply):
                    self.repeatable = False  # it leaves no trace, and could undo a later one
                    if reply.refusal:
                        metrics.BAD_INPUTS.labels("refused").inc()
                        logger.warning("refused an observation: %s", reply.refusal.message)
            case _ if command.id in self._replied or command.id in state.recent:
                pass
            case _ if age > MAX_COMMAND_AGE:  # it may be a repeat from beyond the window
                self._reply(Reply(command.id, state.seq, _EXPIRED))
            case Explain():
                self.questions.add(command, time.monotonic())
            case _:
                self.answer(command)

    def answer(self, command: Command) -> None:
        """Decide a command whose sender waits for its record or its reply."""
        if isinstance(reply := self._submit(command), Reply):
            self._reply(reply)

    def give(self, action: Action) -> Record | Reply | None:
        """Decide a command of the allocator's own."""
        return self._submit(Command(_new_id(), ALLOCATOR, self.read_clock(), action))

    def follow_up(self) -> bool:
        """Decide the next thing that is due, and tell whether there was any."""
        self.deciding = "whose turn it is"
        if (command := self.cell.follow_up(_new_id(), self.read_clock())) is None:
            return False
        outcome = self._submit(command)
        if isinstance(outcome, Reply) and outcome.refusal:
            logger.error("cannot reconcile: %s", outcome.refusal.message)
        if isinstance(outcome, Record):
            self.follow_ups += 1
        return True

    def committed(self) -> None:
        """Note that the records and the replies so far are in the log."""
        self.repeatable |= bool(self.records or self.replies)
        self.records, self.replies, self.uncommitted = [], [], False

    def _reply(self, reply: Reply) -> None:
        self.replies.append(msgspec.json.encode(reply))
        self.remember(reply.command)

    def _submit(self, command: Command) -> Record | Reply | None:
        started, state = time.perf_counter(), self.cell.state
        self.deciding = suspects.name_of(state, command)
        decision = self._decide(command)
        record = decision.outcome if isinstance(decision.outcome, Record) else None
        pods_before = metrics.pods_of(record, state) if record else {}
        if record:
            self.uncommitted, self.last_command = True, command.id
            self.records.append(pack(record))
        try:
            self.cell.apply(command, decision)
        except Exception as error:
            self._set_aside.add(self.deciding)
            raise PoisonedState(self.deciding) from error
        if record:
            metrics.count(record, pods_before, state)
        for event in record.events if record else ():
            if isinstance(event, Change):
                self.silences.changed(event.key)
        action = type(command.action).__name__.lower()
        logger.debug("decided %s", action, extra={"command": command.id, "cause": command.cause})
        metrics.decisions(action).observe(time.perf_counter() - started)
        return decision.outcome

    def _decide(self, command: Command) -> Decision:
        state = self.cell.state
        if self.deciding in self._set_aside:
            why = f"{self.deciding} is set aside, since the allocator has failed on it"
            logger.error("%s", why, extra={"command": command.id})
            metrics.BAD_INPUTS.labels("set-aside").inc()
            return Decision(Reply(command.id, state.seq, Refusal(500, "InternalError", why)))
        if (decision := decide(state, command, self.read_clock())).fault:
            logger.error("cannot decide", exc_info=decision.fault, extra={"command": command.id})
            metrics.BAD_INPUTS.labels("undecidable").inc()
        return decision


def _new_id() -> str:
    return os.urandom(16).hex()
