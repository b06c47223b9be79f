"""HTTP: deadlines, credentials, Retry-After, and aiohttp's errors turned into ours."""

import re
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import anyio
import msgspec

from moorage_client._credentials import Credentials
from moorage_client._errors import ConfigError, Forbidden, Unreachable, from_response
from moorage_client._kubeconfig import Config

JSON = "application/json"
MAX_LINE = 64 << 20
MAX_TRIES = 10

Query = Mapping[str, str | int | None]


class Transport:
    """Sends HTTP requests to one server, as one user."""

    def __init__(self, config: Config, timeout: float, user_agent: str, read_only: bool) -> None:
        self.server = _checked_url(config.cluster.server)
        self.timeout = timeout
        self.read_only = read_only
        self._cluster = config.cluster
        self._credentials = Credentials(config.cluster, config.user)
        self._headers = [("User-Agent", user_agent)]
        self._session: aiohttp.ClientSession | None = None

    def open(self) -> None:
        """Start the pool of connections. This needs a running event loop."""
        self._session = aiohttp.ClientSession(
            # No limit, or open watches could starve the requests that they cause.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        """Close all connections, even while the caller is being cancelled."""
        session, self._session = self._session, None
        if session:
            with anyio.move_on_after(5, shield=True):
                await session.close()

    async def call(
        self,
        method: str,
        path: str,
        query: Query,
        body: object = None,
        content_type: str = JSON,
        timeout: float | None = None,
        accept: str = JSON,
    ) -> Any:
        """Return the answer to a request: JSON decoded, bytes if `accept` is not JSON, or text."""
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        with self._deadline(self.timeout if timeout is None else timeout):
            async with await self._send(
                method, path, query, data, content_type, accept
            ) as response:
                answer = await response.read()
        if not response.content_type.endswith("json"):
            return answer.decode(errors="replace") if accept == JSON else answer
        return self._decode(answer) if answer else None

    async def open_stream(self, path: str, query: Query) -> aiohttp.ClientResponse:
        """Start a GET, and return the response before its body has arrived."""
        with self._deadline(self.timeout):
            return await self._send("GET", path, query, None, "", JSON)

    async def lines(
        self, response: aiohttp.ClientResponse, silence: float
    ) -> AsyncGenerator[Any, None]:
        """Yield each line's JSON. aiohttp's own line reader stops far short of a large object."""
        partial = bytearray()
        while True:
            with self._deadline(silence):
                chunk = await response.content.readany()
            if not chunk:
                return
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line = partial + end
                partial.clear()
                if line and not line.isspace():
                    yield self._decode(line)
            partial += rest
            if len(partial) > MAX_LINE:
                raise Unreachable(f"{self.server} sent an event of over {MAX_LINE >> 20} MiB")

    async def _send(
        self,
        method: str,
        path: str,
        query: Query,
        data: bytes | None,
        content_type: str,
        accept: str,
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            raise RuntimeError("the client is not open: use it in `async with`")
        if not path.startswith("/"):
            raise ValueError(f"the path {path!r} does not start with /")
        if self.read_only and method != "GET":
            message = f"this client only reads, and did not send {method} {path}"
            raise Forbidden({"kind": "Status", "code": 403, "message": message})
        credentials = self._credentials
        secure = self.server.startswith("https:")
        tries, renewed = 0, False
        while True:
            headers = [("Accept", accept), *self._headers]
            if data is not None:
                headers.append(("Content-Type", content_type))
            if secure:  # like kubectl, send no secret in the clear
                await credentials.refresh()
                headers += credentials.headers
            generation = credentials.generation
            response = await self._session.request(
                method,
                self.server + path,
                params={name: value for name, value in query.items() if value is not None},
                data=data,
                headers=headers,
                ssl=credentials.tls,
                server_hostname=self._cluster.tls_server_name or None if secure else None,
                proxy=self._cluster.proxy_url or None,
                allow_redirects=False,
            )
            if response.status < 300:
                return response
            async with response:
                retry_after = response.headers.get("Retry-After", "")
                error = from_response(response.status, await response.read(), retry_after)
            tries += 1
            if error.code == 401 and secure and not renewed:
                credentials.reject(generation)
                renewed = True
            elif (
                error.code in (429, 503)
                and error.retry_after is not None
                and tries < MAX_TRIES
                and anyio.current_time() + error.retry_after < anyio.current_effective_deadline()
            ):
                await anyio.sleep(error.retry_after)
            else:
                raise error

    @contextmanager
    def _deadline(self, seconds: float) -> Iterator[None]:
        try:
            with anyio.fail_after(seconds):
                yield
        except TimeoutError:
            raise Unreachable(f"{self.server} did not answer within {seconds:g} s") from None
        except (aiohttp.ClientError, OSError) as error:
            # Not chained: some of aiohttp's errors carry the request's headers.
            raise Unreachable(f"cannot reach {self.server}: {_cause(error)}") from None

    def _decode(self, data: bytes | bytearray) -> Any:
        try:
            return msgspec.json.decode(data)
        except (msgspec.DecodeError, UnicodeError):
            raise Unreachable(f"{self.server} sent broken JSON") from None


def _cause(error: Exception) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return str(error.certificate_error)
        case aiohttp.ClientConnectorError():
            return str(error.os_error) or "the connection was closed"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ServerDisconnectedError() | aiohttp.ClientPayloadError():
            return "the connection was closed"
        case OSError() if error.strerror:
            return error.strerror
    return type(error).__name__


def _checked_url(server: str) -> str:
    url = server if "://" in server else f"https://{server}"
    try:
        parts = urlsplit(url)
        usable = parts.hostname and parts.port != 0 and not re.search(r"[@?#\s]", url)
    except ValueError:
        usable = False
    if not usable or not url.startswith(("https://", "http://")):
        raise ConfigError("the cluster's server must be a URL like https://HOST:PORT, with no user")
    return url.rstrip("/")
