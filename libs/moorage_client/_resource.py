"""Resources, and the URL paths of their objects."""

from typing import Any
from urllib.parse import quote

from msgspec import Struct

Object = dict[str, Any]


class Resource(Struct, frozen=True):
    """A collection in the API, such as `Resource("resource.k8s.io/v1", "resourceclaims")`."""

    api_version: str
    plural: str


def version_path(resource: Resource) -> str:
    """Return the path of a resource's group and version, such as `/api/v1`."""
    group, _, version = resource.api_version.rpartition("/")
    return f"/apis/{_segment(group)}/{_segment(version)}" if group else f"/api/{_segment(version)}"


def collection_path(resource: Resource, namespace: str | None) -> str:
    """Return the path of a resource's objects, in one namespace or in all."""
    scope = f"/namespaces/{_segment(namespace)}" if namespace else ""
    return f"{version_path(resource)}{scope}/{_segment(resource.plural)}"


def object_path(
    resource: Resource, namespace: str | None, name: str, subresource: str | None = None
) -> str:
    """Return the path of one object, or of one of its subresources."""
    path = f"{collection_path(resource, namespace)}/{_segment(name)}"
    return f"{path}/{_segment(subresource)}" if subresource else path


def _segment(text: str) -> str:
    # An empty name would turn a request for one object into one for its whole collection.
    if text in ("", ".", "..") or "/" in text:
        raise ValueError(f"{text!r} cannot be a name in the API")
    return quote(text, safe=":")
