"""Keeps a copy of the ledger's state."""

from moorage_ledger.state import BrokenLedger, State, evolve
from moorage_service.lifecycle import Pacer
from moorage_store.errors import Unusable
from moorage_store.log import Log, Message, catch_up, unpack

_WAIT = 1.0


class Follower:
    """It may be cancelled at any point, and goes on from there."""

    def __init__(self, log: Log) -> None:
        self.state = State()
        self._log = log
        self._position = 0
        self._read_through = 0

    async def catch_up(self) -> None:
        async with self._log.reader("ledger", self._position) as reader:
            async for messages in catch_up(reader):
                await self._fold(messages)

    async def follow(self) -> None:
        async with self._log.reader("ledger", self._position) as reader:
            while True:
                await self._fold(await reader.read(_WAIT))

    async def _fold(self, messages: list[Message]) -> None:
        pacer = Pacer()
        for message in messages:
            if message.position < self._position:
                continue  # folded by a `follow` that was not quite cancelled yet
            record = unpack(message)
            try:
                if record.events[0].seq != self._read_through + 1:
                    raise BrokenLedger(f"event {record.events[0].seq} follows {self._read_through}")
                if record.last_seq > self.state.seq:  # a former leader has applied its own
                    evolve(self.state, record)
            except BrokenLedger as error:
                raise Unusable(
                    f"the ledger is broken at position {message.position}: {error}"
                ) from None
            self._position, self._read_through = message.position + 1, record.last_seq
            await pacer.pace()
