"""Moves one picture through the ledger, at the cost of what changed on the way."""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import anyio
import msgspec

from moorage_claim_api.console.picture import KINDS, Picture
from moorage_schemas.commands import Settings
from moorage_schemas.meta import Key
from moorage_service.lifecycle import Pacer
from moorage_store.history import History
from moorage_store.projection import SETTINGS
from moorage_store.read_models import ReadModels, Scope

T = TypeVar("T")

_BATCH = 500
_LARGE = 10_000  # objects
_NEAR = 2000  # events; a picture this close is always moved, so that pages keep their tiles


class Traveller:
    """Keeps the one picture that all requests share, and moves it to the seq that each wants."""

    def __init__(self, models: ReadModels) -> None:
        self._models = models
        self._picture: Picture | None = None  # until someone opens the console
        self._first = 0
        self._lock = anyio.Lock()
        self._thread: asyncio.Future[Any] | None = None

    @asynccontextmanager
    async def at(self, seq: int, first: int, last: int) -> AsyncIterator[Picture]:
        """Lend the picture at a seq, of read models that reach from `first` to `last`.

        A request that is cancelled leaves the picture whole, somewhere on the way.
        """
        async with self._lock:
            if self._thread and not self._thread.done():
                await asyncio.wait([self._thread])
            if first != self._first:  # it may have been moved through rows that were being removed
                self._picture, self._first = None, first
            pacer, settings = Pacer(), await self._settings(seq)
            picture = self._picture = await self._nearest(seq, last, settings, pacer)
            while picture.seq != seq:
                await self._step(picture, seq)
                await pacer.pace()
            if settings != picture.state.settings:
                picture.state.configure(settings)
            while picture.draw_some():
                await pacer.pace()
            yield picture

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Do long work on the lent picture. If its request is cancelled, the next one waits."""
        self._thread = thread = asyncio.get_running_loop().run_in_executor(None, work)
        return await asyncio.shield(thread)

    async def _settings(self, seq: int) -> Settings:
        """Before its first event a cell has its first settings, so its mode is always the same."""
        configured = await History(self._models.database).of_object(SETTINGS, max(1, seq), 1)
        return msgspec.json.decode(configured[0].body if configured else "{}", type=Settings)

    async def _nearest(self, seq: int, last: int, settings: Settings, pacer: Pacer) -> Picture:
        """Return the cheapest start: the last picture, an empty one, or one of the present."""
        size = len(self._picture.state.objects) if self._picture else 0
        from_present = last - seq + size
        if (
            self._picture
            and self._picture.state.settings.mode == settings.mode
            and abs(seq - self._picture.seq) <= min(seq, from_present) + _NEAR
        ):
            return self._picture
        self._picture = None
        if size > _LARGE:
            gc.collect()  # a picture has cycles, and a service seldom looks for those by itself
        if seq <= from_present and not self._first:
            return Picture(settings)
        # Only the present is listed: each page of the past costs all the changes since.
        picture = Picture(settings, last)
        for kind in KINDS:
            async for namespace, name, body in self._models.objects(Scope(kind), last):
                picture.put({Key(kind, namespace, name): body})
                await pacer.pace()
        return picture

    async def _step(self, picture: Picture, towards: int) -> None:
        reached = max(picture.seq - _BATCH, min(picture.seq + _BATCH, towards))
        bodies: dict[Key, str | None] = {}
        low, high = sorted((picture.seq, reached))
        async for versions in self._models.changes(low, high):
            for each in (version for version in versions if version.kind in KINDS):
                key = Key(each.kind, each.namespace, each.name)
                if reached > picture.seq:
                    bodies[key] = None if each.event == "deleted" else each.body
                else:
                    bodies.setdefault(key, each.previous_body)
        picture.put(bodies)
        picture.seq = reached
