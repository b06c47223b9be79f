"""From a request to its handler: authentication, a seat, a deadline, and errors as `Status`."""

import logging
import math
import re
import time

import anyio
from aiohttp import web
from prometheus_client import Histogram

from moorage_claim_api import discovery, lists, openapi, responses, reviews
from moorage_claim_api.access import rights
from moorage_claim_api.access.users import User, Users
from moorage_claim_api.call import Call
from moorage_claim_api.catalog import Catalog, Served
from moorage_claim_api.commander import Commander
from moorage_claim_api.console import routes as console
from moorage_claim_api.fairness.gate import Gate
from moorage_claim_api.fairness.level import Rejected
from moorage_claim_api.own_routes import WITHOUT_DEADLINE, OwnRoutes
from moorage_claim_api.reading import Reading
from moorage_claim_api.watches import Watches
from moorage_claim_api.writes import Writes
from moorage_objects import refusals
from moorage_schemas.commands import Refusal
from moorage_schemas.kinds import CLOSED_GROUPS
from moorage_service.lifecycle import first_error
from moorage_store.errors import OutcomeUnknown, Unavailable

_ABOUT_THE_API = re.compile(r"/version|/api(/[^/]+)?|/apis(/[^/]+){0,2}|/openapi/v3.*")
_GROUP = re.compile(r"/apis/([^/]+)")
_CATALOG_SECONDS = 1
_DURATION = re.compile(r"(?:([0-9]{1,6})m(?!s))?(?:([0-9]{1,6}(?:\.[0-9]+)?)(m?s))?")
_GRACE = 0.25  # so that a write's own deadline, which knows its outcome, comes first
_UNKNOWN = "The outcome is unknown: it may still take effect, for up to 10 minutes"
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_REQUESTS = Histogram("moorage_api_request_seconds", "Time to answer a request", ["method", "code"])

logger = logging.getLogger(__name__)


class Routes:
    """Takes every request, and passes it to the handler for its path and verb."""

    def __init__(
        self, commander: Commander, watches: Watches, users: Users, gate: Gate, timeout: float
    ) -> None:
        self._watches = watches
        self._reading: Reading = watches.reading
        self._catalog = Catalog(watches.reading)
        self._writes = Writes(commander, watches.reading)
        self._own = OwnRoutes(commander, watches)
        self._console = console.Console(
            watches.models, watches.reading.seq, watches.feed.is_cut_off
        )
        self._users = users
        self._gate = gate
        self._timeout = timeout

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """Answer one request. Failures are answered as `Status` objects."""
        if request.path in ("/livez", "/healthz", "/readyz"):
            problem = self._watches.feed.problem if request.path == "/readyz" else None
            return web.Response(
                text="not ready" if problem else "ok", status=503 if problem else 200
            )
        if (file := console.static(request)) is not None:
            return file
        started = time.perf_counter()
        response = await self._serve(request)
        if "watch" not in request.query:
            method = request.method if request.method in _METHODS else "other"
            _REQUESTS.labels(method, response.status).observe(time.perf_counter() - started)
        return response

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        call = seat = None
        try:
            user, seconds = await self._authenticate(request), self._seconds(request)
            deadline = anyio.current_time() + seconds
            seat = await self._gate.enter(user, seconds)
            if request.path.startswith(console.DATA) and user.role != "node":
                if seat:
                    seat.release()  # it has no deadline: a first picture takes time
                return await self._console.handle(request, user.namespaces)
            with anyio.fail_after(deadline + _GRACE - anyio.current_time()) as in_time:
                if request.path in WITHOUT_DEADLINE:
                    in_time.deadline = math.inf
                if request.path.startswith("/moorage/"):
                    return await self._own.serve(request, user, deadline)
                if request.path in reviews.PATHS:
                    kinds = (await self._catalog.latest_known()).kinds
                    return await reviews.answer(request, user, kinds)
                if request.method == "GET" and (response := await self._about_the_api(request)):
                    return response
                call = Call.of(request, user, deadline, (await self._served(request)).by_path)
                verb = _authorised_verb(call)
                if verb != "watch":
                    return await self._act(verb, call)
                seq, in_time.deadline = await self._reading.seq(), math.inf
                return await self._watches.serve(call, seq, seat.release if seat else None)
        except Rejected as rejected:
            return responses.too_many_requests(rejected.retry_after)
        except Exception as error:
            refusal = _refusal(first_error(error), request)
            return responses.json_response(responses.failure(refusal, call), refusal.code)
        finally:
            if seat:
                seat.release()

    async def _authenticate(self, request: web.Request) -> User:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        user = None
        if scheme.lower() == "bearer":
            user = await self._users.with_token(token.strip())
        elif not scheme and (certificate := request.get_extra_info("peercert")):
            user = self._users.with_certificate(certificate)
        if user is None:
            raise refusals.refused(401, "Unauthorized", "Unauthorized")
        if "Impersonate-User" in request.headers:
            raise refusals.refused(403, "Forbidden", "impersonation is not served")
        return user

    def _seconds(self, request: web.Request) -> float:
        """Return a request's time: a little less than the client's limit, so that it hears why."""
        asked = _DURATION.fullmatch(request.query.get("timeout", ""))
        if not asked:
            return self._timeout
        seconds = 60 * int(asked[1] or 0) + float(asked[2] or 0) / (1000 if asked[3] == "ms" else 1)
        return min(0.8 * seconds or self._timeout, self._timeout)

    async def _about_the_api(self, request: web.Request) -> web.Response | None:
        path = request.path.rstrip("/")
        if path == "/openapi/v2":
            return web.Response(body=openapi.EMPTY_V2, content_type=openapi.V2_MEDIA_TYPE)
        if not _ABOUT_THE_API.fullmatch(path):
            return None
        served = self._catalog.built_in
        with anyio.move_on_after(_CATALOG_SECONDS):
            served = await self._catalog.latest_known()
        documents = served.openapi if path.startswith("/openapi") else served.discovery
        return responses.json_response(documents[path]) if path in documents else None

    async def _served(self, request: web.Request) -> Served:
        if (group := _GROUP.match(request.path)) and group[1] not in CLOSED_GROUPS:
            return await self._catalog.current()
        return self._catalog.built_in

    async def _act(self, verb: str, call: Call) -> web.Response:
        match verb:
            case "get":
                return await lists.get(call, self._reading)
            case "list":
                return await lists.list_objects(call, self._reading)
            case "create":
                return await (self._writes.evict if call.subresource else self._writes.create)(call)
            case "update":
                return await self._writes.update(call)
            case "patch":
                return await self._writes.patch(call)
            case "delete":
                return await self._writes.delete(call)
        return await self._writes.delete_collection(call)


