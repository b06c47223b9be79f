"""Starts the parts of claim-api, and serves them over TLS."""

import socket
from dataclasses import dataclass
from functools import partial

import anyio
from aiohttp import web

from moorage_claim_api.access.users import Users
from moorage_claim_api.commander import Commander
from moorage_claim_api.credentials import Credentials
from moorage_claim_api.fairness.gate import Gate
from moorage_claim_api.feed import Feed
from moorage_claim_api.projecting import project
from moorage_claim_api.reading import Reading
from moorage_claim_api.routes import Routes
from moorage_claim_api.watches import Watches
from moorage_objects.admission import MAX_OBJECT_BYTES
from moorage_service import log_checks
from moorage_service.lifecycle import retry_store
from moorage_store.database import Database
from moorage_store.log import Log
from moorage_store.read_models import ReadModels

_SHUTDOWN_SECONDS = 0.5


@dataclass(frozen=True)
class Limits:
    """The bounds on requests and watches that an operator can set."""

    request_seconds: float = 10
    watch_window: int = 100_000
    seats: int = 32


class ClaimApi:
    """One replica of claim-api, with all its parts wired together."""

    def __init__(
        self, log: Log, database: Database, credentials: Credentials, users: Users, limits: Limits
    ) -> None:
        models = ReadModels(database)
        self.feed = Feed(log, models)
        self.commander = Commander(log, self.feed)
        self._log = log
        self._database = database
        self._credentials = credentials
        watches = Watches(models, self.feed, Reading(models, self.feed), limits.watch_window)
        self._gate = Gate(limits.seats)
        self._routes = Routes(self.commander, watches, users, self._gate, limits.request_seconds)

    async def run(self, listener: socket.socket) -> None:
        """Serve until cancelled. It answers 503 until the stores are reached and read."""
        app = web.Application(client_max_size=MAX_OBJECT_BYTES)
        app.router.add_route("*", r"/{path:[\s\S]*}", self._routes.handle)
        runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=_SHUTDOWN_SECONDS, access_log=None
        )
        await runner.setup()
        try:
            await web.SockSite(
                runner, listener, ssl_context=self._credentials.server_context()
            ).start()
            await log_checks.prepare(self._log)
            await retry_store("prepare the read models", self._database.migrate)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._gate.keep_adjusting)
                tasks.start_soon(log_checks.keep_checking, self._log)
                tasks.start_soon(
                    retry_store, "project", partial(project, self._log, self._database)
                )
                tasks.start_soon(retry_store, "reach the ledger", self.feed.keep_in_touch)
                tasks.start_soon(retry_store, "read replies", self.commander.listen)
                await self.commander.listening.wait()
                await retry_store("follow the read models", self.feed.follow)
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()

    async def ready(self, seq: int = 0) -> None:
        """Wait until requests are served, and see everything up to this seq."""
        await self.feed.reach(seq)
