"""An async client for claim-api and kube-apiserver alike. Objects are plain JSON dicts.

Import everything from here. The modules behind it, in reading order:
    _client       `Client`, with a method for each verb
    _resource     `Resource`, and the URL paths of its objects
    _errors       an exception for each way to fail
    _watch        paged lists, and list-then-watch as one stream
    _transport    HTTP, with deadlines and retries
    _kubeconfig   finds the server and the user
    _credentials  turns that user into headers and a TLS context
"""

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
