"""Snapshots on a compacted topic: runs of parts, of which compaction keeps the last two runs."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from moorage_store.kafka.connection import Connection

_LABEL = struct.Struct(">QII")


class _Part(NamedTuple):
    run: int
    number: int
    of: int
    payload: bytes


async def save(connection: Connection, topic: str, parts: Sequence[bytes]) -> None:
    """Append a snapshot's parts to the topic, as the run after the newest one."""
    async with connection.running(connection.consumer()) as consumer:
        run = await _newest_run(connection, consumer, TopicPartition(topic, 0)) + 1
    async with connection.running(connection.producer()) as producer:
        for number, payload in enumerate(parts):
            key, value = (
                f"{run % 2}-{number}".encode(),
                _LABEL.pack(run, number, len(parts)) + payload,
            )
            with connection.reaching():
                await producer.send_and_wait(topic, value, key, partition=0)


async def read(connection: Connection, topic: str, age: int) -> list[bytes]:
    """Return the parts of the newest run (age 0) or the one before, or none if it is not whole.

    The run is found from the end, since the topic holds many old ones until it is compacted.
    """
    partition = TopicPartition(topic, 0)
    async with connection.running(connection.consumer(fetch_max_wait_ms=20)) as consumer:
        end = await _end(connection, consumer, partition)
        last = await _part_at(connection, consumer, partition, end - 1)
        if last and age:
            end -= last.number + 1
            last = await _part_at(connection, consumer, partition, end - 1)
        if last is None:
            return []
        offsets = range(end - last.number - 1, end)
        parts = [await _part_at(connection, consumer, partition, offset) for offset in offsets]
    whole = [
        part.payload for number, part in enumerate(parts) if part and part[:2] == (last.run, number)
    ]
    return whole if len(whole) == last.of else []


async def _newest_run(connection: Connection, consumer: Any, partition: Any) -> int:
    last = await _part_at(
        connection, consumer, partition, await _end(connection, consumer, partition) - 1
    )
    return last.run % 2**32 if last else 0


async def _end(connection: Connection, consumer: Any, partition: Any) -> int:
    with connection.reaching():
        end: int = (await consumer.end_offsets([partition]))[partition]
        start: int = (await consumer.beginning_offsets([partition]))[partition]
    consumer.assign([partition])
    return end if end > start else 0


async def _part_at(
    connection: Connection, consumer: Any, partition: Any, offset: int
) -> _Part | None:
    if offset < 0:
        return None
    with connection.reaching():
        consumer.seek(partition, offset)
        message = await consumer.getone()
    value = message.value or b""
    if message.offset != offset:
        return None  # compacted away
    if len(value) < _LABEL.size:
        return _Part(0, 0, 0, b"")
    run, number, of = _LABEL.unpack_from(value)
    return _Part(run, min(number, offset), of, value[_LABEL.size :])
