"""A proxy in front of kube-apiserver, with which a test can hold or refuse requests."""

import asyncio
import json
import re
import ssl
import threading
from contextlib import suppress

import aiohttp
from aiohttp import web

from tests.infra.processes import free_port

_PASSED_ON = ("Accept", "Content-Type", "User-Agent")


class Trap:
    """Catches the next request that matches, and keeps it until `release`."""

    def __init__(self, method, path, after, answer):
        self.method, self.path, self.after, self.answer = method, re.compile(path), after, answer
        self.stays = False
        self.status = None  # of the server's answer, once there is one
        self.sprung, self.released = threading.Event(), threading.Event()

    def wait(self):
        assert self.sprung.wait(60), f"no {self.method} {self.path.pattern} came"

    def release(self):
        self.released.set()


class ApiProxy:
    """Plain HTTP on loopback. It speaks to the server as `user`, who has only what RBAC gives."""

    def __init__(self, plane, user):
        self.port = free_port()
        self.requests = []  # (method, path)
        self._server = plane.server
        self._traps = []
        identity = plane.folder / f"{user}.pem"
        identity.write_bytes(b"".join(plane.authority.issue(user)))
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(plane.ca_file)
        self._tls.load_cert_chain(identity)
        self.kubeconfig = plane.folder / "proxy.kubeconfig"
        config = {
            "clusters": [{"name": "proxy", "cluster": {"server": f"http://127.0.0.1:{self.port}"}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "current-context": "proxy",
        }
        self.kubeconfig.write_text(json.dumps(config))

    def hold(self, method, path, *, after=False):
        """Before the server sees it, or with `after` once the server has answered."""
        self._traps.append(trap := Trap(method, path, after, None))
        return trap

    def refuse(self, method, path, code, message, *, always=False):
        """Once, or with `always` until the trap is released."""
        status = {"kind": "Status", "code": code, "message": message}
        self._traps.append(trap := Trap(method, path, False, status))
        trap.stays = always
        return trap

    def __enter__(self):
        started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)))
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join()

    async def _serve(self, started):
        self._loop, self._stopped = asyncio.get_running_loop(), asyncio.Event()
        # A held request goes on to the server even if its sender has died, as on a slow network.
        runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.01)
        connector = aiohttp.TCPConnector(limit=0, ssl=self._tls)
        async with aiohttp.ClientSession(
            connector=connector, timeout=aiohttp.ClientTimeout()
        ) as self._session:
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", self.port, backlog=1024).start()
            started.set()
            await self._stopped.wait()
            await runner.cleanup()

    async def _handle(self, request):
        self.requests.append((request.method, request.path))
        body = await request.read()
        matching = (t for t in self._traps if t.method == request.method)
        if trap := next((t for t in matching if t.path.search(request.path)), None):
            if not trap.stays or trap.released.is_set():
                self._traps.remove(trap)
            if trap.answer:
                trap.sprung.set()
                return web.json_response(trap.answer, status=trap.answer["code"])
            if not trap.after:
                await _stay(trap)
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        response = web.StreamResponse()
        with suppress(aiohttp.ClientError, OSError):
            async with self._session.request(
                request.method, self._server + request.raw_path, data=body or None, headers=headers
            ) as answer:
                if trap:
                    trap.status = answer.status
                    await _stay(trap)
                response.set_status(answer.status)
                response.content_type = answer.content_type
                if "Retry-After" in answer.headers:
                    response.headers["Retry-After"] = answer.headers["Retry-After"]
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
                return response
        if request.transport:
            request.transport.abort()
        return response


async def _stay(trap):
    trap.sprung.set()
    while not trap.released.is_set():  # noqa: ASYNC110 - set by another thread
        await asyncio.sleep(0.01)
