"""Just enough HTTP/1.1 to load claim-api. A full client would take a sixth of the two cores."""

import asyncio
import re
import ssl
from contextlib import asynccontextmanager

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class Connections:
    """A request waits for a free one."""

    def __init__(self, streams, token):
        self._headers = (
            f"Host: 127.0.0.1\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json"
        )
        self._free = asyncio.LifoQueue()
        for each in streams:
            self._free.put_nowait(each)

    async def request(self, method, path, body=b""):
        """Gives the body of an answer that is a success."""
        stream, head = await self._send(method, path, body)
        answer = await stream[0].readexactly(int(_LENGTH.search(head)[1]))
        assert head.startswith(b"HTTP/1.1 2"), answer
        self._free.put_nowait(stream)
        return answer

    async def watch(self, path):
        """Gives its lines, once it has begun. It keeps its connection."""
        (reader, _), head = await self._send("GET", path, b"")
        assert head.startswith(b"HTTP/1.1 200"), head

        async def lines():
            rest = b""
            while size := int(await reader.readline(), 16):
                *whole, rest = (rest + (await reader.readexactly(size + 2))[:-2]).split(b"\n")
                for line in whole:
                    yield line

        return lines()

    async def _send(self, method, path, body):
        reader, writer = stream = await self._free.get()
        head = f"{method} {path} HTTP/1.1\r\n{self._headers}\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        return stream, await reader.readuntil(b"\r\n\r\n")


@asynccontextmanager
async def connected(cell, count):
    """As the cell's admin, over TLS."""
    context = ssl.create_default_context(cafile=cell.data / "ca.crt")
    streams = [
        await asyncio.open_connection("127.0.0.1", cell.port, ssl=context) for _ in range(count)
    ]
    try:
        yield Connections(streams, (cell.data / "token").read_text())
    finally:
        for _, writer in streams:
            writer.transport.abort()
