"""The one way in for an object, from a request or from a file."""

from typing import Literal, NamedTuple

import msgspec

from moorage_objects import refusals, unknown_fields, validation, versions
from moorage_objects.conform import conform
from moorage_objects.defaults import set_defaults
from moorage_objects.dialects import table
from moorage_schemas.commands import FieldError
from moorage_schemas.kinds import Kind
from moorage_schemas.meta import Json, Key, Object

MAX_OBJECT_BYTES = 3 * 2**20  # kube-apiserver's limit on a request

UnknownFields = Literal["Strict", "Warn", "Ignore"]


class Admitted(NamedTuple):
    """An object that has passed every check which needs no state."""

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
    metadata = clean["metadata"]
    if kind.namespaced:
        metadata["namespace"] = metadata.get("namespace") or namespace
    else:
        metadata.pop("namespace", None)
    key = Key(kind.name, metadata.get("namespace", ""), metadata.get("name", ""))
    table.mark(kind.name, clean)
    body = msgspec.json.encode(clean)
    if len(body) > MAX_OBJECT_BYTES:
        raise refusals.too_large(f"{key} is larger than {MAX_OBJECT_BYTES // 2**20} MiB")
    view = msgspec.json.decode(body, type=kind.view)
    problems = validation.problems(kind.name, view, from_file=from_file)
    excused = []
    if from_server:
        is_partial = bool(found.not_understood or view.unknown_fields)
        excused = unknown_fields.excused(kind.name, problems, is_partial=is_partial)
    if problems := [problem for problem in problems if problem not in excused]:
        raise refusals.invalid(key, as_written(problems))
    if unknown_fields.mark(kind.name, clean, found.not_understood, excused, spelled):
        view = msgspec.json.decode(msgspec.json.encode(clean), type=kind.view)

    warnings = [] if field_validation == "Ignore" else [*map(str, found.unknown), *found.warnings]
    warnings += map(str, excused)
    warnings += validation.warnings(view)
    if kind.name == "CustomResourceDefinition":
        warnings.append("the schema is kept, but objects are not checked or defaulted by it")
    warnings = [spelled(warning) for warning in warnings]
    if view.unknown_fields and (consequence := unknown_fields.CONSEQUENCES.get(kind.name)):
        warnings.append(f"Moorage does not know {', '.join(view.unknown_fields)}, so {consequence}")
    return Admitted(key, clean, view, warnings)
