"""The verbs over HTTP, for callers on loopback or with a client certificate."""

import ipaddress
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import msgspec
from aiohttp import web
from prometheus_client import generate_latest

from moorage_scheduler_extender import metrics, wire
from moorage_scheduler_extender.verbs import Verbs

MAX_BODY_BYTES = 16 * 2**20
_SHUTDOWN_SECONDS = 0.5


@asynccontextmanager
async def serving(
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    verbs: Callable[[], Verbs | None],
    problem: Callable[[], str | None],
    idle: str = "it is standing by",
) -> AsyncIterator[None]:
    """Serve the verbs, metrics and health for as long as the block lasts.

    `verbs` returns None until they exist. `problem` says why the extender is not ready.

    `idle` says why one that is ready has no verbs.
    """

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        if why := problem():
            return web.Response(text=f"not ready: {why}", status=503)
        return web.Response(text="ok")

    async def measured(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), content_type="text/plain")

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes([web.get("/livez", alive), web.get("/readyz", ready)])
    app.add_routes([web.get("/metrics", measured)])
    for name, question, verb in (
        ("filter", wire.Offer, Verbs.filter),
        ("prioritize", wire.Offer, Verbs.prioritize),
        ("bind", wire.BindCall, Verbs.bind),
        ("preempt", wire.PreemptCall, Verbs.preempt),
    ):
        route = _Route(name, question, verb, verbs, lambda: problem() or idle)
        app.router.add_post(f"/{name}", route.handle)
    # A bind must stop when kube-scheduler hangs up.
    runner = web.AppRunner(
        app, handler_cancellation=True, shutdown_timeout=_SHUTDOWN_SECONDS, access_log=None
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls, backlog=4096).start()
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


class _Route:
    def __init__(
        self,
        name: str,
        question: type[wire.Message],
        verb: Callable[[Verbs, Any], Awaitable[object]],
        verbs: Callable[[], Verbs | None],
        problem: Callable[[], str],
    ) -> None:
        self._name = name
        self._decoder = msgspec.json.Decoder(question)
        self._verb = verb
        self._verbs = verbs
        self._problem = problem
        self._seconds = metrics.VERBS.labels(name)

    async def handle(self, request: web.Request) -> web.Response:
        if not is_trusted(request):
            return _error("calls are taken only from loopback or with a client certificate", 403)
        body, started = await request.read(), time.perf_counter()
        try:
            question = self._decoder.decode(body)
            if (verbs := self._verbs()) is None:
                raise wire.NotReady(self._problem())
            return _json(await self._verb(verbs, question))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return _error(f"this is not a {self._name} call of kube-scheduler: {error}", 400)
        except wire.Unanswerable as error:
            metrics.ERRORS.labels(self._name).inc()
            # The answers to the other two have no place for an error.
            return _error(str(error), 200 if self._name in ("filter", "bind") else 503)
        finally:
            self._seconds.observe(time.perf_counter() - started)


def is_trusted(request: web.Request) -> bool:
    if request.get_extra_info("peercert"):  # the handshake has verified it
        return True
    if "Origin" in request.headers:  # a web page, which a browser would let reach loopback
        return False
    address = ipaddress.ip_address((request.remote or "0.0.0.0").partition("%")[0])
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _json(answer: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(answer)
    return web.Response(body=body, status=status, content_type="application/json")


def _error(message: str, status: int) -> web.Response:
    return _json(wire.Outcome(message), status)
