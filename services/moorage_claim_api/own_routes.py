"""The routes under `/moorage/v1`, which Kubernetes does not have."""

import re
from collections.abc import Mapping

import msgspec
from aiohttp import web

from moorage_claim_api import responses
from moorage_claim_api.access import rights
from moorage_claim_api.access.users import User
from moorage_claim_api.commander import Commander
from moorage_claim_api.history import history, is_namespaced
from moorage_claim_api.unserved import no_such_route
from moorage_claim_api.usage import Accounting
from moorage_claim_api.watches import Watches
from moorage_objects import refusals
from moorage_schemas.causes import conditions
from moorage_schemas.causes.value import Readers
from moorage_schemas.commands import Explain, Renew
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Key
from moorage_store.history import History

_USAGE = "/moorage/v1/usage"
_AVAILABILITY = "/moorage/v1/availability"
# Their work follows the size of the cell. It ends when the caller goes, who has a seat until then.
WITHOUT_DEADLINE = (_USAGE, _AVAILABILITY)
_OF_POD = re.compile(r"/moorage/v1/namespaces/([-a-z0-9]+)/pods/([-.a-z0-9]+)/(explanation|lease)")


class OwnRoutes:
    def __init__(self, commander: Commander, watches: Watches) -> None:
        self._commander = commander
        self._reading = watches.reading
        self._past = History(watches.models.database)
        self._accounting = Accounting(watches.models, watches.reading)

    async def serve(self, request: web.Request, user: User, deadline: float) -> web.StreamResponse:
        if user.role == "node":
            raise refusals.refused(403, "Forbidden", "a node reads only its own pods and claims")
        if (request.method, request.path) == ("GET", "/moorage/v1/history"):
            _check_history(user, request.query)
            return responses.json_response(
                await history(self._past, request.query, await self._reading.seq(), user.namespaces)
            )
        if (request.method, request.path) == ("GET", _USAGE):
            statement = await self._accounting.usage(request.query, user.namespaces)
            return responses.json_response(statement)
        if (request.method, request.path) == ("GET", _AVAILABILITY):
            counts = msgspec.to_builtins(await self._accounting.availability())
            return responses.json_response(counts | {"namespaces": sorted(user.namespaces or ())})
        if not (route := _OF_POD.fullmatch(request.path)):
            raise no_such_route(request.method, request.path)
        key = Key("Pod", route[1], route[2])
        match request.method, route[3]:
            case "GET", "explanation":
                rights.check(user, "get", KINDS["Pod"], key)
                outcome = await self._commander.submit(
                    Explain(key), user.name, deadline, dry_run=True
                )
                return web.json_response({"explanation": explained(outcome.body, user.namespaces)})
            case "POST", "lease":
                rights.check(user, "create", KINDS["Pod"], key, "lease")
                await self._commander.tell(Renew(key), user.name)
                return responses.json_response(responses.status("Success", 202, {}), 202)
        raise no_such_route(request.method, request.path)


def explained(body: str, readers: Readers) -> str:
    """Return the allocator's answer to `Explain` as these readers may see it."""
    answer = msgspec.json.decode(body)
    return conditions.told(answer | {"message": answer["explanation"]}, readers)


def _check_history(user: User, query: Mapping[str, str]) -> None:
    key = Key(query.get("kind", ""), query.get("namespace", ""), query.get("name", ""))
    if user.namespaces is None or not any(key):  # a span is narrowed to the tenant's namespaces
        return
    if not (is_namespaced(key.kind) and key.namespace in user.namespaces):
        raise refusals.forbidden(key, "a tenant sees only its own history")
