"""From a request to its handler: authentication, deadlines, and errors as `Status`."""

import hmac
import logging
import re

import anyio
from aiohttp import web

from moorage_claim_api import discovery, lists, openapi, responses
from moorage_claim_api.call import Call
from moorage_claim_api.catalog import Catalog
from moorage_claim_api.commander import Commander
from moorage_claim_api.console import routes as console
from moorage_claim_api.history import history
from moorage_claim_api.reading import Reading
from moorage_claim_api.watches import Watches
from moorage_claim_api.writes import Writes
from moorage_objects import refusals
from moorage_schemas._commands import Explain, Refusal, Renew
from moorage_schemas._kinds import KINDS
from moorage_schemas._meta import Key
from moorage_service.lifecycle import first_error
from moorage_store.errors import OutcomeUnknown, Unavailable
from moorage_store.history import History

_POD = r"/moorage/v1/namespaces/([-a-z0-9]+)/pods/([-.a-z0-9]+)"
_EXPLAIN = re.compile(f"{_POD}/explanation")
_RENEW = re.compile(f"{_POD}/lease")
_ABOUT_THE_API = re.compile(r"/version|/api(/[^/]+)?|/apis(/[^/]+){0,2}|/openapi/v3.*")
_GROUP = re.compile(r"/apis/([^/]+)")
_BUILT_IN_GROUPS = {kind.group for kind in KINDS.values()}
_CATALOG_SECONDS = 1
_DURATION = re.compile(r"(?:([0-9]{1,6})m(?!s))?(?:([0-9]{1,6}(?:\.[0-9]+)?)(m?s))?")
_GRACE = 0.25  # so that a write's own deadline, which knows its outcome, comes first
_UNKNOWN = "The outcome is unknown: it may still take effect, for up to 10 minutes"

logger = logging.getLogger(__name__)


class Routes:
    def __init__(
        self, commander: Commander, watches: Watches, admin_token: str, timeout: float
    ) -> None:
        self._commander = commander
        self._watches = watches
        self._reading: Reading = watches.reading
        self._catalog = Catalog(watches.reading)
        self._writes = Writes(commander, watches.reading)
        self._console = console.Console(watches.models, watches.reading.seq)
        self._admin_token = admin_token.encode()
        self._timeout = timeout

    async def handle(self, request: web.Request) -> web.StreamResponse:
        call = None
        try:
            if request.path in ("/livez", "/healthz", "/readyz"):
                problem = self._watches.feed.problem if request.path == "/readyz" else None
                return web.Response(
                    text="not ready" if problem else "ok", status=503 if problem else 200
                )
            if (file := console.static(request)) is not None:
                return file
            user = self._authenticate(request)
            if request.path.startswith(console.DATA):  # no deadline: a first picture takes time
                return await self._console.handle(request, None)
            seconds = self._seconds(request)
            deadline = anyio.current_time() + seconds
            if request.method == "GET" and (
                response := await self._own_route(request, user, deadline)
            ):
                return response
            if request.method == "POST" and (pod := _RENEW.fullmatch(request.path)):
                with anyio.fail_after(seconds):
                    await self._commander.tell(Renew(Key("Pod", *pod.groups())), user)
                return responses.json_response(responses.status("Success", 202, {}), 202)
            served = self._catalog.built_in
            if (group := _GROUP.match(request.path)) and group[1] not in _BUILT_IN_GROUPS:
                with anyio.fail_after(seconds):
                    served = await self._catalog.current()
            call = Call.of(request, user, deadline, served.by_path)
            if request.method == "GET" and call.flag("watch"):
                return await self._watches.serve(call)
            with anyio.fail_after(seconds + _GRACE):
                return await self._verb(call)
        except Exception as error:
            refusal = _refusal(first_error(error), request)
            return responses.json_response(responses.failure(refusal, call), refusal.code)

    def _authenticate(self, request: web.Request) -> str:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given = token.strip().encode(errors="replace")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given, self._admin_token):
            raise refusals.refused(401, "Unauthorized", "Unauthorized")
        if "Impersonate-User" in request.headers:
            raise refusals.refused(403, "Forbidden", "impersonation is not served")
        return "admin"

    def _seconds(self, request: web.Request) -> float:
        """A little less than the client's own limit, so that it hears why."""
        asked = _DURATION.fullmatch(request.query.get("timeout", ""))
        if not asked:
            return self._timeout
        seconds = 60 * int(asked[1] or 0) + float(asked[2] or 0) / (1000 if asked[3] == "ms" else 1)
        return min(0.8 * seconds or self._timeout, self._timeout)

    async def _own_route(
        self, request: web.Request, user: str, deadline: float
    ) -> web.Response | None:
        path = request.path.rstrip("/")
        if path == "/openapi/v2":
            return web.Response(body=openapi.EMPTY_V2, content_type=openapi.V2_MEDIA_TYPE)
        if _ABOUT_THE_API.fullmatch(path):
            served = self._catalog.built_in
            with anyio.move_on_after(_CATALOG_SECONDS):
                served = await self._catalog.latest_known()
            documents = served.openapi if path.startswith("/openapi") else served.discovery
            return responses.json_response(documents[path]) if path in documents else None
        if path == "/moorage/v1/history":
            with anyio.fail_after(deadline - anyio.current_time()):
                past, last = History(self._watches.models.database), await self._reading.seq()
                return responses.json_response(await history(past, request.query, last))
        if pod := _EXPLAIN.fullmatch(path):
            action = Explain(Key("Pod", *pod.groups()))
            outcome = await self._commander.submit(action, user, deadline, dry_run=True)
            return web.json_response(text=outcome.body)
        return None

    async def _verb(self, call: Call) -> web.Response:
        in_place = bool(call.namespace) == call.kind.namespaced
        match call.request.method, bool(call.name):
            case "POST", True if call.subresource == "eviction":
                return await self._writes.evict(call)
            case _ if call.subresource == "eviction":
                pass
            case "GET", True:
                return await lists.get(call, self._reading)
            case "GET", False:
                return await lists.list_objects(call, self._reading)
            case "POST", False if in_place:
                return await self._writes.create(call)
            case "PUT", True:
                return await self._writes.update(call)
            case "PATCH", True:
                return await self._writes.patch(call)
            case "DELETE", True if not call.subresource:
                return await self._writes.delete(call)
            case "DELETE", False if in_place and "deletecollection" in discovery.verbs(call.kind):
                return await self._writes.delete_collection(call)
        raise refusals.refused(
            405, "MethodNotAllowed", "the server does not allow this method here"
        )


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
