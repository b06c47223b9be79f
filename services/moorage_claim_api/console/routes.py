"""The console's files, which hold no data, and its data, for callers who were authenticated."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from datetime import UTC
from functools import cache, partial
from importlib import resources
from typing import NamedTuple

import msgspec
from aiohttp import web

from moorage_claim_api.console import changes, finding, fleet, queues
from moorage_claim_api.console.node import node
from moorage_claim_api.console.time_travel import Traveller
from moorage_claim_api.console.visibility import Visibility
from moorage_claim_api.console.work import Work
from moorage_claim_api.history import history, seq_at
from moorage_claim_api.responses import json_response
from moorage_objects import refusals
from moorage_schemas.meta import END, Json, Key
from moorage_service import typed_moments
from moorage_service.clock import now
from moorage_store.history import History
from moorage_store.read_models import ReadModels

PAGE = "/console/"
DATA = "/moorage/v1/console/"

_WITH_HISTORY = ("Pod", "Gang", "ResourceClaim", "Node", "Device")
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


class _Asked(NamedTuple):
    """One request for data, with the span of the read models and the seq that it is about."""

    query: Mapping[str, str]
    visibility: Visibility
    first: int
    at: int
    last: int


class Console:
    """Answers the page's requests for data from the read models.

    `last` tells how far those reach. `is_behind` tells whether they have lost touch with a live
    cell's ledger, and is None for a recording.
    """

    def __init__(
        self,
        models: ReadModels,
        last: Callable[[], Awaitable[int]],
        is_behind: Callable[[], bool] | None = None,
    ) -> None:
        self._models = models
        self._past = History(models.database)
        self._traveller = Traveller(models)
        self._work = Work(self._past)
        self._last = last
        self._is_behind = is_behind
        self._routes: dict[str, Callable[[_Asked], Awaitable[Json]]] = {
            "view": self._view,
            "history": self._history,
            "preemptions": self._preemptions,
            "chart": self._chart,
            "find": self._find,
            "moment": self._moment,
        }

    async def prepare(self) -> None:
        """Draw the latest picture now, so that the first page need not wait for it."""
        first, last = await self._models.base_seq(), await self._last()
        async with self._traveller.at(last, first, last):
            pass

    async def handle(
        self, request: web.Request, namespaces: Collection[str] | None
    ) -> web.Response:
        """Answer a caller who may see these namespaces, or with None all. Raises `Refused`."""
        if request.method != "GET":
            raise refusals.refused(405, "MethodNotAllowed", "the console only reads")
        if (route := request.path.removeprefix(DATA)) not in ("span", *self._routes):
            raise refusals.refused(404, "NotFound", "the console has no such route")
        first, last = await self._models.base_seq(), await self._last()
        at = await seq_at(self._past, request.query.get("at", ""), last)
        if at < first:
            raise refusals.bad_request(f"the history here starts at seq {first}")
        answer: Json = {"first": first, "last": last, "isLive": self._is_behind is not None}
        answer["isBehind"] = bool(self._is_behind and self._is_behind())
        if route != "span":
            asked = _Asked(request.query, Visibility(namespaces), first, at, last)
            answer |= await self._routes[route](asked)
        response = json_response(answer)
        response.headers.update(_HEADERS)
        return response

    async def _view(self, asked: _Asked) -> Json:
        """Return all that one view shows in one answer, so that it is all of the same moment."""
        query, visibility, first, at, last = asked
        team, name = query.get("team", ""), query.get("node", "")
        answer: Json = {"seq": at, "time": await self._time(at)}
        answer["recent"] = await changes.recent(self._past, first, at, visibility)
        async with self._traveller.at(at, first, last) as picture:
            answer |= fleet.totals(picture, visibility)
            answer["waiting"] = await self._work.waiting(picture, team, visibility)
            if (subject := _subject(query)).kind == "Gang" and visibility.sees(subject.namespace):
                answer["gang"] = await self._work.one(picture, subject, visibility)
            if query.get("view") == "work":
                return answer | {"running": self._work.running(picture, team, visibility)}
            if query.get("view") == "queues":
                return answer | {"queues": queues.tree(picture, visibility)}
            if query.get("state") == "misaligned":
                search = partial(fleet.misaligned, picture, visibility)
                answer["misaligned"] = await self._traveller.in_thread(search)
            answer["node"] = node(picture, name, visibility)
            revision, label = query.get("revision", ""), query.get("group")
            return answer | fleet.fleet_map(picture, revision, label, visibility)

    async def _history(self, asked: _Asked) -> Json:
        query, visibility, first, at, last = asked
        if (subject := _subject(query)).kind not in _WITH_HISTORY:
            raise refusals.bad_request(f"kind must be one of {', '.join(_WITH_HISTORY)}")
        if not visibility.sees(subject.namespace):
            raise refusals.refused(403, "Forbidden", "that namespace is another team's")
        answer: Json = msgspec.to_builtins(
            await history(self._past, query, last, visibility.namespaces)
        )
        if subject.kind == "Node":
            steps = answer["steps"]
            after = steps[0]["seq"] if answer["hasEarlier"] and steps else first
            steps += await changes.departures(self._past, subject.name, after, at, visibility)
            steps.sort(key=lambda step: step["seq"])
        return answer

    async def _preemptions(self, asked: _Asked) -> Json:
        team = asked.query.get("team", "")
        found = await changes.preemptions(self._past, asked.first, asked.at, team, asked.visibility)
        return {"preemptions": found, "span": changes.RECENT_SPAN}

    async def _chart(self, asked: _Asked) -> Json:
        name = asked.query.get("queue", "")
        return await queues.chart(self._past, name, asked.first, asked.last, asked.visibility)

    async def _find(self, asked: _Asked) -> Json:
        text = asked.query.get("text", "")
        async with self._traveller.at(asked.at, asked.first, asked.last) as picture:
            return {"found": await finding.find(picture, self._past, text, asked.visibility)}

    async def _moment(self, asked: _Asked) -> Json:
        """Return the seq of a typed moment. A recording's present is its last event."""
        present = now() if self._is_behind else await self._time(asked.last) or 0
        try:
            moment = typed_moments.read(asked.query.get("text", ""), present, UTC)
        except ValueError as error:
            raise refusals.bad_request(f"A moment {error}.") from None
        if moment.time != END.time:
            return {"seq": max(asked.first, await self._past.seq_at(moment.time, asked.last))}
        if not asked.first <= moment.seq <= asked.last:
            raise refusals.bad_request(f"The ledger has seqs {asked.first:,} to {asked.last:,}.")
        return {"seq": moment.seq}

    async def _time(self, seq: int) -> int | None:
        versions = await self._past.of_cell(seq, 1)
        return versions[0].time if versions else None


def _subject(query: Mapping[str, str]) -> Key:
    return Key(query.get("kind", ""), query.get("namespace", ""), query.get("name", ""))
