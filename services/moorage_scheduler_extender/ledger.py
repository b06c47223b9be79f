"""The extender's copy of the ledger's state, and its line to the allocator."""

import logging
import uuid
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import anyio
import msgspec
from anyio.abc import TaskStatus

from moorage_ledger.state.state import State
from moorage_objects.refusals import Refused
from moorage_scheduler_extender.pulse import Pulse
from moorage_schemas.commands import ClusterAction, Command, Reply
from moorage_schemas.core import Pod
from moorage_schemas.events import Record
from moorage_service import log_checks
from moorage_service.clock import now
from moorage_service.follower import Follower
from moorage_service.lifecycle import retry_store
from moorage_store.log import InputStream, Log

SENDER = "system:scheduler-extender"
_REPLIES = msgspec.json.Decoder(Reply)
_WAIT = 1.0
_BATCH_SECONDS = 0.1
_BATCHES_AT_ONCE = 10  # after a lull; more than one pod's whole life takes

logger = logging.getLogger(__name__)


class CommandBatcher:
    """Makes commands leave together under load, in their order, and otherwise at once.

    A transaction costs Kafka and its clients far more than the few decisions in it, and
    kube-scheduler does not wait for one bind before it goes on to the next pod.
    """

    def __init__(self) -> None:
        self._wanted, self._leaving = anyio.Event(), anyio.Event()

    async def join(self) -> None:
        """Wait until the next batch leaves."""
        self._wanted.set()
        await self._leaving.wait()

    async def run(self) -> NoReturn:
        """Let a batch leave whenever one is wanted, as far as the rate allows."""
        paid_until = anyio.current_time()
        while True:
            await self._wanted.wait()
            paid_until = max(paid_until, anyio.current_time()) + _BATCH_SECONDS
            await anyio.sleep_until(paid_until - _BATCHES_AT_ONCE * _BATCH_SECONDS)
            self._leaving.set()
            self._wanted, self._leaving = anyio.Event(), anyio.Event()


class _Pending:
    def __init__(self) -> None:
        self.reply: Reply | None = None
        self.answered = anyio.Event()


class Ledger:
    """Follows the ledger into `state`, and sends commands to the allocator."""

    def __init__(self, log: Log) -> None:
        self.listeners: list[Callable[[Record], None]] = []  # each sees a record once it is folded
        self._log = log
        self._follower = Follower(log, self._folded)
        self._pulse = Pulse()
        self.until = self._pulse.until
        self._batcher = CommandBatcher()
        self._pending: dict[str, _Pending] = {}
        self._replies_position: int | None = None

    @property
    def state(self) -> State:
        """The ledger's state. It is one and the same object from when `run` has started."""
        return self._follower.state

    def pod(self, uid: str) -> Pod | None:
        """Return the pod that has this uid, if the ledger has it."""
        entry = self.state.with_uid(uid)
        return entry.view if entry and isinstance(entry.view, Pod) else None

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Follow the ledger and the replies. It has started once the ledger is read to its end."""
        await log_checks.prepare(self._log)
        await retry_store("read the ledger", self._follower.catch_up)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(retry_store, "follow the ledger", self._follower.follow)
            tasks.start_soon(retry_store, "read replies", self._listen)
            tasks.start_soon(self._batcher.run)
            tasks.start_soon(log_checks.keep_checking, self._log)
            await self.until(lambda: self._replies_position is not None)
            task_status.started()

    async def submit(self, action: ClusterAction, stream: InputStream = "commands") -> None:
        """Send a command, and wait for as long as it takes `state` to show its outcome.

        Raises `Refused`.
        """
        await self._batcher.join()
        command = Command(uuid.uuid4().hex, SENDER, now(), action)
        self._pending[command.id] = pending = _Pending()
        try:
            send = partial(self._log.send, stream, msgspec.json.encode(command))
            await retry_store("send a command", send)
            await pending.answered.wait()
        finally:
            del self._pending[command.id]
        if reply := pending.reply:
            await self.until(lambda: self.state.seq >= reply.seq)
            if reply.refusal:
                raise Refused(reply.refusal)

    def _folded(self, record: Record) -> None:
        for listener in self.listeners:
            listener(record)
        if pending := self._pending.get(record.command.id):
            pending.answered.set()
        self._pulse.beat()

    async def _listen(self) -> NoReturn:
        async with self._log.reader("replies", self._replies_position) as reader:
            self._replies_position = reader.position
            self._pulse.beat()
            while True:
                for message in await reader.read(_WAIT):
                    self._take_reply(message.payload)
                self._replies_position = reader.position

    def _take_reply(self, payload: bytes) -> None:
        try:
            reply = _REPLIES.decode(payload)
        except (msgspec.DecodeError, UnicodeError) as error:
            logger.warning("skipped an unreadable reply: %s", error)
            return
        if pending := self._pending.get(reply.command):
            pending.reply = reply
            pending.answered.set()
