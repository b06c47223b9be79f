"""The client's exceptions, and how a server's answer becomes one."""

from contextlib import suppress

import msgspec

from moorage_client._resource import Object


class ClientError(Exception):
    """The base of every error that the client raises."""


class ConfigError(ClientError):
    """The kubeconfig or the credentials that it names cannot be used."""


class Unreachable(ClientError):
    """No usable answer came in time. A write may or may not have taken effect."""


class ApiError(ClientError):
    """The server said no. `status` is its whole `Status` object."""

    def __init__(self, status: Object) -> None:
        super().__init__(status)
        self.status = status
        self.code: int = status.get("code") or 500
        self.reason: str = status.get("reason") or ""
        self.message: str = status.get("message") or f"the server answered {self.code}"
        self.retry_after: float | None = (status.get("details") or {}).get("retryAfterSeconds")

    def __str__(self) -> str:
        return self.message


class Invalid(ApiError):
    """400 or 422: the same request will never succeed."""


class Unauthorized(ApiError):
    """The server does not know who is calling (401)."""


class Forbidden(ApiError):
    """The caller may not do that (403)."""


class NotFound(ApiError):
    """There is no such object or resource (404)."""


class Conflict(ApiError):
    """409: the object has changed, or a precondition failed."""


class AlreadyExists(Conflict):
    """The name is taken (409)."""


class Gone(ApiError):
    """The resource version is too old (410)."""


class TooManyRequests(ApiError):
    """429, when waiting as told would pass the deadline."""


_BY_CODE: dict[int, type[ApiError]] = {
    400: Invalid,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    422: Invalid,
    429: TooManyRequests,
}


def from_status(status: Object) -> ApiError:
    """Return the exception that stands for a `Status` object."""
    if status.get("reason") == "AlreadyExists":
        return AlreadyExists(status)
    return _BY_CODE.get(status.get("code", 500), ApiError)(status)


def from_response(code: int, body: bytes, retry_after: str) -> ApiError:
    """Return the exception that stands for a failed response, be its body a `Status` or not."""
    status: Object = {}
    with suppress(msgspec.DecodeError):
        status = msgspec.json.decode(body, type=Object)
    if status.get("kind") != "Status":  # a proxy's page, or a route outside the API
        text = body[:300].decode(errors="replace").strip()
        status = {"kind": "Status", "message": text and f"the server answered {code}: {text}"}
    error = from_status(status | {"code": code})
    if retry_after.isdecimal():
        error.retry_after = int(retry_after)
    return error
