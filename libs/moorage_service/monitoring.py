"""/metrics, /livez and /readyz, over plain HTTP."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

_SHUTDOWN_SECONDS = 0.5


@asynccontextmanager
async def monitoring(
    listener: socket.socket, problem: Callable[[], str | None]
) -> AsyncIterator[None]:
    """Serve metrics and health. `problem` says why the service is not ready, if it is not."""
    one_at_a_time = anyio.CapacityLimiter(1)

    async def metrics(_: web.Request) -> web.Response:
        # Thousands of samples take a while to spell, and the event loop has commits to make.
        page = await anyio.to_thread.run_sync(generate_latest, limiter=one_at_a_time)
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def live(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        why = problem()
        return web.Response(text=why or "ok", status=503 if why else 200)

    app = web.Application()
    app.add_routes(
        [web.get("/metrics", metrics), web.get("/livez", live), web.get("/readyz", ready)]
    )
    runner = web.AppRunner(app, shutdown_timeout=_SHUTDOWN_SECONDS, access_log=None)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
