"""The console alone, over a recording that is projected into read models of its own."""

import hmac
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from moorage_claim_api import responses
from moorage_claim_api.console import routes
from moorage_ledger.state import snapshot
from moorage_ledger.state.state import State
from moorage_objects import refusals
from moorage_schemas.events import Record
from moorage_store import pruning
from moorage_store.database import Database
from moorage_store.read_models import Checkpoint, Projector, ReadModels

_BATCH = 2000  # events


class Recorded:
    """Fills an empty database from a recording, so that a console can show it.

    Call `begin`, then `add` for each record, and then take the `console`.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._reached = Checkpoint(0, 0, "")
        self._batch: list[Record] = []

    async def begin(self, state: State) -> None:
        """Create the tables, and fill them with the state that the recording starts from."""
        await self._database.migrate()
        self._reached = Checkpoint(state.seq, 0, "")
        if state.seq:
            head, entries = snapshot.capture(state)
            async with self._database.session() as session:
                await pruning.start_from(session, head, map(snapshot.saved, entries), self._reached)

    async def add(self, record: Record) -> None:
        """Take in the recording's next record."""
        self._batch.append(record)
        if record.last_seq - self._reached.seq >= _BATCH:
            await self._flush()

    async def _flush(self) -> None:
        if self._batch:
            async with self._database.session() as session:
                self._reached = await Projector(session).project(self._reached, self._batch, 0)
        self._batch = []

    async def console(self) -> routes.Console:
        """Project what is left, and return a console over all that was added."""
        await self._flush()

        async def last() -> int:
            return self._reached.seq

        return routes.Console(ReadModels(self._database), last)


@asynccontextmanager
async def serving(
    console: routes.Console, listener: socket.socket, token: str
) -> AsyncIterator[None]:
    """Serve a console on a socket until the block ends. Its data needs the bearer token."""

    async def handle(request: web.Request) -> web.Response:
        if request.path == "/":
            return web.Response(status=302, headers={"Location": routes.PAGE})
        if (file := routes.static(request)) is not None:
            return file
        given = request.headers.get("Authorization", "").encode(errors="replace")
        try:
            if not hmac.compare_digest(given, f"Bearer {token}".encode()):
                raise refusals.refused(401, "Unauthorized", "Unauthorized")
            return await console.handle(request, None)
        except refusals.Refused as error:
            return responses.json_response(responses.failure(error.refusal), error.refusal.code)

    app = web.Application()
    app.router.add_route("*", r"/{path:[\s\S]*}", handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.5, access_log=None)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
