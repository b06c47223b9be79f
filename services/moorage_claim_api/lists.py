"""The verbs get and list."""

import base64
from contextlib import aclosing, suppress

import msgspec
from aiohttp import web

from moorage_claim_api import responses
from moorage_claim_api.access import rights
from moorage_claim_api.call import Call
from moorage_claim_api.reading import Cursor, Reading
from moorage_claim_api.selectors import Selection
from moorage_objects import refusals
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import ResourceClaim
from moorage_solver.pods.node_rules import named_node


async def get(call: Call, reading: Reading) -> web.Response:
    """Answer a request for one object."""
    return responses.json_response(responses.one(call, await stored(call, reading)))


async def stored(call: Call, reading: Reading) -> str:
    """Return the JSON of the object that a call names, as its user may see it."""
    body = await reading.get(call.key)
    if not call.shows(body) or (
        call.user.role == "node" and not await _is_its(call, reading, body)
    ):
        raise refusals.not_found(call.key)
    return call.masked(body)


async def _is_its(call: Call, reading: Reading, body: str) -> bool:
    """Tell whether an object belongs to the node that is calling.

    A node's pods are those placed on it, and its claims are those allocated there or theirs.
    """
    if call.kind.name != "ResourceClaim":
        return call.kind.name != "Pod" or rights.is_on(call.user.node, body)
    status = msgspec.json.decode(body, type=ResourceClaim).status
    if status.allocation and named_node(status.allocation.node_selector) == call.user.node:
        return True
    for consumer in status.reserved_for:
        with suppress(refusals.Refused):
            pod = await reading.get(Key("Pod", call.namespace, consumer.name.replace("\0", "")))
            if rights.is_on(call.user.node, pod):
                return True
    return False


async def list_objects(call: Call, reading: Reading) -> web.Response:
    """Answer a request for a list, or for one page of it."""
    selection, limit = selection_of(call), call.number("limit")
    start = await _start(call, reading)
    bodies: list[str] = []
    metadata: Json = {"resourceVersion": str(start.at)}
    last = start
    async with aclosing(reading.scan(selection, start)) as found:
        async for cursor, body in found:
            if limit and len(bodies) == limit:
                metadata["continue"] = base64.urlsafe_b64encode(msgspec.json.encode(last)).decode()
                break
            bodies.append(body)
            last = cursor
    await reading.check_kept(start.at)
    return responses.json_response(responses.many(call, bodies, metadata))


def selection_of(call: Call) -> Selection:
    """Return the selection that a call's URL and selectors describe."""
    fields = call.text("fieldSelector")
    if call.name:
        fields += f",metadata.name={call.name}"
    return Selection(call.kind, call.namespace, call.text("labelSelector"), fields, call.shows)


def not_yet(wanted: int, seq: int) -> refusals.Refused:
    """Return the refusal of a resource version that the cell has not reached."""
    return refusals.refused(504, "Timeout", f"Too large resource version: {wanted}, current: {seq}")


async def _start(call: Call, reading: Reading) -> Cursor:
    """Return where a list starts. Raises `Refused`.

    An exact version or a continue token expires only when that version is archived.
    """
    seq, wanted = await reading.seq(), call.number("resourceVersion")
    start = Cursor(seq)
    if token := call.text("continue"):
        try:
            start = msgspec.json.decode(base64.urlsafe_b64decode(token), type=Cursor)
            if not 0 <= start.notice <= start.at or "\0" in start.namespace + start.name:
                raise ValueError(token)
        except (ValueError, msgspec.DecodeError):
            raise refusals.bad_request(
                "the continue token is not one that this server gave"
            ) from None
    elif call.choice("resourceVersionMatch", "NotOlderThan", "Exact") == "Exact":
        if not wanted:
            raise refusals.bad_request("resourceVersionMatch=Exact needs a resourceVersion above 0")
        start = Cursor(wanted)
    if max(wanted, start.at) > seq:
        raise not_yet(max(wanted, start.at), seq)
    if start.at < seq:
        await reading.check_kept(start.at)  # before the cost of reading the past
    return start
