"""Makes sure that a cell's log is fit to be served, at the start and from then on."""

from functools import partial
from typing import NoReturn

import anyio

from moorage_service import snapshots
from moorage_service.lifecycle import retry_store
from moorage_store.log import Log

_CHECK_SECONDS = 5


async def prepare(log: Log) -> None:
    """Wait until the log can be reached. Raises `Unusable` if it must not be served."""
    await retry_store("prepare the log", log.prepare)
    await retry_store("prepare the log", partial(snapshots.check_no_import, log))


async def keep_checking(log: Log) -> NoReturn:
    """Notice the loss of a stream, of which the log's clients would say nothing.

    An import is noticed too. It needs an empty log, so there can be none once there is a snapshot.
    """
    has_snapshot = False
    while True:
        await anyio.sleep(_CHECK_SECONDS)
        await retry_store("check the log", log.check)
        if not has_snapshot:
            check = partial(snapshots.check_no_import, log)
            has_snapshot = await retry_store("check the log", check)
