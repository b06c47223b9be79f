"""A cell's streams: inputs to the allocator, and the ledger and replies that come out of it."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol, TypeVar

import msgspec
import zstandard

from moorage_schemas.events import MAX_RECORD_BYTES, Record
from moorage_store.errors import Unusable

InputStream = Literal["commands", "topology"]
OutputStream = Literal["ledger", "replies"]
T = TypeVar("T")

BATCH_BYTES = 4 * 2**20  # a batch ends with the item that takes it to this size
_RECORDS = msgspec.json.Decoder(Record)
_COMPRESSOR = zstandard.ZstdCompressor(level=1, write_checksum=True)
_DECOMPRESSOR = zstandard.ZstdDecompressor()
_CATCH_UP_WAIT = 0.02
_SPARE_LEVELS = 128


class Message(NamedTuple):
    """One committed payload of an output stream, and where it stands in that stream."""

    position: int  # rising, with gaps
    payload: bytes


class Input(NamedTuple):
    """One encoded command for the allocator, and the stream that it came on."""

    stream: InputStream
    payload: bytes


class Reader(Protocol):
    """Reads one output stream in order, and sees only what is committed."""

    @property
    def position(self) -> int:
        """Every message before this position has been read."""

    async def start(self) -> int:
        """Return the position before which the stream holds nothing."""

    async def end(self) -> int:
        """Return the position by which all that is committed now will have been read."""

    async def read(self, wait: float) -> list[Message]:
        """Return the next messages, or none if there are none within `wait` seconds.

        Raises `Archived` if they have been cut from the ledger.
        """


class Writer(Protocol):
    """The leading allocator's side of the log. Every earlier leader has been fenced."""

    async def poll(self, wait: float) -> list[Input]:
        """Return the next inputs, waiting at most `wait` seconds for one. Raises `Deposed`."""

    async def caught_up(self) -> bool:
        """Tell whether all inputs that were stored at the previous call have been polled.

        Unlike `poll`, it asks the log, and raises `Unavailable` if that does not answer.
        """

    async def commit(
        self, records: Sequence[bytes], replies: Sequence[bytes], *, repeatable: bool = False
    ) -> int | None:
        """Append both and consume what was polled, all or nothing. Raises `OutcomeUnknown`.

        Gives the position of the last record, if there is one. `repeatable` says that the next
        leader may poll those inputs again: those of the last second can then wait to be consumed.
        """

    async def note(self, reply: bytes) -> None:
        """Append a reply that is meant for later leaders, and consume nothing."""


class Log(Protocol):
    """One cell's streams and snapshots, on Kafka or in the embedded file."""

    max_record_bytes: int

    async def prepare(self, *, restoring: bool = False) -> None:
        """Create what is missing. Raises `Unusable` for a ledger that could lose records.

        A ledger that the cell has lost is made anew only for `restoring` it.
        """

    async def check(self) -> None:
        """Create what has gone since `prepare`. Raises `Unusable` if that is the ledger."""

    async def exists(self) -> bool:
        """Tell whether the cell has a ledger, without creating anything."""

    async def save_snapshot(self, parts: Sequence[bytes]) -> None:
        """Store a snapshot. The one before it is kept too."""

    async def snapshot(self, age: int) -> list[bytes]:
        """Return the parts of the newest snapshot (age 0) or of the one before it (age 1).

        The list is empty if that snapshot is missing or incomplete.
        """

    async def save_base(self, position: int, parts: Sequence[bytes]) -> None:
        """Store the state after the record at a position, as durably as the ledger itself."""

    async def base(self, position: int) -> list[bytes]:
        """Return the parts that were last saved whole for a position, or none."""

    async def cut(self, position: int) -> None:
        """Remove the ledger's records, and the bases, that are before a position."""

    async def send(self, stream: InputStream, payload: bytes) -> None:
        """Store an input for the allocator. If this is cancelled, it may be stored even so."""

    def reader(
        self, stream: OutputStream, position: int | None
    ) -> AbstractAsyncContextManager[Reader]:
        """Open a reader at a position: with 0 at the stream's start, and with None at its end."""

    def lead(self) -> AbstractAsyncContextManager[Writer]:
        """Wait to be elected leader, fence every earlier one, and give the writer."""


def check_nesting(payload: bytes) -> None:
    """Raise `RecursionError` for an input whose record a reader might be unable to decode.

    How deep JSON can be decoded depends on the caller's stack, and a reader's may be deeper.
    """
    msgspec.json.decode(b"[" * _SPARE_LEVELS + payload + b"]" * _SPARE_LEVELS, type=msgspec.Raw)


def pack(record: Record) -> bytes:
    """Encode and compress a record as the ledger stores it."""
    return _COMPRESSOR.compress(msgspec.json.encode(record))


def unpack(message: Message) -> Record:
    """Return the record in a message. Raises `Unusable` if it is damaged or too new."""
    try:
        if not 0 <= zstandard.frame_content_size(message.payload) <= MAX_RECORD_BYTES:
            raise zstandard.ZstdError("it has no size, or one beyond the limit")
        return _RECORDS.decode(_DECOMPRESSOR.decompress(message.payload))
    except msgspec.ValidationError as error:
        why = f"{error}; was it written by a newer Moorage?"
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        why = f"it is damaged ({error})"
    raise Unusable(f"cannot read the ledger's record at position {message.position}: {why}")


def in_batches(messages: Iterable[Message]) -> Iterator[tuple[list[Record], int]]:
    """Unpack messages into batches of bounded size, and yield each with its last position."""
    records, size = list[Record](), 0
    for message in messages:
        records.append(unpack(message))
        size += zstandard.frame_content_size(message.payload)
        if size >= BATCH_BYTES:
            yield records, message.position
            records, size = [], 0
    if records:
        yield records, message.position


def first_batch(items: Iterable[T], size: Callable[[T], int]) -> list[T]:
    """Take items until they come to `BATCH_BYTES`, and leave the rest untouched."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        if (total := total + size(item)) >= BATCH_BYTES:
            break
    return batch


async def catch_up(reader: Reader) -> AsyncIterator[list[Message]]:
    """Yield all messages that are committed by now, in batches that may be empty."""
    end = await reader.end()
    while reader.position < end:
        yield await reader.read(_CATCH_UP_WAIT)


async def message_at(log: Log, position: int) -> Message | None:
    """Return the first message at or after a position of the ledger, if there is one."""
    async with log.reader("ledger", position) as reader:
        async for messages in catch_up(reader):
            if messages:
                return messages[0]
    return None


async def record_at(log: Log, position: int) -> Record | None:
    """Return the first record at or after a position of the ledger, if there is one."""
    message = await message_at(log, position)
    return unpack(message) if message else None


async def last_seq(log: Log) -> int:
    """Return the number of the ledger's last event, or 0 if it is empty."""
    message = await last_message(log)
    return unpack(message).last_seq if message else 0


async def last_message(log: Log) -> Message | None:
    """Return the ledger's last message, reading only its end, or None if it is empty."""
    async with log.reader("ledger", None) as reader:
        start, end = await reader.start(), reader.position
    span = 8  # commit markers and aborted records take positions too
    while True:
        position = end - span if end - span > start else 0
        async with log.reader("ledger", position) as reader:
            batches = [batch async for batch in catch_up(reader) if batch]
        if batches or not position:
            return batches[-1][-1] if batches else None
        span *= 16
