"""NRI's wire protocol, without I/O.

One socket carries two byte streams, cut into chunks with the header (stream, length). On the
first the runtime calls the plugin; on the second the plugin calls the runtime. Each stream holds
ttrpc messages, with the header (length, call id, type, flags). A message may span chunks.
"""

import struct
from collections.abc import Iterator

from google.protobuf.message import DecodeError
from msgspec import Struct

from moorage_schemas._proto import ttrpc_pb2 as ttrpc

PLUGIN_STREAM, RUNTIME_STREAM = 1, 2
MAX_MESSAGE = 4 << 20
OK, FAILED_PRECONDITION, UNIMPLEMENTED, INTERNAL = 0, 9, 12, 13

_CHUNK = struct.Struct(">II")
_MESSAGE = struct.Struct(">IIBB")
_REQUEST, _RESPONSE = 1, 2


class ProtocolError(Exception):
    """The peer broke the protocol, and the connection is of no more use."""


class Call(Struct, frozen=True):
    id: int  # odd, and rising on each stream
    service: str
    method: str
    payload: bytes = b""
    timeout: float = 0  # seconds; 0 is none


class Reply(Struct, frozen=True):
    id: int
    payload: bytes = b""
    code: int = OK
    error: str = ""


def encode(stream: int, message: Call | Reply) -> bytes:
    if isinstance(message, Call):
        kind = _REQUEST
        body = ttrpc.Request(
            service=message.service,
            method=message.method,
            payload=message.payload,
            timeout_nano=round(message.timeout * 1e9),
        ).SerializeToString()
    else:
        kind = _RESPONSE
        status = ttrpc.Status(code=message.code, message=message.error)
        body = ttrpc.Response(status=status, payload=message.payload).SerializeToString()
    _check_length(len(body), MAX_MESSAGE)
    framed = _MESSAGE.pack(len(body), message.id, kind, 0) + body
    return _CHUNK.pack(stream, len(framed)) + framed


class Decoder:
    def __init__(self) -> None:
        self._chunks = bytearray()
        self._streams = {PLUGIN_STREAM: bytearray(), RUNTIME_STREAM: bytearray()}

    def feed(self, data: bytes) -> list[Call | Reply]:
        """Take in some bytes, and return the messages that they complete."""
        self._chunks += data
        messages: list[Call | Reply] = []
        while len(self._chunks) >= _CHUNK.size:
            stream, length = _CHUNK.unpack_from(self._chunks)
            if stream not in self._streams:
                raise ProtocolError(f"there is no stream {stream}")
            _check_length(length, _MESSAGE.size + MAX_MESSAGE)
            if (chunk := _take(self._chunks, _CHUNK.size, length)) is None:
                break
            self._streams[stream] += chunk
            messages += _messages(self._streams[stream])
        return messages


def _messages(buffer: bytearray) -> Iterator[Call | Reply]:
    while len(buffer) >= _MESSAGE.size:
        length, call_id, kind, _ = _MESSAGE.unpack_from(buffer)
        _check_length(length, MAX_MESSAGE)
        if (body := _take(buffer, _MESSAGE.size, length)) is None:
            return
        try:
            if kind == _REQUEST:
                call = ttrpc.Request.FromString(body)
                seconds = call.timeout_nano / 1e9
                yield Call(call_id, call.service, call.method, call.payload, seconds)
            elif kind == _RESPONSE:
                reply = ttrpc.Response.FromString(body)
                yield Reply(call_id, reply.payload, reply.status.code, reply.status.message)
            else:
                raise ProtocolError(f"NRI has no use for ttrpc messages of type {kind}")
        except DecodeError:
            raise ProtocolError("a ttrpc message cannot be read") from None


def _take(buffer: bytearray, header: int, length: int) -> bytes | None:
    if len(buffer) < header + length:
        return None
    body = bytes(buffer[header : header + length])
    del buffer[: header + length]
    return body


def _check_length(length: int, limit: int) -> None:
    if length > limit:
        raise ProtocolError(f"a message of {length} bytes is over the limit of {limit}")
