"""The states from which a cut ledger goes on, on a topic that is kept as the ledger is.

A base is labelled with the position of its last record, and is saved before the ledger is cut
there. It is removed only once the ledger starts later, so writers need no lock.
"""

import secrets
import struct
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from aiokafka import TopicPartition

from moorage_store.kafka.connection import Connection

_LABEL = struct.Struct(">QQI")
_WAIT_MS = 100


class _Part(NamedTuple):
    offset: int
    position: int
    run: int  # tells apart the attempts to save one position
    of: int
    payload: bytes


async def save(connection: Connection, topic: str, position: int, parts: Sequence[bytes]) -> None:
    """Append the parts of a base to the topic."""
    label = _LABEL.pack(position, secrets.randbits(64), len(parts))
    async with connection.running(connection.producer()) as producer:
        for payload in parts:
            with connection.reaching():
                await producer.send_and_wait(topic, label + payload, partition=0)


async def read(connection: Connection, topic: str, position: int) -> list[bytes]:
    """Return the parts of the last whole base for a position, or none."""
    runs: dict[int, list[bytes]] = {}
    whole: list[bytes] = []
    async for part in _parts(connection, topic):
        if part.position == position:
            runs.setdefault(part.run, []).append(part.payload)
            if len(runs[part.run]) == part.of:
                whole = runs.pop(part.run)
    return whole


async def first_needed(connection: Connection, topic: str, position: int) -> int:
    """Return the offset before which there are only the bases of earlier positions."""
    async with aclosing(_parts(connection, topic)) as parts:
        async for part in parts:
            if part.position >= position:
                return part.offset
    return 0


async def _parts(connection: Connection, topic: str) -> AsyncGenerator[_Part, None]:
    partition = TopicPartition(topic, 0)
    consumer = connection.consumer(auto_offset_reset="earliest", fetch_max_wait_ms=20)
    async with connection.running(consumer):
        with connection.reaching():
            end = (await consumer.end_offsets([partition]))[partition]
            consumer.assign([partition])
            reached = await consumer.position(partition)
        while reached < end:
            with connection.reaching():
                got = await consumer.getmany(timeout_ms=_WAIT_MS)
                reached = await consumer.position(partition)
            for message in got.get(partition, ()):
                if len(value := message.value or b"") >= _LABEL.size:
                    position, run, of = _LABEL.unpack_from(value)
                    yield _Part(message.offset, position, run, of, value[_LABEL.size :])
