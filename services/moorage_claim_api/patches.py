"""The three kinds of patch."""

from typing import Any

import msgspec

from moorage_claim_api.strategic import strategic_merge
from moorage_objects import refusals
from moorage_objects.admission import MAX_OBJECT_BYTES
from moorage_schemas.meta import Json

JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_MAX_OPERATIONS = 10_000
_MAX_COPIES = 100


def patched(original: Json, patch: Any, media_type: str) -> Json:
    """Return an object with a patch of this media type applied. Raises `Refused`."""
    if media_type == JSON_PATCH:
        result = _json_patch(original, patch)
    elif not isinstance(patch, dict):
        raise refusals.bad_request("a merge patch must be a JSON object")
    else:
        result = (_merge if media_type == MERGE_PATCH else strategic_merge)(original, patch)
    if not isinstance(result, dict):
        raise refusals.bad_request("the patch does not leave an object")
    return result


def _merge(original: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(original) if isinstance(original, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _merge(merged.get(name), value)
    return merged


def _json_patch(document: Any, operations: Any) -> Any:
    import jsonpath  # slow to import, and seldom used

    if not (isinstance(operations, list) and all(isinstance(each, dict) for each in operations)):
        raise refusals.bad_request("a JSON patch must be a list of operations")
    if (
        len(operations) > _MAX_OPERATIONS
        or sum(o.get("op") == "copy" for o in operations) > _MAX_COPIES
    ):
        limits = f"{_MAX_OPERATIONS:,} operations, of which {_MAX_COPIES} may be copies"
        raise refusals.too_large(f"a JSON patch has at most {limits}")
    # Its own copy, as values are put into the document as they are, and a patch may be retried.
    for index, operation in enumerate(msgspec.json.decode(msgspec.json.encode(operations))):
        try:
            # The library would read a document that has become a string as JSON.
            if not isinstance(document, dict):
                break
            document = jsonpath.JSONPatch([operation], unicode_escape=False).apply(document)
        except (
            jsonpath.JSONPatchError,
            jsonpath.JSONPointerError,
            TypeError,
            ValueError,
            LookupError,
        ) as error:
            message = f"operation {index} of the JSON patch cannot be applied: {error}"
            raise refusals.refused(422, "Invalid", message) from None
        if operation["op"] == "copy" and len(msgspec.json.encode(document)) > MAX_OBJECT_BYTES:
            raise refusals.too_large("the JSON patch makes the object too large")
    return document
