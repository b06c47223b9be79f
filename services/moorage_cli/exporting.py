"""Writes a recording, or a range of it, to an export file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO

import msgspec

from moorage_cli import sources
from moorage_cli.exits import BadInput
from moorage_cli.progress import Progress
from moorage_ledger.replay.redaction import Redactor
from moorage_ledger.state import snapshot
from moorage_ledger.state.state import State
from moorage_schemas.meta import BEGINNING, END, Moment
from moorage_service.recording import Recording, fold, part_before
from moorage_store import archive


async def write(
    recording: Recording,
    file: Path,
    since: Moment,
    until: Moment,
    *,
    redact: bool = False,
    strictly: bool = False,
) -> tuple[int, int]:
    """Export the whole decisions of a range. Return the seq before the first, and the last.

    `strictly` leaves out a decision that `until` falls inside.
    """
    header = archive.Header(archive.FORMAT, version("moorage"), redact)
    with _whole_or_not_at_all(file) as stream, archive.writing(stream, header) as writer:
        return await _export(recording, writer, since, until, redact, strictly)


async def _export(
    recording: Recording,
    writer: archive.ArchiveWriter,
    since: Moment,
    until: Moment,
    redact: bool,
    strictly: bool,
) -> tuple[int, int]:
    redactor = Redactor(secrets.token_bytes(32))

    def add(kind: archive.Kind, value: object) -> None:
        encoded = msgspec.json.encode(value)
        writer.add(kind, redactor.redacted(encoded) if redact else encoded)

    def add_snapshot(state: State) -> None:
        if state.seq:
            head, entries = snapshot.capture(state)
            add("snapshot", head)
            for entry in entries:
                add("object", snapshot.saved(entry))

    state, last = await recording.start(Moment(*map(min, since, until))), 0
    sources.check_start(state, until)
    if since != BEGINNING:
        sources.check_start(state, since)
    with Progress("Exporting") as progress:
        async with aclosing(recording.records(progress)) as records:
            async for record in records:
                if not (part := part_before(until, record)) or (strictly and part is not record):
                    break
                if part_before(since, record) is record:
                    fold(state, record)
                    continue
                if not last:
                    add_snapshot(state)
                if record.events[0].seq != (last or state.seq) + 1:
                    raise BadInput(
                        f"the ledger is broken: there is a gap after seq {last or state.seq}"
                    )
                add("record", record)
                last = record.last_seq
            else:
                if any((last or state.seq) < each.seq != END.seq for each in (since, until)):
                    raise BadInput(f"the ledger ends at seq {last or state.seq}")
    if not last:
        add_snapshot(state)
    return state.seq, last or state.seq


@contextmanager
def _whole_or_not_at_all(file: Path) -> Iterator[BinaryIO]:
    """Give a stream whose file takes the place of an earlier backup only once it is whole."""
    is_special = file.exists() and not file.is_file()
    real = Path(os.path.realpath(file))  # a link is written through, not replaced
    partial = file if is_special else real.with_name(f".{real.name}.{os.getpid()}")
    try:
        partial.touch(0o600)
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            if not is_special:
                os.fsync(stream.fileno())
        if not is_special:
            partial.replace(real)
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}") from None
    finally:
        if not is_special:
            partial.unlink(missing_ok=True)
