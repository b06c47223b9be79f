import os
from contextlib import suppress
from pathlib import Path

import click

from moorage_cli import exporting, output, sources, stores
from moorage_cli.exits import BadInput
from moorage_cli.moments import MomentType
from moorage_cli.options import option
from moorage_schemas.meta import BEGINNING, END, Moment
from moorage_store.errors import Unusable


@click.command()
@sources.data_option
@stores.kafka_option(required=False)
@stores.cell_option
@sources.archive_option
@option("--file", type=sources.FILE, required=True, help="Where to write it.")
@option("--since", type=MomentType(), help="Start with a snapshot of the state here.")
@option("--until", type=MomentType(), help="Stop here.")
@option("--redact", is_flag=True, help="Leave out all free text that placement does not read.")
def export(
    data: Path | None,
    kafka: str | None,
    cell: str,
    archive: Path | None,
    file: Path,
    since: Moment | None,
    until: Moment | None,
    redact: bool,
) -> None:
    """Write a ledger to one compressed file, which replays anywhere with no server."""
    data, kafka = sources.only_one(data=data, kafka=kafka, or_none=bool(archive))
    real = Path(os.path.realpath(file))
    if data and real.parent == data.resolve() and real.name.startswith(stores.EMBEDDED_FILE):
        raise BadInput(f"{file} is the ledger itself")
    if real.exists() and sources.ARCHIVED.fullmatch(real.name):
        raise BadInput(f"{file} is part of an archive, and may be the only copy of its events")
    if since and until and since.seq >= until.seq and since.time >= until.time and since != until:
        raise click.UsageError("--since is after --until")

    async def main() -> None:
        was_redacted = _is_redacted(file)
        async with sources.open_recording(data, kafka, None, cell, archive) as recording:
            first, last = await exporting.write(
                recording, file, since or BEGINNING, until or END, redact=redact
            )
        written = f"{file}, redacted" if redact else str(file)
        start = f"the state at seq {first}, and " if first else ""
        output.note(f"Wrote {written}: {start}{last - first:,} events.")
        if was_redacted and not redact:
            output.note(f"Warning: {file} was redacted, and now is not. Do not pass it on.")
        elif redact and was_redacted is False:
            output.note(f"Warning: {file} was a backup, and now is redacted, so it is none.")

    stores.complete(main, "Nothing was exported.")


def _is_redacted(file: Path) -> bool | None:
    """Tell whether an earlier export is redacted, or return None if the file is none."""
    if file.is_file():
        with suppress(BadInput, Unusable), sources.open_file(file) as earlier:
            return earlier.header().redacted
    return None
