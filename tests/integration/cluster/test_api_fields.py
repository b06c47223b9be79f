"""Every field that the API server's `resource.k8s.io/v1` has is one that Moorage has decided on."""

import json

import pytest
from msgspec import inspect

from moorage_objects.conform import NOT_SUPPORTED
from moorage_schemas.kinds import KINDS, RESOURCE_GROUP
from moorage_schemas.meta import Partial


@pytest.fixture(scope="module")
def schemas(cluster):
    document = cluster.plane.kubectl("get", "--raw", f"/openapi/v3/apis/{RESOURCE_GROUP}/v1")
    return json.loads(document)["components"]["schemas"]


def unmodelled(schemas, schema, info, path):
    """The paths of the schema's fields that the type neither has nor lists as set aside."""
    schema = schema.get("allOf", [schema])[0]
    schema = schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    match info:
        case inspect.Metadata(extra={"form": form}):
            yield from unmodelled(schemas, schema, inspect.type_info(form), path)
        case inspect.UnionType(types=(optional, _)):
            yield from unmodelled(schemas, schema, optional, path)
        case inspect.VarTupleType(item_type=item):
            yield from unmodelled(schemas, schema["items"], item, f"{path}[]")
        case inspect.DictType(value_type=value) if "additionalProperties" in schema:
            yield from unmodelled(schemas, schema["additionalProperties"], value, f"{path}[]")
        case inspect.StructType() if not issubclass(info.cls, Partial):
            fields = {field.encode_name: field.type for field in info.fields}
            for name, inner in schema["properties"].items():
                if name in fields:
                    yield from unmodelled(schemas, inner, fields[name], f"{path}.{name}")
                elif name not in NOT_SUPPORTED.get(info.cls, ()):
                    yield f"{path}.{name}"


def unmodelled_in_group(schemas):
    found = {}
    for schema in schemas.values():
        for served in schema.get("x-kubernetes-group-version-kind", ()):
            name = served["kind"]
            is_object = "spec" in schema.get("properties", ())
            if is_object and (served["group"], served["version"]) == (RESOURCE_GROUP, "v1"):
                info = inspect.type_info(KINDS[name].view)
                found[name] = list(unmodelled(schemas, schema, info, name))
    return found


def test_each_field_is_modelled_or_listed_as_set_aside(schemas):
    found = unmodelled_in_group(schemas)
    assert found.keys() >= {
        "DeviceClass",
        "ResourceClaim",
        "ResourceClaimTemplate",
        "ResourceSlice",
    }
    assert [path for paths in found.values() for path in paths] == []


def test_a_new_field_deep_in_a_slice_would_be_noticed(schemas):
    name = "io.k8s.api.resource.v1.Counter"
    later = schemas[name] | {"properties": schemas[name]["properties"] | {"valueFrom": {}}}
    paths = unmodelled_in_group(schemas | {name: later})["ResourceSlice"]
    assert "ResourceSlice.spec.devices[].consumesCounters[].counters[].valueFrom" in paths
