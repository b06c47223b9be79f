"""Sends a command to the allocator, and waits until its outcome can be read."""

import logging
import uuid
from typing import NamedTuple, NoReturn

import anyio
import msgspec

from moorage_claim_api.feed import Feed
from moorage_claim_api.unanswered import Unanswered
from moorage_objects.refusals import Refused
from moorage_schemas.commands import Action, Command, Explain, Reply
from moorage_service.clock import now
from moorage_store.errors import OutcomeUnknown, Unavailable
from moorage_store.log import Log
from moorage_store.read_models import Version

_REPLIES = msgspec.json.Decoder(Reply)
_WAIT = 1.0

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """What a command that succeeded has done to its object."""

    body: str  # the object as the command left it
    deleted: bool = False


class _Pending:
    def __init__(self) -> None:
        self.answer: Version | Reply | None = None
        self.answered = anyio.Event()


class Commander:
    """Sends commands to the allocator, and matches them with their outcomes."""

    def __init__(self, log: Log, feed: Feed) -> None:
        self.listening = anyio.Event()
        self._log = log
        self._feed = feed
        self._pending: dict[str, _Pending] = {}
        self._unanswered = Unanswered()
        self._position: int | None = None
        feed.on_decision = lambda version: self._answer(version.command_id, version)

    async def listen(self) -> NoReturn:
        """Follow the allocator's replies, and hand each to whoever waits for it."""
        async with self._log.reader("replies", self._position) as reader:
            self.listening.set()
            while True:
                self._position = reader.position
                for message in await reader.read(_WAIT):
                    try:
                        reply = _REPLIES.decode(message.payload)
                    except (msgspec.DecodeError, UnicodeError) as error:
                        logger.warning("skipped an unreadable reply: %s", error)
                    else:
                        self._answer(reply.command, reply)

    async def submit(
        self, action: Action, sender: str, deadline: float, *, dry_run: bool = False
    ) -> Outcome:
        """Send a command, and return its outcome once that can be read.

        Raises `Refused`, `Unavailable`, or `OutcomeUnknown` at the deadline.
        """
        self._feed.floor()
        command = Command(uuid.uuid4().hex, sender, now(), action, dry_run=dry_run)
        await self._unanswered.admit(command.id, sender, isinstance(action, Explain), deadline)
        self._pending[command.id] = pending = _Pending()
        logger.debug("sending", extra={"command": command.id, "sender": sender})
        try:
            with anyio.CancelScope(deadline=deadline) as waiting:
                await self._log.send("commands", msgspec.json.encode(command))
                await pending.answered.wait()
                if isinstance(pending.answer, Reply):
                    await self._feed.reach(pending.answer.seq)  # so a read shows what refused it
        except OutcomeUnknown:
            raise
        except Unavailable:
            self._unanswered.answered(command.id)  # it was never stored
            raise
        finally:
            del self._pending[command.id]
            self._unanswered.abandon(command.id)
        match pending.answer:
            case Version() as version:
                return Outcome(version.body, version.event == "deleted")
            case Reply() as reply if reply.refusal:
                raise Refused(reply.refusal)
            case Reply() as reply if not waiting.cancelled_caught:
                return Outcome(str(reply.object, "utf-8"))
        why = self._feed.problem or "Kafka or the allocator is down, or behind"
        failure = Unavailable if dry_run or pending.answer else OutcomeUnknown
        raise failure(f"command {command.id} was not answered in time: {why}")

    async def tell(self, action: Action, sender: str) -> None:
        """Send a command that gets no answer."""
        command = Command(uuid.uuid4().hex, sender, now(), action)
        await self._log.send("commands", msgspec.json.encode(command))

    def _answer(self, command: str, answer: Version | Reply) -> None:
        if pending := self._pending.get(command):
            pending.answer = answer
            pending.answered.set()
        self._unanswered.answered(command)
