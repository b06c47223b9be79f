"""A ledger to read from start to end, in a log or in a file. Nothing here writes."""

import io
from collections.abc import AsyncGenerator, Callable, Iterator
from itertools import chain
from typing import Protocol

import msgspec

from moorage_ledger.state import snapshot
from moorage_ledger.state.state import BrokenLedger, State, evolve
from moorage_schemas.events import Record
from moorage_schemas.meta import Moment
from moorage_service import snapshots
from moorage_service.lifecycle import Pacer
from moorage_store import archive
from moorage_store.errors import Unusable
from moorage_store.log import Log, catch_up, unpack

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


class LogRecording:
    """A recording that reads a cell's log."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._position = 0

    async def start(self, by: Moment) -> State:
        """Return the latest snapshot that is no later than the moment, or an empty state."""
        loaded = await snapshots.load(self._log, seq=by.seq, time=by.time) if by.seq else None
        self._position = loaded.mark.position + 1 if loaded else 0
        return loaded.state if loaded else State()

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
        self.header = archive.Header(archive.FORMAT)
        self._file = file
        self._name = name
        self._lines: Iterator[archive.Line] = iter(())

    async def start(self, by: Moment) -> State:
        """Return the state with which the file begins, whatever the moment."""
        self._file.seek(0)
        self._lines = lines = archive.read(self._file, self._name)
        self.header, state = archive.header(next(lines)), State()
        for line in lines:
            if line.kind == "snapshot":
                state = snapshot.resume(line.decoded(_HEADS))
            elif line.kind == "object":
                snapshot.restore(state, line.decoded(_OBJECTS))
            else:
                self._lines = chain([line], lines)
                break
        return state

    async def records(self, progress: Progress) -> AsyncGenerator[Record, None]:
        """Yield the records that follow that state in the file."""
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
