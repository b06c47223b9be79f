"""Runs some work for each of many objects, so that one which fails delays no other."""

import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from anyio.abc import TaskGroup

from moorage_client import ClientError
from moorage_objects.refusals import Refused
from moorage_service.backoff import NEVER, Backoff

K = TypeVar("K", bound=Hashable)

_FIRST_PAUSE = 1
_LONGEST_PAUSE = 30

logger = logging.getLogger(__name__)


class Workers(Generic[K]):
    """Has at most one task for each key. Work that fails is looked at anew after a pause.

    So the work must read what is due each time, and do nothing if nothing is.
    """

    def __init__(self, tasks: TaskGroup, what: str, work: Callable[[K], Awaitable[None]]) -> None:
        """`what` completes the warning "cannot … KEY"."""
        self._tasks, self._what, self._work = tasks, what, work
        self._is_due: dict[K, bool] = {}  # for each key that has a task

    def __contains__(self, key: K) -> bool:
        return key in self._is_due

    def start(self, key: K) -> None:
        """Have the work done for a key, and once more if it is under way."""
        if self._tasks.cancel_scope.cancel_called:
            return  # the extender is stopping, and the next one finds the work in the ledger
        if key not in self._is_due:
            self._tasks.start_soon(self._run, key)
        self._is_due[key] = True

    async def _run(self, key: K) -> None:
        backoff = Backoff(_FIRST_PAUSE, _LONGEST_PAUSE, deadline=NEVER)
        while self._is_due[key]:
            self._is_due[key] = False
            try:
                await self._work(key)
            except (ClientError, Refused) as error:
                logger.warning("cannot %s %s yet: %s", self._what, key, error)
                self._is_due[key] = True
                await backoff.pause()
        del self._is_due[key]
