"""Saves the state now and then, in the background, so that restarts are short."""

import logging

from anyio.abc import TaskGroup

from moorage_ledger.state import snapshot
from moorage_ledger.state.state import Entry
from moorage_service import snapshots
from moorage_service.follower import Follower
from moorage_service.snapshots import Mark
from moorage_store.errors import Unavailable
from moorage_store.log import Log

EVERY = 50_000  # events

logger = logging.getLogger(__name__)


class Snapshotter:
    """Decides when a snapshot is due, and writes it in a task of its own."""

    def __init__(self, log: Log, follower: Follower, tasks: TaskGroup, every: int) -> None:
        self._log = log
        self._follower = follower
        self._tasks = tasks
        self._every = every
        self._saving = False

    def committed(self, mark: Mark | None) -> None:
        """Call it only while the state holds all that is committed, and nothing else."""
        follower = self._follower
        follower.mark = mark = mark or follower.mark
        is_due = follower.state.seq - (follower.snapshot_seq or 0) >= self._every
        if mark and is_due and not self._saving:
            self._saving, follower.snapshot_seq = True, follower.state.seq
            self._tasks.start_soon(self._save, mark, *snapshot.capture(follower.state))

    async def _save(self, mark: Mark, head: snapshot.Head, entries: list[Entry]) -> None:
        try:
            await snapshots.save(self._log, mark, head, entries)
            logger.info("saved a snapshot", extra={"seq": head.seq})
        except Unavailable as error:
            logger.warning("could not save a snapshot: %s", error)
        finally:
            self._saving = False
