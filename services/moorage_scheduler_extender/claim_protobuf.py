"""Edits a claim without respelling its opaque parameters.

kube-apiserver keeps such parameters as the bytes that their author sent, and compares those bytes
when it checks that a spec or an allocation has not changed. No JSON edit, not even a patch, brings
them back as they were. Protobuf does, and three fields of it are all that must be understood.
"""

from urllib.parse import quote

from google.protobuf.message import DecodeError

from moorage_client import Client, Resource, Unreachable
from moorage_schemas._proto.kubernetes_pb2 import Envelope, ResourceClaim
from moorage_schemas.meta import Json

_PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
_CONSUMER_FIELDS = ("apiGroup", "resource", "name", "uid")


async def update(client: Client, resource: Resource, claim: Json, subresource: str | None) -> Json:
    """Write a claim's finalizers and consumers, and leave the rest of it as it is stored."""
    metadata = claim["metadata"]
    namespace, name = quote(metadata["namespace"]), quote(metadata["name"])
    path = f"/apis/{resource.api_version}/namespaces/{namespace}/{resource.plural}/{name}"
    stored = await client.request("GET", path, accept=_PROTOBUF)
    try:
        body = _edited(stored, claim)
    except DecodeError:
        raise Unreachable(f"{client.server} did not answer {path} in protobuf") from None
    path += f"/{subresource}" if subresource else ""
    answer: Json = await client.request("PUT", path, body=body, content_type=_PROTOBUF)
    return answer


def _edited(stored: object, claim: Json) -> bytes:
    """Return the stored claim with the version, finalizers and consumers of the JSON one."""
    if not (isinstance(stored, bytes) and stored.startswith(_MAGIC)):
        raise DecodeError
    envelope = Envelope.FromString(stored.removeprefix(_MAGIC))
    edited = ResourceClaim.FromString(envelope.raw)
    edited.metadata.resourceVersion = claim["metadata"]["resourceVersion"]
    edited.metadata.finalizers[:] = claim["metadata"].get("finalizers") or ()
    del edited.status.reservedFor[:]
    for consumer in (claim.get("status") or {}).get("reservedFor") or ():
        edited.status.reservedFor.add(**{name: consumer.get(name) for name in _CONSUMER_FIELDS})
    envelope.raw = edited.SerializeToString()
    return _MAGIC + envelope.SerializeToString()
