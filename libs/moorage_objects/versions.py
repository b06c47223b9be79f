"""Conversion between a kind's served versions and its stored one.

In `resource.k8s.io/v1beta1` a request has no `exactly` around its fields, and a device has `basic`
around all but its name. A NodeResourceTopology of `v1alpha1` has no attributes. The claims
of `v1alpha1` and `v1alpha2` are the driver-managed ones, and the latter lists resource handles.
After `v1alpha2` a PodGroup has `workloadRef`, and its `disruptionMode` is a union.
"""

import re
from collections.abc import Callable
from typing import Any

from moorage_objects.refusals import bad_request
from moorage_schemas import managed
from moorage_schemas.kinds import Kind
from moorage_schemas.meta import Json
from moorage_topology import nrt

_EXACT = (
    "deviceClassName",
    "selectors",
    "allocationMode",
    "count",
    "adminAccess",
    "tolerations",
    "capacity",
    "derivedAttributes",
)
_LISTS = {
    "ResourceClaim": ("spec", "devices", "requests"),
    "ResourceClaimTemplate": ("spec", "spec", "devices", "requests"),
    "ResourceSlice": ("spec", "devices"),
}
_CLAIM_SPECS = {"ResourceClaim": ("spec",), "ResourceClaimTemplate": ("spec", "spec")}
_MANAGED = ("resourceClassName", "parametersRef", "allocationMode")
_DISRUPTION_MODES = {"single": "Pod", "all": "PodGroup"}
_MISPLACED = "\0"  # marks a field of the stored layout that the version does not have there


def is_managed(kind: Kind, version: str) -> bool:
    """Tell whether this version of a kind shows only driver-managed claims or templates."""
    return kind.name in _CLAIM_SPECS and version in managed.VERSIONS


def shows(kind: Kind, version: str, document: Json) -> bool:
    """Tell whether a stored object is visible in this version of its kind."""
    if not is_managed(kind, version):
        return True
    for field in _CLAIM_SPECS[kind.name]:
        document = document.get(field, {})
    return "resourceClassName" in document


def has_own_layout(kind: Kind, version: str) -> bool:
    """Tell whether this version puts fields in other places than the stored one does."""
    if kind.name == "PodGroup":
        return version != kind.versions[0]
    return version == "v1beta1" and kind.name in _LISTS


def to_stored(document: Json, kind: Kind, version: str, *, is_new: bool = False) -> Json:
    """Return a document in the stored version. Its faults are left for the check to find.

    Later versions show driver-managed claims as they are, but cannot make a new one.
    """
    document = document | {"apiVersion": kind.api_version(), "kind": kind.name_in()}
    if is_managed(kind, version):
        document = _at(document, _CLAIM_SPECS[kind.name], _as_managed)
        return (
            _at(document, ("status", "allocation"), _one_handle)
            if version == "v1alpha2"
            else document
        )
    if kind.name in _CLAIM_SPECS and is_new:
        document = _at(document, _CLAIM_SPECS[kind.name], lambda spec: _without(spec, _MANAGED))
    if kind.name == "NodeResourceTopology":
        return nrt.convert(document, kind.versions[0])
    if not has_own_layout(kind, version):
        return document
    if kind.name == "PodGroup":
        return _at(document, ("spec",), _stored_group)
    convert = _unwrap_device if kind.name == "ResourceSlice" else _wrap_request
    converted: Json = _each(document, _LISTS[kind.name], convert)
    return converted


def from_stored(document: Json, kind: Kind, version: str) -> Json:
    """Return a stored document in one of the served versions."""
    document = document | {"apiVersion": kind.api_version(version), "kind": kind.name_in(version)}
    if is_managed(kind, version) and version == "v1alpha2":
        return _at(document, ("status",), _list_handle)
    if kind.name == "NodeResourceTopology":
        return nrt.convert(document, version)
    if not has_own_layout(kind, version):
        return document
    if kind.name == "PodGroup":
        return _at(document, ("spec",), _later_group)
    convert = _wrap_device if kind.name == "ResourceSlice" else _unwrap_request
    converted: Json = _each(document, _LISTS[kind.name], convert)
    return converted


