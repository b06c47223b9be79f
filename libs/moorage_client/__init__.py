"""An async client for claim-api and kube-apiserver alike. Objects are plain JSON dicts."""

from moorage_client._client import Client
from moorage_client._errors import (
    AlreadyExists,
    ApiError,
    ClientError,
    ConfigError,
    Conflict,
    Forbidden,
    Gone,
    Invalid,
    NotFound,
    TooManyRequests,
    Unauthorized,
    Unreachable,
)
from moorage_client._resource import Object, Resource
from moorage_client._watch import Changed, Deleted, Interrupted, Listed, Resumed, WatchEvent

__all__ = [
    "AlreadyExists",
    "ApiError",
    "Changed",
    "Client",
    "ClientError",
    "ConfigError",
    "Conflict",
    "Deleted",
    "Forbidden",
    "Gone",
    "Interrupted",
    "Invalid",
    "Listed",
    "NotFound",
    "Object",
    "Resource",
    "Resumed",
    "TooManyRequests",
    "Unauthorized",
    "Unreachable",
    "WatchEvent",
]
