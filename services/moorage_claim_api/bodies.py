"""Request bodies: JSON, YAML, and the protobuf that `kubectl create`, `auth` and `drain` send."""

from typing import Any

import msgspec
from aiohttp import web

from moorage_objects import refusals
from moorage_objects.admission import MAX_OBJECT_BYTES
from moorage_objects.documents import Unreadable, documents
from moorage_schemas.meta import Json

_PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
_OBJECT_KINDS = ("Namespace", "ConfigMap", "ResourceQuota", "PriorityClass")
_OPTION_KINDS = ("DeleteOptions", "Eviction")
_REVIEW_KINDS = ("SelfSubjectReview", "SelfSubjectAccessReview", "SelfSubjectRulesReview")


async def read_value(request: web.Request) -> Any:
    """Return a request's decoded body, or None if it is empty. Raises `Refused`."""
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
    """Return a request's decoded body, which must be an object. Raises `Refused`."""
    value = await read_value(request)
    if not isinstance(value, dict):
        raise refusals.bad_request("the body must be an object")
    return value


def unsupported_media_type(message: str) -> refusals.Refused:
    """Return the refusal of a body in a format that is not read (415)."""
    return refusals.refused(415, "UnsupportedMediaType", message)


def _from_protobuf(data: bytes) -> Json:
    """Return the JSON form of a protobuf body, for the kinds that kubectl sends so."""
    # These are slow to import, and few requests need them.
    from google.protobuf import json_format, message

    from moorage_schemas._proto import kubernetes_pb2

    try:
        envelope = kubernetes_pb2.Envelope.FromString(data.removeprefix(_MAGIC))
        kind = envelope.typeMeta.kind
        if kind not in _OBJECT_KINDS + _OPTION_KINDS + _REVIEW_KINDS:
            raise unsupported_media_type(
                f"send a {kind or 'body'} as JSON: it is not read as protobuf"
            )
        parsed = getattr(kubernetes_pb2, kind).FromString(envelope.raw)
    except message.DecodeError:
        raise Unreadable("it is not valid protobuf") from None
    # A protobuf map has no order, and the same request should store the same bytes.
    fields: Json = msgspec.to_builtins(json_format.MessageToDict(parsed), order="sorted")
    return _as_object(kind, fields) if kind in _OBJECT_KINDS else fields


def _as_object(kind: str, fields: Json) -> Json:
    """Mend the places where an object's protobuf form differs from its JSON form."""
    body: Json = {"kind": kind, "metadata": {}} | fields
    if "ownerReferences" in fields.get("metadata", {}):
        raise unsupported_media_type("send an object with ownerReferences as JSON")
    if kind == "PriorityClass":
        body.setdefault("value", 0)
    if kind == "ResourceQuota":
        spec = fields.get("spec", {})
        if "scopeSelector" in spec:
            raise unsupported_media_type("send a ResourceQuota with a scopeSelector as JSON")
        if "hard" in spec:
            spec["hard"] = {name: amount.get("string", "") for name, amount in spec["hard"].items()}
        body["spec"] = spec
    return body