def _authorised_verb(call: Call) -> str:
    verb, key, node = _verb(call), call.key, ""
    if verb is None:
        raise refusals.refused(
            405, "MethodNotAllowed", "the server does not allow this method here"
        )
    if verb in ("list", "watch") and call.user.role != "admin":
        scope = lists.selection_of(call).scope
        key, node = key._replace(name=scope.name), scope.node
    rights.check(call.user, verb, call.kind, key, call.subresource, node)
    return verb


def _verb(call: Call) -> str | None:
    in_place = bool(call.namespace) == call.kind.namespaced
    if call.subresource == "eviction":
        return "create" if call.request.method == "POST" else None
    match call.request.method, bool(call.name):
        case "GET", has_name:
            return "watch" if call.flag("watch") else "get" if has_name else "list"
        case "POST", False if in_place:
            return "create"
        case "PUT", True:
            return "update"
        case "PATCH", True:
            return "patch"
        case "DELETE", True if not call.subresource:
            return "delete"
        case "DELETE", False if in_place and "deletecollection" in discovery.verbs(call.kind):
            return "deletecollection"
    return None


def _refusal(error: BaseException, request: web.Request) -> Refusal:
    is_write = request.method != "GET"
    match error:
        case refusals.Refused():
            return error.refusal
        case OutcomeUnknown() if is_write:
            return Refusal(504, "Timeout", f"{error}. {_UNKNOWN}")
        case Unavailable():
            return Refusal(503, "ServiceUnavailable", str(error))
        case TimeoutError():
            return Refusal(504, "Timeout", "the request or the read models took too long")
        case RecursionError():
            return Refusal(400, "BadRequest", "the body is nested too deeply")
        case ConnectionError() | web.RequestPayloadError():
            return Refusal(400, "BadRequest", "the body did not arrive whole")
    logger.error("cannot serve %s %r", request.method, request.path, exc_info=error)
    return Refusal(500, "InternalError", "claim-api failed; its log says why")
