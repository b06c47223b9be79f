"""Objects, lists and errors as clients expect them."""

from collections.abc import Iterable, Sequence

import msgspec
from aiohttp import web

from moorage_claim_api.call import Call
from moorage_claim_api.tables import table
from moorage_objects import versions
from moorage_schemas.commands import Refusal
from moorage_schemas.kinds import is_custom
from moorage_schemas.meta import Json

_MAX_WARNINGS = 10


def json_response(value: object, status: int = 200, warnings: Iterable[str] = ()) -> web.Response:
    """Return a JSON response, with the warnings in headers that kubectl shows."""
    body = msgspec.json.encode(value)
    response = web.Response(body=body, status=status, content_type="application/json")
    for warning in list(warnings)[:_MAX_WARNINGS]:
        text = "".join(c if " " <= c <= "~" else "?" for c in warning[:300])
        quoted = text.replace("\\", "\\\\").replace('"', '\\"')
        response.headers.add("Warning", f'299 - "{quoted}"')
    return response


def too_many_requests(retry_after: int) -> web.Response:
    """Return the 429 that tells a client to try again after so many seconds."""
    refusal = Refusal(429, "TooManyRequests", "Too many requests, please try again later.")
    response = json_response(
        failure(refusal) | {"details": {"retryAfterSeconds": retry_after}}, 429
    )
    response.headers["Retry-After"] = str(retry_after)
    return response


def in_version(call: Call, body: str) -> object:
    """Return a stored object in the call's version, as its user may see it."""
    body = call.masked(body)
    if call.version == call.kind.versions[0] and not is_custom(call.kind.name):
        return msgspec.Raw(body)
    return versions.from_stored(msgspec.json.decode(body), call.kind, call.version)


def one(call: Call, body: str) -> object:
    """Return an object that was read, as a table if that is what the client takes."""
    if not _wants_table(call):
        return in_version(call, body)
    version = msgspec.json.decode(body)["metadata"]["resourceVersion"]
    return many(call, [body], {"resourceVersion": version})


def many(call: Call, bodies: Sequence[str], metadata: Json) -> Json:
    """Return objects as a list, or as a table if that is what the client takes."""
    if _wants_table(call):
        include = call.choice("includeObject", "Metadata", "Object", "None")
        rows = [(body, _row_object(call, body, include)) for body in map(call.masked, bodies)]
        return table(call.kind, call.version, rows) | {"metadata": metadata}
    return {
        "apiVersion": call.kind.api_version(call.version),
        "kind": f"{call.kind.name_in(call.version)}List",
        "metadata": metadata,
        "items": [in_version(call, body) for body in bodies],
    }


def failure(refusal: Refusal, call: Call | None = None) -> Json:
    """Return a refusal as a `Status` object."""
    details: Json = {}
    if call and refusal.code in (403, 404, 409, 422):
        about = refusal.about
        about_namespace = about is not None and about.kind == "Namespace"
        details = {
            "name": about.name if about else call.name,
            "group": "" if about_namespace else call.kind.group,
            "kind": "namespaces" if about_namespace else call.kind.plural,
        }
    if call and refusal.code == 422:
        causes = refusal.causes or ({"reason": "FieldValueInvalid", "message": refusal.message},)
        details |= {"kind": call.kind.name, "causes": causes}
    return status("Failure", refusal.code, details) | {
        "reason": refusal.reason,
        "message": refusal.message,
    }


def status(outcome: str, code: int, details: Json) -> Json:
    """Return a `Status` object, without the details that are empty."""
    details = {field: value for field, value in details.items() if value}
    envelope = {"apiVersion": "v1", "kind": "Status", "metadata": {}}
    return envelope | {"status": outcome, "code": code, "details": details}


def _wants_table(call: Call) -> bool:
    return "as=Table" in call.request.headers.get("Accept", "").partition(",")[0]


def _row_object(call: Call, body: str, include: str) -> object:
    if include != "Metadata":
        return in_version(call, body) if include == "Object" else None
    metadata = msgspec.json.decode(body, type=dict[str, msgspec.Raw])["metadata"]
    return {"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata}
