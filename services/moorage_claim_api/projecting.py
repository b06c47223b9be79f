"""Projects the ledger into the read models, in whichever replica holds the lock."""

from typing import NoReturn

from moorage_store.database import Database
from moorage_store.errors import Unavailable, Unusable
from moorage_store.log import Log, in_batches, record_at
from moorage_store.read_models import Checkpoint, Projector

_WAIT = 1.0  # well within the time after which the lock lapses


async def project(log: Log, database: Database) -> NoReturn:
    """Keep writing the ledger's records to the read models, from where they left off."""
    await database.migrate()
    async with database.session() as session:
        projector = Projector(session)
        checkpoint = await projector.checkpoint()
        await _check_same_ledger(log, checkpoint)
        async with log.reader("ledger", checkpoint.position + bool(checkpoint.seq)) as reader:
            while True:
                messages = await reader.read(_WAIT)
                for records, position in in_batches(messages):
                    checkpoint = await projector.project(checkpoint, records, position)
                if not messages and await projector.checkpoint() != checkpoint:
                    raise Unavailable("the read models were replaced")


async def _check_same_ledger(log: Log, checkpoint: Checkpoint) -> None:
    """Refuse to mix two histories. The tables may be the last copy of the first, so keep them."""
    if not checkpoint.seq:
        return
    record = await record_at(log, checkpoint.position)
    if record and Checkpoint.after(record, checkpoint.position) == checkpoint:
        return
    raise Unusable(
        f"the read models hold {checkpoint.seq} events of another ledger: "
        "check --kafka and --cell. If the ledger was restored, run `moorage rebuild`"
    )
