"""The console's files, which hold no data, and its data, for callers who were authenticated."""

from collections.abc import Awaitable, Callable, Collection
from functools import cache
from importlib import resources

import msgspec
from aiohttp import web

from moorage_claim_api.console.fleet import fleet
from moorage_claim_api.console.node import node
from moorage_claim_api.console.time_travel import Traveller
from moorage_claim_api.console.visibility import Visibility
from moorage_claim_api.history import history, seq_at
from moorage_claim_api.responses import json_response
from moorage_objects import refusals
from moorage_schemas.commands import Settings
from moorage_schemas.meta import Json
from moorage_store.history import History
from moorage_store.projection import SETTINGS
from moorage_store.read_models import ReadModels

PAGE = "/console/"
DATA = "/moorage/v1/console/"

_RECENT = 30
_WITH_HISTORY = ("Pod", "ResourceClaim", "Node", "Device")
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def static(request: web.Request) -> web.Response | None:
    """Answer a request for one of the page's files, or return None for any other request."""
    if request.method not in ("GET", "HEAD") or not f"{request.path}/".startswith(PAGE):
        return None
    if not request.path.startswith(PAGE):
        return web.Response(status=302, headers={"Location": "console/"})
    name = request.path.removeprefix(PAGE) or "index.html"
    if name not in _files():
        return web.Response(status=404, text="the console has no such file", headers=_HEADERS)
    media_type = _TYPES[name.rpartition(".")[2]]
    return web.Response(text=_files()[name], content_type=media_type, headers=_HEADERS)


@cache
def _files() -> dict[str, str]:
    found = (resources.files("moorage_claim_api.console") / "static").iterdir()
    return {f.name: f.read_text("utf-8") for f in found if f.name.rpartition(".")[2] in _TYPES}


class Console:
    """Answers the page's requests for data from the read models.

    `last` tells how far those reach.
    """

    def __init__(
        self,
        models: ReadModels,
        last: Callable[[], Awaitable[int]],
        *,
        is_live: bool = True,
    ) -> None:
        self._models = models
        self._past = History(models.database)
        self._traveller = Traveller(models)
        self._last = last
        self._is_live = is_live

    async def handle(
        self, request: web.Request, namespaces: Collection[str] | None
    ) -> web.Response:
        """Answer a caller who may see these namespaces, or with None all. Raises `Refused`."""
        if request.method != "GET":
            raise refusals.refused(405, "MethodNotAllowed", "the console only reads")
        last, visibility = await self._last(), Visibility(namespaces)
        first = await self._models.base_seq()
        at = await seq_at(self._past, request.query.get("at", ""), last)
        if at < first:
            raise refusals.bad_request(f"the recording starts at seq {first}")
        answer: Json = {"first": first, "last": last, "isLive": self._is_live}
        match request.path.removeprefix(DATA):
            case "span":
                pass
            case "view":
                answer |= await self._view(request, at, first, last, visibility)
            case "history":
                answer |= await self._history(request, last, visibility)
            case _:
                raise refusals.refused(404, "NotFound", "the console has no such route")
        response = json_response(answer)
        response.headers.update(_HEADERS)
        return response

    async def _view(
        self, request: web.Request, at: int, first: int, last: int, visibility: Visibility
    ) -> Json:
        """Return the fleet and one node in one answer, so that both are of the same moment."""
        configured = await self._past.of_object(SETTINGS, at, 1)
        settings = msgspec.json.decode(configured[0].body if configured else "{}", type=Settings)
        versions = await self._past.of_cell(at, _RECENT)
        recent = [
            {"seq": v.seq, "event": v.event, "kind": v.kind, "namespace": v.namespace}
            | {"name": v.name, "node": v.node}
            for v in versions
            if v.kind in _WITH_HISTORY and v.seq > first and visibility.sees(v.namespace)
        ]
        async with self._traveller.at(at, first, last) as picture:
            return fleet(picture, request.query.get("revision", ""), visibility) | {
                "seq": at,
                "time": versions[0].time if versions else None,
                "policy": settings.policy,
                "recent": recent,
                "node": node(
                    picture, request.query.get("node", ""), settings.locality_aliases, visibility
                ),
            }

    async def _history(self, request: web.Request, last: int, visibility: Visibility) -> Json:
        if request.query.get("kind") not in _WITH_HISTORY:
            raise refusals.bad_request(f"kind must be one of {', '.join(_WITH_HISTORY)}")
        if not visibility.sees(request.query.get("namespace", "")):
            raise refusals.refused(403, "Forbidden", "that namespace is another team's")
        return await history(self._past, request.query, last, visibility.namespaces)
