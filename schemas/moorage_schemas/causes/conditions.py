"""A condition's cause, which is stored in the condition, beside the message that was made from it.

So it travels wherever the object does: into snapshots, read models and watches. It is taken out
again before anybody is shown the object.
"""

from contextlib import suppress
from typing import Any

import msgspec

from moorage_schemas.causes import released
from moorage_schemas.causes.rendering import render
from moorage_schemas.causes.value import Cause, Readers, from_json
from moorage_schemas.meta import Json, Key

FIELD = "moorageCause"
DISRUPTION_TARGET = "DisruptionTarget"


def fields(why: Cause) -> Json:
    """Return the fields with which a condition says why."""
    return {"message": render(why), FIELD: why.to_json()}


def cause_of(document: Json, name: str) -> Cause | None:
    """Return the cause of an object's condition of that type, if one was stored."""
    return from_json(_named(document, name).get(FIELD))


def preemptor_of(pod: Json) -> Key | None:
    """Return the pod or the gang for which a pod is being evicted, in a record of any release."""
    target = _named(pod, DISRUPTION_TARGET)
    if target.get("status") != "True":
        return None
    if (why := from_json(target.get(FIELD))) is None:
        return released.preemptor(str(target.get("message")))
    preemptor = why.get("preemptor")
    return preemptor if isinstance(preemptor, Key) else None


def stored_with(message: str, body: str | bytes) -> Json:
    """Return a message of this object with its cause, as a condition or an Event holds them."""
    has_cause = FIELD in body if isinstance(body, str) else FIELD.encode() in body
    for condition in all_of(msgspec.json.decode(body)) if has_cause else ():
        if condition.get("message") == message and FIELD in condition:
            return {"message": message, FIELD: condition[FIELD]}
    return {"message": message}


def told(holder: Json, readers: Readers) -> str:
    """Return the message of a condition or an Event as these readers may see it."""
    message = str(holder.get("message", ""))
    if readers is not None and (why := from_json(holder.get(FIELD))):
        with suppress(KeyError, ValueError):  # a later release wrote it, or a user did
            return render(why, readers)
    return released.masked(message, readers)


def shown(body: str, readers: Readers) -> str:
    """Return a Pod, a PodGroup or an Event as these readers may see it, and without causes."""
    if readers is None and FIELD not in body:
        return body
    parts = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    own = {n: msgspec.json.decode(parts.pop(n)) for n in ("status", "message", FIELD) if n in parts}
    for holder in (own, *all_of(own)):
        if isinstance(holder.get("message"), str):
            holder["message"] = told(holder, readers)
        holder.pop(FIELD, None)
    return msgspec.json.encode(parts | own).decode()


def all_of(document: Json) -> list[Json]:
    """Return an object's conditions, whatever shape its status has."""
    status: Any = document.get("status")
    found = status.get("conditions") if isinstance(status, dict) else None
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def _named(document: Json, name: str) -> Json:
    return next((item for item in all_of(document) if item.get("type") == name), {})
