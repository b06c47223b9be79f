"""A ledger to read from start to end, in a log, a file, or several in a row."""

import io
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing
from functools import partial
from itertools import chain
from typing import Protocol

import msgspec

from moorage_ledger.state import snapshot
from moorage_ledger.state.state import BrokenLedger, State, evolve
from moorage_schemas.events import Record
from moorage_schemas.meta import BEGINNING, Moment
from moorage_service import snapshots
from moorage_service.lifecycle import Pacer
from moorage_store import archive
from moorage_store.errors import Unusable
from moorage_store.log import Log, catch_up, message_at, unpack

_HEADS = msgspec.json.Decoder(snapshot.Head)
_OBJECTS = msgspec.json.Decoder(snapshot.SavedObject)
_RECORDS = msgspec.json.Decoder(Record)

Progress = Callable[[float], None]  # takes the part that is done


class Recording(Protocol):
    """A ledger that can be read from some state onwards."""

    async def start(self, by: Moment) -> State:
        """Return the latest state at hand that is no later than the moment, else the earliest."""

    def records(self, progress: Progress) -> AsyncGenerator[Record, None]:
        """Yield the records that follow the state which `start` last returned."""


class Part(Recording, Protocol):
    """A recording that may go on where another has ended."""

    name: str

    async def rewind(self) -> Moment:
        """Return where it begins, and have `records` go on from there. No state is built."""


Opener = Callable[[], AbstractContextManager[Part]]


class LogRecording:
    """A recording that reads a cell's log."""

    def __init__(self, log: Log) -> None:
        self.name = "the ledger"
        self._log = log
        self._position = 0

    async def start(self, by: Moment) -> State:
        """Return the latest snapshot that is no later than the moment, else the earliest state."""
        loaded = await snapshots.load(self._log, seq=by.seq, time=by.time)
        self._position = loaded.mark.position + 1 if loaded else 0
        return loaded.state if loaded else State()

    async def rewind(self) -> Moment:
        """Return the moment of the ledger's base, which need not be readable."""
        message = await message_at(self._log, 0)
        if message and snapshots.base_seq(first := unpack(message)):
            self._position = message.position + 1
            return Moment(first.last_seq, first.time)
        self._position = 0
        return BEGINNING

    async def records(self, progress: Progress) -> AsyncGenerator[Record, None]:
        """Yield the records from where `start` left off to the log's present end."""
        async with self._log.reader("ledger", self._position) as reader:
            span, pacer = max(1, await reader.end() - self._position), Pacer()
            async for messages in catch_up(reader):
                for message in messages:
                    yield unpack(message)
                    await pacer.pace()
                progress((reader.position - self._position) / span)


class FileRecording:
    """A recording that reads a file which `moorage export` wrote."""

    def __init__(self, file: io.BufferedReader, name: str) -> None:
        self.name = name
        self._file = file
        self._lines: Iterator[archive.Line] = iter(())

    def header(self) -> archive.Header:
        """Read the file's first line."""
        self._file.seek(0)
        self._lines = archive.read(self._file, self.name)
        return archive.header(next(self._lines))

    async def start(self, by: Moment) -> State:
        """Return the state with which the file begins, whatever the moment."""
        head = self._head()
        state = snapshot.resume(head) if head else State()
        for line in self._objects():
            snapshot.restore(state, line.decoded(_OBJECTS))
        return state

    async def rewind(self) -> Moment:
        """Return the moment of the state with which the file begins."""
        head = self._head()
        return Moment(head.seq, head.time) if head else BEGINNING

    async def records(self, progress: Progress) -> AsyncGenerator[Record, None]:
        """Yield the records that follow that state in the file."""
        deque(self._objects(), maxlen=0)
        here, pacer = self._file.tell(), Pacer()
        size = self._file.seek(0, io.SEEK_END)
        self._file.seek(here)
        for number, line in enumerate(self._lines):
            record = line.decoded(_RECORDS)
            if not record.events:
                raise Unusable(f"{line.place}: a record has no events")
            yield record
            await pacer.pace()
            if number % 1000 == 0:
                progress(self._file.tell() / size)

    def _head(self) -> snapshot.Head | None:
        self.header()
        line = self._next_if("snapshot")
        return line.decoded(_HEADS) if line else None

    def _objects(self) -> Iterator[archive.Line]:
        return iter(partial(self._next_if, "object"), None)

    def _next_if(self, kind: archive.Kind) -> archive.Line | None:
        line = next(self._lines, None)
        if line and line.kind != kind:
            self._lines = chain([line], self._lines)
            return None
        return line


class JoinedRecording:
    """Several recordings of one ledger, read as one. They may overlap, but leave no gap.

    A part is open only while it is read, since an archive may have thousands.
    """

    def __init__(self, parts: Sequence[Opener]) -> None:
        """Take a function that opens each part, in the ledger's order."""
        self._parts = parts
        self._first = 0
        self._reached = BEGINNING

    async def start(self, by: Moment) -> State:
        """Return a state of the last part that begins before the moment, or of the first part."""
        for number in reversed(range(len(self._parts))):
            with self._parts[number]() as part:
                begins = await part.rewind()
                if not number or (begins.seq < by.seq and begins.time <= by.time):
                    state = await part.start(by)
                    break
        self._first, self._reached = number, Moment(state.seq, state.time)
        return state

    async def records(self, progress: Progress) -> AsyncGenerator[Record, None]:
        """Yield the records of that part and the later ones. Raises `Unusable` at a bad joint."""
        reached, parts = self._reached, self._parts[self._first :]
        for number, opened in enumerate(parts):
            with opened() as part:
                seen = await part.rewind()
                if seen.seq > reached.seq:
                    lacking = f"events {reached.seq + 1} to {seen.seq}"
                    raise Unusable(f"the archive lacks {lacking}, which come before {part.name}")
                is_joined = seen == reached
                share = partial(_share_of, progress, number, len(parts))
                async with aclosing(part.records(share)) as records:
                    async for record in records:
                        seen = Moment(record.last_seq, record.time)
                        if is_joined:
                            reached = seen
                            yield record
                        elif seen.seq > reached.seq:
                            break
                        is_joined = seen == reached
                if not is_joined:
                    raise Unusable(
                        f"{part.name} does not go on from seq {reached.seq} of the archive: "
                        "they are not of the same ledger"
                    )


def _share_of(progress: Progress, number: int, count: int, done: float) -> None:
    progress((number + done) / count)


def part_before(at: Moment, record: Record) -> Record | None:
    """Return the part of a record that is no later than a moment, or None if no part is."""
    if record.time > at.time or record.events[0].seq > at.seq:
        return None
    if record.last_seq <= at.seq:
        return record
    events = tuple(event for event in record.events if event.seq <= at.seq)
    return msgspec.structs.replace(record, events=events)


def fold(state: State, record: Record) -> None:
    """Apply a record to the state. Raises `Unusable` if it does not follow from that state."""
    try:
        evolve(state, record)
    except (BrokenLedger, msgspec.ValidationError, KeyError) as error:
        raise Unusable(f"the ledger is broken at seq {record.events[0].seq}: {error}") from None