def as_written(text: str, kind: Kind, version: str) -> str:
    """Return text about a stored object, with its field paths as this version spells them."""
    if not has_own_layout(kind, version):
        return text.replace(_MISPLACED, "")
    if kind.name == "ResourceSlice":
        text = re.sub(rf"(spec\.devices\[\d+\])\.(?!name\b|{_MISPLACED})", r"\1.basic.", text)
    return re.sub(r"(requests\[\d+\])\.exactly\b", r"\1", text).replace(_MISPLACED, "")


def _at(document: Json, path: tuple[str, ...], convert: Callable[[Json], Json]) -> Json:
    if not path:
        return convert(document)
    inner = document.get(path[0])
    if inner is None and path[0] == "spec":
        inner = {}
    return (
        document | {path[0]: _at(inner, path[1:], convert)} if isinstance(inner, dict) else document
    )


def _without(fields: Json, names: tuple[str, ...]) -> Json:
    return {_MISPLACED + name if name in names else name: value for name, value in fields.items()}


def _as_managed(spec: Json) -> Json:
    mode = spec.get("allocationMode") or managed.DELAYED
    return _without(spec, ("devices",)) | {"allocationMode": mode}


def _one_handle(allocation: Json) -> Json:
    rest = {name: value for name, value in allocation.items() if name != "resourceHandles"}
    match allocation.get("resourceHandles"):
        case None | []:
            return rest
        case [dict() as handle]:
            return rest | {"resourceHandle": handle.get("data")}
    raise bad_request("status.allocation.resourceHandles: at most one handle is supported")


def _list_handle(status: Json) -> Json:
    allocation = dict(status.get("allocation", {}))
    if "resourceHandle" not in allocation:
        return status
    handle = {"driverName": status.get("driverName"), "data": allocation.pop("resourceHandle")}
    return status | {"allocation": allocation | {"resourceHandles": [handle]}}


def _stored_group(spec: Json) -> Json:
    spec = _without(spec, ("podGroupTemplateRef",))
    if (mode := spec.pop("disruptionMode", None)) is not None:
        given = [name for name in _DISRUPTION_MODES if mode == {name: {}}]
        if not given:
            raise bad_request("spec.disruptionMode: must be {single: {}} or {all: {}}")
        spec["disruptionMode"] = _DISRUPTION_MODES[given[0]]
    if isinstance(reference := spec.get("workloadRef"), dict):
        del spec["workloadRef"]
        workload = _renamed(reference, "templateName", "podGroupTemplateName")
        spec["podGroupTemplateRef"] = {"workload": workload}
    return spec


def _later_group(spec: Json) -> Json:
    spec = dict(spec)
    mode = spec.pop("disruptionMode", None)
    if union := {name: dict[str, Any]() for name, was in _DISRUPTION_MODES.items() if was == mode}:
        spec["disruptionMode"] = union
    if isinstance(workload := spec.pop("podGroupTemplateRef", {}).get("workload"), dict):
        spec["workloadRef"] = _renamed(workload, "podGroupTemplateName", "templateName")
    return spec


def _renamed(fields: Json, old: str, new: str) -> Json:
    return {new if name == old else name: value for name, value in fields.items()}


def _each(value: Any, path: tuple[str, ...], convert: Callable[[Json], Json]) -> Any:
    if not path and isinstance(value, list):
        return [convert(item) if isinstance(item, dict) else item for item in value]
    if path and isinstance(value, dict) and path[0] in value:
        return value | {path[0]: _each(value[path[0]], path[1:], convert)}
    return value


def _wrap_request(request: Json) -> Json:
    exact = {name: request[name] for name in _EXACT if request.get(name) is not None}
    rest = {
        _MISPLACED + name if name == "exactly" else name: value
        for name, value in request.items()
        if name not in _EXACT
    }
    return rest | {"exactly": exact} if any(exact.values()) else rest


def _unwrap_request(request: Json) -> Json:
    rest = {name: value for name, value in request.items() if name != "exactly"}
    exact: Json = request.get("exactly", {"deviceClassName": ""})
    return rest | exact


def _unwrap_device(device: Json) -> Json:
    basic = device.get("basic") or {}
    rest = {n if n == "name" else _MISPLACED + n: value for n, value in device.items()}
    if not isinstance(basic, dict):
        return rest
    rest.pop(_MISPLACED + "basic", None)
    return basic | rest


def _wrap_device(device: Json) -> Json:
    return {"name": device["name"], "basic": {n: v for n, v in device.items() if n != "name"}}
