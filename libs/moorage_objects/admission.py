"""The one way in for an object, from a request or from a file."""

from typing import Literal, NamedTuple

import msgspec

from moorage_objects import refusals, unknown_fields, validation, versions
from moorage_objects.conform import conform
from moorage_objects.defaults import set_defaults
from moorage_schemas.commands import FieldError
from moorage_schemas.kinds import RESOURCE_GROUP, Kind
from moorage_schemas.meta import Json, Key, Object

MAX_OBJECT_BYTES = 3 * 2**20  # kube-apiserver's limit on a request

UnknownFields = Literal["Strict", "Warn", "Ignore"]


class Admitted(NamedTuple):
    key: Key
    document: Json  # in the stored version, with defaults
    view: Object
    warnings: list[str]


def admit(
    document: Json,
    kind: Kind,
    version: str,
    namespace: str,
    field_validation: UnknownFields = "Strict",
    *,
    from_file: bool = False,
    from_server: bool = False,
) -> Admitted:
    """Convert, default and check an object. Raises `Refused`.

    `namespace` is for an object that names none. `from_server` says that an API server has stored
    the object, so what Moorage does not know in it is no mistake, but from a later Kubernetes.
    """

    def as_written(errors: list[FieldError]) -> list[FieldError]:
        return [
            FieldError(spelled(error.field), error.reason, spelled(error.message))
            for error in errors
        ]

    def spelled(text: str) -> str:
        return versions.as_written(text, kind, version)

    stored = versions.to_stored(document, kind, version, is_new=not from_file)
    clean, found = conform(stored, kind.view)
    is_strict = field_validation == "Strict" and not from_server
    if faults := as_written(found.wrong + (found.unknown if is_strict else [])):
        how = "" if found.wrong else "strict decoding error: "
        start = f'{kind.name} in version "{version}" cannot be handled as a {kind.name}: {how}'
        raise refusals.refused(400, "BadRequest", start + ", ".join(map(str, faults)), faults)

    set_defaults(kind.name, clean)
    consequence = unknown_fields.CONSEQUENCES.get(kind.name)
    if consequence:
        unknown_fields.mark(clean, map(spelled, found.not_understood))
    metadata = clean["metadata"]
    if kind.namespaced:
        metadata["namespace"] = metadata.get("namespace") or namespace
    else:
        metadata.pop("namespace", None)
    key = Key(kind.name, metadata.get("namespace", ""), metadata.get("name", ""))
    body = msgspec.json.encode(clean)
    if len(body) > MAX_OBJECT_BYTES:
        raise refusals.too_large(f"{key} is larger than {MAX_OBJECT_BYTES // 2**20} MiB")
    view = msgspec.json.decode(body, type=kind.view)
    problems = validation.problems(kind.name, view, from_file=from_file)
    is_marked = bool(consequence and view.unknown_fields)
    excused = []
    if is_marked and (from_server or (from_file and not found.unknown)):
        # What seems to be missing may have been left out as unknown, now or when it was stored.
        excused = [problem for problem in problems if not problem.field.startswith("metadata")]
    elif from_server and (kind.name == "Pod" or kind.group == RESOURCE_GROUP):
        excused = [problem for problem in problems if problem.reason == "FieldValueNotSupported"]
    if problems := [problem for problem in problems if problem not in excused]:
        raise refusals.invalid(key, as_written(problems))

    warnings = [] if field_validation == "Ignore" else [*map(str, found.unknown), *found.warnings]
    warnings += map(str, excused)
    if is_marked:
        warnings.append(f"Moorage does not know {', '.join(view.unknown_fields)}, so {consequence}")
    warnings += validation.warnings(view)
    if kind.name == "CustomResourceDefinition":
        warnings.append("the schema is kept, but objects are not checked or defaulted by it")
    return Admitted(key, clean, view, [spelled(warning) for warning in warnings])
