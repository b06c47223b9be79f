"""Request bodies: JSON, YAML, and the protobuf that `kubectl create` and `drain` send."""

import base64
from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import web

from moorage_objects import refusals
from moorage_objects.admission import MAX_OBJECT_BYTES
from moorage_objects.documents import Unreadable, documents
from moorage_schemas.meta import Json

_PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"


async def read_value(request: web.Request) -> Any:
    """None for an empty body."""
    try:
        data = await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise refusals.too_large(f"a request is at most {MAX_OBJECT_BYTES // 2**20} MiB") from None
    try:
        if request.content_type == _PROTOBUF:
            return _from_protobuf(data)
        if request.content_type == "application/yaml" or data.startswith(b"\xef\xbb\xbf"):
            found = [value for _, value in documents(data)]
            if len(found) > 1:
                raise Unreadable("it holds more than one document")
            return found[0] if found else None
        return msgspec.json.decode(data) if data else None
    except (Unreadable, msgspec.DecodeError, UnicodeError) as error:
        raise refusals.bad_request(f"the body cannot be read: {error}") from None


async def read_object(request: web.Request) -> Json:
    value = await read_value(request)
    if not isinstance(value, dict):
        raise refusals.bad_request("the body must be an object")
    return value


def unsupported_media_type(message: str) -> refusals.Refused:
    return refusals.refused(415, "UnsupportedMediaType", message)


def _from_protobuf(data: bytes) -> Json:
    envelope = _fields(data.removeprefix(_MAGIC))
    kind = _first(_fields(_first(envelope, 1, b"")), 2, b"").decode()
    if kind not in _MESSAGES:
        raise unsupported_media_type(f"send a {kind or 'body'} as JSON: it is not read as protobuf")
    return _MESSAGES[kind](_fields(_first(envelope, 2, b"")))


_Fields = dict[int, list[Any]]


def _fields(data: bytes) -> _Fields:
    from google.protobuf import empty_pb2, message, unknown_fields  # slow to import

    try:
        parsed: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data))
    except (message.DecodeError, TypeError):
        raise Unreadable("it is not valid protobuf") from None
    fields: _Fields = {}
    for field in parsed:
        fields.setdefault(field.field_number, []).append(field.data)
    return fields


def _first(fields: _Fields, number: int, default: Any) -> Any:
    value = fields.get(number, [default])[0]
    if type(value) is not type(default):
        raise Unreadable(f"protobuf field {number} is of the wrong type")
    return value


def _text(fields: _Fields, number: int) -> str | None:
    return _first(fields, number, b"").decode() or None


def _texts(fields: _Fields, number: int) -> list[str] | None:
    return [_text({number: [each]}, number) or "" for each in fields.get(number, ())] or None


def _map(fields: _Fields, number: int, value: Callable[[bytes], str] = bytes.decode) -> Json | None:
    entries = map(_fields, fields.get(number, ()))
    return {_text(entry, 1) or "": value(_first(entry, 2, b"")) for entry in entries} or None


def _metadata(fields: _Fields) -> Json:
    meta = _fields(_first(fields, 1, b""))
    if 13 in meta:
        raise unsupported_media_type("send an object with ownerReferences as JSON")
    texts = {"name": 1, "generateName": 2, "namespace": 3, "uid": 5, "resourceVersion": 6}
    return {name: _text(meta, number) for name, number in texts.items()} | {
        "labels": _map(meta, 11),
        "annotations": _map(meta, 12),
        "finalizers": _texts(meta, 14),
    }


def _config_map(fields: _Fields) -> Json:
    return {
        "kind": "ConfigMap",
        "metadata": _metadata(fields),
        "data": _map(fields, 2),
        "binaryData": _map(fields, 3, lambda data: base64.b64encode(data).decode()),
        "immutable": bool(_first(fields, 4, 0)) or None,
    }


def _quota(fields: _Fields) -> Json:
    spec = _fields(_first(fields, 2, b""))
    if 3 in spec:
        raise unsupported_media_type("send a ResourceQuota with a scopeSelector as JSON")
    hard = _map(spec, 1, lambda quantity: _text(_fields(quantity), 1) or "")
    return {
        "kind": "ResourceQuota",
        "metadata": _metadata(fields),
        "spec": {"hard": hard, "scopes": _texts(spec, 2)},
    }


def _priority_class(fields: _Fields) -> Json:
    return {
        "kind": "PriorityClass",
        "metadata": _metadata(fields),
        "value": (_first(fields, 2, 0) + 2**63) % 2**64 - 2**63,  # a varint has no sign
        "globalDefault": bool(_first(fields, 3, 0)) or None,
        "description": _text(fields, 4),
        "preemptionPolicy": _text(fields, 5),
    }


def _delete_options(fields: _Fields) -> Json:
    preconditions = _fields(_first(fields, 2, b""))
    return {
        "preconditions": {
            "uid": _text(preconditions, 1),
            "resourceVersion": _text(preconditions, 2),
        },
        "orphanDependents": bool(_first(fields, 3, 0)),
        "propagationPolicy": _text(fields, 4),
        "dryRun": _texts(fields, 5),
    }


_MESSAGES: dict[str, Callable[[_Fields], Json]] = {
    "Namespace": lambda fields: {"kind": "Namespace", "metadata": _metadata(fields)},
    "ConfigMap": _config_map,
    "ResourceQuota": _quota,
    "PriorityClass": _priority_class,
    "DeleteOptions": _delete_options,
    "Eviction": lambda fields: {"deleteOptions": _delete_options(_fields(_first(fields, 2, b"")))},
}
