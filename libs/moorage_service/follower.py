"""Keeps a copy of the ledger's state."""

import logging
from collections.abc import Callable
from contextlib import nullcontext

import anyio

from moorage_ledger.state.state import BrokenLedger, State, evolve
from moorage_schemas.events import Record
from moorage_service import snapshots
from moorage_service.lifecycle import Pacer
from moorage_service.snapshots import Mark
from moorage_store.errors import Archived, Unusable
from moorage_store.log import Log, Message, Reader, catch_up, unpack

_WAIT = 1.0

logger = logging.getLogger(__name__)


class Follower:
    """Folds the ledger into a state. It may be cancelled at any point, and goes on from there.

    Once it has raised `Archived`, a new one must take its place.
    """

    def __init__(self, log: Log, folded: Callable[[Record], None] | None = None) -> None:
        """Take a log, and a function to call with each record before other tasks see its effect."""
        self.state = State()  # replaced once, by `resume`
        self.mark: Mark | None = None  # a leader that applies its own records moves it too
        self.snapshot_seq: int | None = None
        self.has_caught_up = False
        self._log = log
        self._folded = folded
        self._resuming = anyio.Lock()

    async def resume(self) -> None:
        """Start from a snapshot, if there is one. Only the first call does anything."""
        async with self._resuming:
            if self.snapshot_seq is None:
                if loaded := await snapshots.load(self._log):
                    self.state, self.mark = loaded
                    logger.info("starting from a snapshot", extra={"seq": self.state.seq})
                self.snapshot_seq = self.state.seq

    async def catch_up(self) -> None:
        """Read the ledger up to its present end."""
        await self.resume()
        async with self._log.reader("ledger", self._position) as reader:
            await self._catch_up(reader)

    async def follow(self) -> None:
        """Read the ledger, and go on reading what is added until cancelled."""
        await self.resume()
        async with self._log.reader("ledger", self._position) as reader:
            await self._catch_up(reader)
            while True:
                await self._fold(await reader.read(_WAIT))

    @property
    def _position(self) -> int:
        return self.mark.position + 1 if self.mark else 0

    async def _catch_up(self, reader: Reader) -> None:
        with nullcontext() if self._folded else self.state.catching_up():
            async for messages in catch_up(reader):
                await self._fold(messages)
        self.has_caught_up = True

    async def _fold(self, messages: list[Message]) -> None:
        pacer = Pacer()
        if messages and not self.mark and snapshots.base_seq(unpack(messages[0])):
            raise Archived("the ledger was archived while its start was being read")
        for message in messages:
            if message.position < self._position:
                continue  # folded by a `follow` that was not quite cancelled yet
            record = unpack(message)
            try:
                evolve(self.state, record)
            except BrokenLedger as error:
                where = f"position {message.position}"
                raise Unusable(f"the ledger is broken at {where}: {error}") from None
            self.mark = Mark(message.position, record.command.id)
            if self._folded:
                self._folded(record)
            await pacer.pace()
