"""Conversion between a kind's served versions and its stored one.

In `resource.k8s.io/v1beta1` a request has no `exactly` around its fields, and a device has `basic`
around all but its name. A NodeResourceTopology of `v1alpha1` has no attributes.
"""

import re
from collections.abc import Callable
from typing import Any

from moorage_schemas._kinds import Kind
from moorage_schemas._meta import Json
from moorage_topology import nrt

_EXACT = (
    "deviceClassName",
    "selectors",
    "allocationMode",
    "count",
    "adminAccess",
    "tolerations",
    "capacity",
)
_LISTS = {
    "ResourceClaim": ("spec", "devices", "requests"),
    "ResourceClaimTemplate": ("spec", "spec", "devices", "requests"),
    "ResourceSlice": ("spec", "devices"),
}
_MISPLACED = "\0"  # marks a field of the stored layout that v1beta1 does not have there


def has_own_layout(kind: Kind, version: str) -> bool:
    return version == "v1beta1" and kind.name in _LISTS


def to_stored(document: Json, kind: Kind, version: str) -> Json:
    """Takes a document that has not been checked yet, and leaves its faults for the check."""
    document = document | {"apiVersion": kind.api_version(), "kind": kind.name}
    if kind.name == "NodeResourceTopology":
        return nrt.convert(document, kind.versions[0])
    if not has_own_layout(kind, version):
        return document
    convert = _unwrap_device if kind.name == "ResourceSlice" else _wrap_request
    converted: Json = _each(document, _LISTS[kind.name], convert)
    return converted


def from_stored(document: Json, kind: Kind, version: str) -> Json:
    document = document | {"apiVersion": kind.api_version(version)}
    if kind.name == "NodeResourceTopology":
        return nrt.convert(document, version)
    if not has_own_layout(kind, version):
        return document
    convert = _wrap_device if kind.name == "ResourceSlice" else _unwrap_request
    converted: Json = _each(document, _LISTS[kind.name], convert)
    return converted


def as_written(text: str, kind: Kind, version: str) -> str:
    """Text about a stored object, with its field paths as that version spells them."""
    if not has_own_layout(kind, version):
        return text
    if kind.name == "ResourceSlice":
        text = re.sub(rf"(spec\.devices\[\d+\])\.(?!name\b|{_MISPLACED})", r"\1.basic.", text)
    return re.sub(r"(requests\[\d+\])\.exactly\b", r"\1", text).replace(_MISPLACED, "")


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
