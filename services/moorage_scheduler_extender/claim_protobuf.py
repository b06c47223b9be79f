"""Edits a claim without respelling its opaque parameters.

kube-apiserver keeps such parameters as the bytes that their author sent, and compares those bytes
when it checks that a spec or an allocation has not changed. No JSON edit, not even a patch, brings
them back as they were. Protobuf does, and three fields of it are all that must be understood.
"""

from collections.abc import Iterable, Iterator
from urllib.parse import quote

from moorage_client import Client, Resource, Unreachable
from moorage_schemas.meta import Json

_PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
_OBJECT = 2  # of the envelope
_METADATA, _STATUS = 1, 3
_RESOURCE_VERSION, _FINALIZERS = 6, 14
_RESERVED_FOR = 2
_CONSUMER = {"apiGroup": 1, "resource": 3, "name": 4, "uid": 5}
_VARINT, _DELIMITED = 0, 2


async def update(client: Client, resource: Resource, claim: Json, subresource: str | None) -> Json:
    """Like `Client.update`, but of the claim it writes only the finalizers and the consumers."""
    metadata = claim["metadata"]
    namespace, name = quote(metadata["namespace"]), quote(metadata["name"])
    path = f"/apis/{resource.api_version}/namespaces/{namespace}/{resource.plural}/{name}"
    stored = await client.request("GET", path, accept=_PROTOBUF)
    try:
        body = _edited(stored, claim)
    except (IndexError, ValueError):
        raise Unreachable(f"{client.server} did not answer {path} in protobuf") from None
    path += f"/{subresource}" if subresource else ""
    answer: Json = await client.request("PUT", path, body=body, content_type=_PROTOBUF)
    return answer


def _edited(stored: bytes, claim: Json) -> bytes:
    if not (isinstance(stored, bytes) and stored.startswith(_MAGIC)):
        raise ValueError
    envelope, wanted = stored.removeprefix(_MAGIC), claim["metadata"]
    old = _value(envelope, _OBJECT)
    metadata = _with(
        _value(old, _METADATA), _RESOURCE_VERSION, [wanted["resourceVersion"].encode()]
    )
    metadata = _with(metadata, _FINALIZERS, map(str.encode, wanted.get("finalizers") or ()))
    consumers = (
        b"".join(_field(n, each[name].encode()) for name, n in _CONSUMER.items() if name in each)
        for each in (claim.get("status") or {}).get("reservedFor") or ()
    )
    status = _with(_value(old, _STATUS), _RESERVED_FOR, consumers)
    new = _with(_with(old, _METADATA, [metadata]), _STATUS, [status])
    return _MAGIC + _with(envelope, _OBJECT, [new])


def _value(message: bytes, number: int) -> bytes:
    return b"".join(value for each, _, value in _fields(message) if each == number)


def _with(message: bytes, number: int, values: Iterable[bytes]) -> bytes:
    others = (whole for each, whole, _ in _fields(message) if each != number)
    return b"".join([*others, *(_field(number, value) for value in values)])


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each one's number, all of its bytes, and its value if that has a length."""
    end = 0
    while (start := end) < len(message):
        tag, end = _read_varint(message, start)
        size, end = _read_varint(message, end)
        if tag & 7 not in (_VARINT, _DELIMITED):
            raise ValueError
        value = message[end : end + size] if tag & 7 == _DELIMITED else b""
        end += len(value)
        yield tag >> 3, message[start:end], value


def _field(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | _DELIMITED) + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 128:
        return data[at], at + 1
    rest, end = _read_varint(data, at + 1)
    return data[at] & 127 | rest << 7, end
