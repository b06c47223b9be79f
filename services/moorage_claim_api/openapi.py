"""OpenAPI documents, made from the same structs that requests are checked against."""

from collections.abc import Iterable

from msgspec import inspect

from moorage_claim_api import discovery, patches
from moorage_objects import versions
from moorage_schemas.kinds import Kind
from moorage_schemas.meta import Json, Partial

# kubectl fetches version 2 to check a `List` itself. One with no schemas leaves that to the server.
EMPTY_V2 = b"\x0a\x032.0"
V2_MEDIA_TYPE = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"

_GVK = "x-kubernetes-group-version-kind"
_OPEN = {"x-kubernetes-preserve-unknown-fields": True}
_MERGED = {"x-kubernetes-patch-strategy": "merge"}
_WRITE_PARAMETERS = {"dryRun": ["All"], "fieldValidation": ["Strict", "Warn", "Ignore"]}
_LIST_PARAMETERS = {
    **dict.fromkeys(("labelSelector", "fieldSelector", "continue", "resourceVersion"), "string"),
    **dict.fromkeys(("limit", "timeoutSeconds"), "integer"),
    **dict.fromkeys(("watch", "allowWatchBookmarks", "sendInitialEvents"), "boolean"),
    "resourceVersionMatch": ["NotOlderThan", "Exact"],
}
_DELETE_PARAMETERS = {
    "dryRun": ["All"],
    "propagationPolicy": ["Background", "Foreground", "Orphan"],
}


def documents(kinds: Iterable[Kind]) -> dict[str, Json]:
    """Return the OpenAPI documents for these kinds, by URL path."""
    served = discovery.by_version(kinds)
    index = {path: {"serverRelativeURL": f"/openapi/v3/{path}"} for path in served}
    found = {f"/openapi/v3/{path}": _document(path, own) for path, own in served.items()}
    return found | {"/openapi/v3": {"paths": index}}


def _document(root: str, served: list[tuple[Kind, str]]) -> Json:
    paths: Json = {}
    schemas = {}
    for kind, version in served:
        gvk = {"group": kind.group, "version": version, "kind": kind.name_in(version)}
        schema = _schema(inspect.type_info(kind.view))
        if versions.has_own_layout(kind, version):
            schema["properties"]["spec"] = {"type": "object"} | _OPEN
        metadata = schema["properties"]["metadata"]["properties"]
        metadata["finalizers"] |= _MERGED
        metadata["ownerReferences"] |= _MERGED | {"x-kubernetes-patch-merge-key": "uid"}
        schemas[kind.name] = schema | {_GVK: [gvk], "description": f"A Kubernetes {kind.name}."}
        paths |= _paths(f"/{root}", kind, kind.plural_in(version), gvk)
    info = {"title": "Moorage claim-api", "version": root}
    return {"openapi": "3.0.0", "info": info, "paths": paths, "components": {"schemas": schemas}}


def _paths(root: str, kind: Kind, plural: str, gvk: Json) -> Json:
    whole = {"application/json": {"schema": {"$ref": f"#/components/schemas/{kind.name}"}}}
    # The strategic patch is served but not listed. kubectl then works it out from its own types,
    # which know the merge keys of the fields that are only carried here.
    patch = {
        patches.MERGE_PATCH: {"schema": {"type": "object"}},
        patches.JSON_PATCH: {"schema": {"type": "array", "items": {"type": "object"}}},
    }
    if kind.name == "ResourceQuota":  # kubectl's own type lacks qosResources, so it needs ours
        patch[patches.STRATEGIC_PATCH] = patch[patches.MERGE_PATCH]

    def operation(action: str, parameters: Json, content: Json | None = None) -> Json:
        body = {"requestBody": {"required": True, "content": content}} if content else {}
        return body | {
            "parameters": [_parameter(name, "query", each) for name, each in parameters.items()],
            "responses": {"default": {"description": "The result, or a Status"}},
            "x-kubernetes-action": action,
            _GVK: gvk,
        }

    scope = ["namespace"] if kind.namespaced else []
    within = "/namespaces/{namespace}" if kind.namespaced else ""
    collection = f"{root}{within}/{plural}"
    listing = {"get": operation("list", _LIST_PARAMETERS)}
    one = {
        "parameters": [_parameter(name, "path", "string") for name in (*scope, "name")],
        "get": operation("get", {}),
        "put": operation("put", _WRITE_PARAMETERS, whole),
        "patch": operation("patch", _WRITE_PARAMETERS, patch),
    }
    many: Json = listing | {"post": operation("post", _WRITE_PARAMETERS, whole)}
    many["parameters"] = [_parameter(name, "path", "string") for name in scope]
    if "deletecollection" in discovery.verbs(kind):
        many["delete"] = operation("deletecollection", _DELETE_PARAMETERS)
    paths = {f"{root}/{plural}": listing} | {collection: many}
    paths[f"{collection}/{{name}}"] = one | {"delete": operation("delete", _DELETE_PARAMETERS)}
    return paths | ({f"{collection}/{{name}}/status": one} if kind.has_status else {})


def _parameter(name: str, place: str, kind: object) -> Json:
    schema = {"type": kind} if isinstance(kind, str) else {"type": "string", "enum": kind}
    return {"name": name, "in": place, "required": place == "path", "schema": schema}


def _schema(info: inspect.Type) -> Json:
    match info:
        case inspect.Metadata(extra={"format": "quantity"}):
            return {"oneOf": [{"type": "string"}, {"type": "number"}]}
        case inspect.Metadata(extra={"format": form}):
            return {"type": "string", "format": form}
        case inspect.Metadata(extra={"form": form}):
            return _schema(inspect.type_info(form))
        case inspect.UnionType(types=(optional, _)):
            return _schema(optional)
        case inspect.StructType():
            properties = {field.encode_name: _schema(field.type) for field in info.fields}
            schema = {"type": "object", "properties": properties}
            return schema | _OPEN if issubclass(info.cls, Partial) else schema
        case inspect.VarTupleType(item_type=item):
            return {"type": "array", "items": _schema(item)}
        case inspect.DictType(value_type=value):
            return {"type": "object", "additionalProperties": _schema(value)}
        case inspect.StrType():
            return {"type": "string"}
        case inspect.IntType():
            return {"type": "integer", "format": "int64"}
        case inspect.BoolType():
            return {"type": "boolean"}
    return dict(_OPEN)
