"""The streams as topics of one partition each, written in transactions."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self, get_args

import anyio
from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError, TopicAuthorizationFailedError

from moorage_store.errors import Archived, Deposed, OutcomeUnknown, Unavailable, Unusable
from moorage_store.kafka import bases, snapshots, topics
from moorage_store.kafka.connection import HEADROOM_BYTES, Connection, stop
from moorage_store.kafka.election import Candidate, elected
from moorage_store.log import Input, InputStream, Message, OutputStream, Reader, Writer

_MAX_BATCH = 1000
_TRANSACTION_TIMEOUT_MS = 20_000
_IDLE_COMMIT_SECONDS = 10
_OFFSET_SECONDS = 1
_SEND_DEADLINE = 8
_PROBE_DEADLINE = 2

logger = logging.getLogger(__name__)


class KafkaLog:
    """The `Log` of one cell on Kafka. Leaving its block stops the clients that it started."""

    def __init__(self, connection: Connection, cell: str) -> None:
        self.max_record_bytes = connection.max_message_bytes - HEADROOM_BYTES
        self._connection = connection
        self._cell = cell
        self._producer: Any = None
        self._has_warned = False  # that it may not read the snapshots
        self._starting = anyio.Lock(fast_acquire=True)
        self._stopping: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._discard(self._producer)
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*self._stopping)

    async def prepare(self, *, restoring: bool = False) -> None:
        async with self._topics() as own:
            missing = await own.missing()
            # Leaders reply only once the ledger has a record, so a reply proves that it had one.
            has_replied = "replies" not in missing and await self._end("replies") > 0
            if has_replied and not restoring and not await self._has_records(missing):
                raise self._lost()
            if missing:
                await own.create(missing)
            await own.check()

    async def check(self) -> None:
        async with self._topics() as own:
            missing = await own.missing()
            if "ledger" in missing:
                raise self._lost()
            if missing:
                await own.create(missing)

    async def exists(self) -> bool:
        async with self._topics() as own:
            return "ledger" not in await own.missing()

    async def save_snapshot(self, parts: Sequence[bytes]) -> None:
        await snapshots.save(self._connection, topics.topic(self._cell, "snapshots"), parts)

    async def snapshot(self, age: int) -> list[bytes]:
        name = topics.topic(self._cell, "snapshots")
        try:
            return await snapshots.read(self._connection, name, age)
        except Unavailable as error:
            if not isinstance(error.__cause__, TopicAuthorizationFailedError):
                raise
            if not self._has_warned:
                logger.warning("it may not read topic %s, and goes on without snapshots", name)
                self._has_warned = True
            return []

    async def save_base(self, position: int, parts: Sequence[bytes]) -> None:
        async with self._topics() as own:
            if await own.missing([topics.BASE]):
                await own.create([topics.BASE])
            await own.check([topics.BASE])
        await bases.save(self._connection, topics.topic(self._cell, topics.BASE), position, parts)

    async def base(self, position: int) -> list[bytes]:
        async with self._topics() as own:
            if await own.missing([topics.BASE]):
                return []
        return await bases.read(self._connection, topics.topic(self._cell, topics.BASE), position)

    async def cut(self, position: int) -> None:
        name = topics.topic(self._cell, topics.BASE)
        needed = await bases.first_needed(self._connection, name, position)
        async with self._topics() as own:
            await own.delete_before("ledger", position)
            await own.delete_before(topics.BASE, needed)

    async def send(self, stream: InputStream, payload: bytes) -> None:
        producer = self._producer or await self._started_producer()
        name = topics.topic(self._cell, stream)
        try:
            with self._connection.reaching(OutcomeUnknown, _SEND_DEADLINE):
                stored = await producer.send(name, payload, partition=0)
                stored.add_done_callback(lambda done: done.cancelled() or done.exception())
                await asyncio.shield(stored)  # the client cannot take a cancelled future
        except OutcomeUnknown as error:
            # Later sends then fail at once, before they are in doubt, until Kafka is back.
            self._discard(producer)
            raise OutcomeUnknown(f"cannot write to topic {name}: {error}") from error

    @asynccontextmanager
    async def reader(self, stream: OutputStream, position: int | None) -> AsyncIterator[Reader]:
        partition = self._partition(stream)
        consumer = self._connection.consumer(
            auto_offset_reset="none" if stream == "ledger" else "earliest",
            max_partition_fetch_bytes=4 * 2**20,
        )
        async with self._connection.running(consumer):
            with self._connection.reaching():
                if position is None:
                    position = (await consumer.end_offsets([partition]))[partition]
                elif position == 0:
                    position = (await consumer.beginning_offsets([partition]))[partition]
            consumer.assign([partition])
            consumer.seek(partition, position)
            yield _Reader(self._connection, consumer, partition, position)

    @asynccontextmanager
    async def lead(self) -> AsyncIterator[Writer]:
        connection, name = self._connection, topics.topic(self._cell, "allocator")
        inputs = {self._partition(stream): stream for stream in get_args(InputStream)}
        # Offsets have a group of their own: a transaction cannot commit for a group with members.
        group = topics.topic(self._cell, "inputs")
        async with (
            elected(connection, self._partition("commands").topic, name) as candidate,
            connection.running(
                connection.producer(
                    transactional_id=name, transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS
                )
            ) as producer,
            connection.running(
                connection.consumer(group_id=group, auto_offset_reset="earliest")
            ) as consumer,
        ):
            consumer.assign(list(inputs))
            yield _Writer(self, candidate, producer, consumer, inputs, group)

    @asynccontextmanager
    async def _topics(self) -> AsyncIterator[topics.Topics]:
        async with self._connection.running(self._connection.admin()) as admin:
            with self._connection.reaching():
                yield topics.Topics(self._connection, admin, self._cell)

    async def _end(self, stream: OutputStream) -> int:
        async with self.reader(stream, None) as reader:
            return reader.position

    async def _has_records(self, missing: list[str]) -> bool:
        return "ledger" not in missing and await self._end("ledger") > 0

    def _lost(self) -> Unusable:
        return Unusable(
            f"the ledger is lost: topic {topics.topic(self._cell, 'ledger')} has been deleted. "
            "Restore it with `moorage import`, or begin an empty one under another --cell"
        )

    def _partition(self, stream: str) -> Any:
        return TopicPartition(topics.topic(self._cell, stream), 0)

    async def _started_producer(self) -> Any:
        async with self._starting:
            if self._producer is None:
                producer = self._connection.producer()
                try:
                    with self._connection.reaching():
                        await producer.start()
                except BaseException:
                    self._discard(producer)
                    raise
                self._producer = producer
            return self._producer

    def _discard(self, producer: Any) -> None:
        """Stop it in the background: a request that is out of time must not wait for that."""
        if producer is self._producer:
            self._producer = None
        if producer is not None:
            task = asyncio.create_task(stop(producer))
            self._stopping.add(task)
            task.add_done_callback(self._stopping.discard)


class _Reader:
    def __init__(self, connection: Connection, consumer: Any, partition: Any, start: int) -> None:
        self.position = start
        self._connection = connection
        self._consumer = consumer
        self._partition = partition

    async def start(self) -> int:
        with self._connection.reaching():
            offsets = await self._consumer.beginning_offsets([self._partition])
        return int(offsets[self._partition])

    async def end(self) -> int:
        with self._connection.reaching():
            end: int = (await self._consumer.end_offsets([self._partition]))[self._partition]
        return end

    async def read(self, wait: float) -> list[Message]:
        with self._connection.reaching():
            try:
                got = await self._consumer.getmany(timeout_ms=wait * 1000, max_records=_MAX_BATCH)
            except OffsetOutOfRangeError:
                lost = f"topic {self._partition.topic} has no position {self.position}"
                if self.position < await self.start():
                    raise Archived(f"{lost}: it has been archived") from None
                raise Unusable(f"{lost}: records were deleted, or it was made anew") from None
            self.position = await self._consumer.position(self._partition)
        return [Message(each.offset, each.value or b"") for each in got.get(self._partition, ())]


class _Writer:
    def __init__(
        self,
        log: KafkaLog,
        candidate: Candidate,
        producer: Any,
        consumer: Any,
        inputs: dict[Any, InputStream],
        group: str,
    ) -> None:
        self._connection = log._connection
        self._outputs = log._partition("ledger").topic, log._partition("replies").topic
        self._candidate = candidate
        self._producer = producer
        self._consumer = consumer
        self._inputs = inputs
        self._group = group
        self._polled: dict[Any, int] = {}
        self._consumed_at = -math.inf
        self._ends: dict[Any, int] = {}

    async def poll(self, wait: float) -> list[Input]:
        if self._candidate.deposed:
            raise Deposed
        with self._connection.reaching():
            got = await self._consumer.getmany(timeout_ms=wait * 1000, max_records=_MAX_BATCH)
        inputs = []
        for partition, messages in got.items():
            self._polled[partition] = messages[-1].offset + 1
            inputs += [Input(self._inputs[partition], each.value or b"") for each in messages]
        return inputs

    async def caught_up(self) -> bool:
        consumer, ends = self._consumer, self._ends
        with self._connection.reaching(seconds=_PROBE_DEADLINE):
            self._ends = await consumer.end_offsets(list(self._inputs))
            reached = [await consumer.position(each) >= end for each, end in ends.items()]
        return bool(reached) and all(reached)

    async def commit(
        self, records: Sequence[bytes], replies: Sequence[bytes], *, repeatable: bool = False
    ) -> int | None:
        since = anyio.current_time() - self._consumed_at
        if not (records or replies or (self._polled and since > _IDLE_COMMIT_SECONDS)):
            return None  # inputs that led to nothing can safely be read again
        # Offsets double a transaction's round trips, so most go without.
        consumes = self._polled and (not repeatable or since > _OFFSET_SECONDS)
        last = await self._transact(records, replies, self._polled if consumes else {})
        if consumes:
            self._polled, self._consumed_at = {}, anyio.current_time()
        return last

    async def note(self, reply: bytes) -> None:
        await self._transact([], [reply], {})

    async def _transact(
        self, records: Sequence[bytes], replies: Sequence[bytes], offsets: dict[Any, int]
    ) -> int | None:
        producer = self._producer
        with self._connection.reaching(OutcomeUnknown):
            try:
                await producer.begin_transaction()
                pending = [
                    await producer.send(topic, payload, partition=0)
                    for topic, payloads in zip(self._outputs, (records, replies), strict=True)
                    for payload in payloads
                ]
                if offsets:
                    pending.append(producer.send_offsets_to_transaction(offsets, self._group))
                # A rejected record would not stop the commit.
                stored = await asyncio.gather(*pending)
                await producer.commit_transaction()
            except AssertionError as error:  # how the client says that it was fenced earlier
                raise OutcomeUnknown("this allocator has been fenced") from error
        return int(stored[len(records) - 1].offset) if records else None
