"""A cell's objects at one moment, whether claim-api lists them or a ledger is replayed."""

from functools import partial
from typing import Protocol, TypeVar
from urllib.parse import quote

import msgspec

from moorage_cli import asking, sources
from moorage_cli.exits import BadInput
from moorage_cli.moments import as_parameter
from moorage_cli.progress import Progress
from moorage_client import ApiError, Client, Forbidden
from moorage_ledger.planning.trial import scratch
from moorage_ledger.scheduling.why_waiting import why_waiting
from moorage_ledger.state.state import State
from moorage_schemas.causes import render
from moorage_schemas.core import Pod
from moorage_schemas.custom import CustomResourceDefinition
from moorage_schemas.kinds import KINDS, Kind, defined_by
from moorage_schemas.meta import END, Json, Key, Moment, Object
from moorage_service.recording import Recording, fold

V = TypeVar("V", bound=Object)


class Archived(BadInput):
    """The cell no longer has the moment that was asked for."""


class Lookup(Protocol):
    """Finds objects as they stood at one moment."""

    namespace: str  # the one that was asked about
    seq: int | None  # None for the present
    notes: list[str]  # what the user should know about the answers

    async def documents(self, kind: Kind, namespace: str = "", name: str = "") -> list[Json]:
        """Return the objects of a kind. An empty namespace or name does not narrow them."""

    async def explanation(self, pod: Key) -> str:
        """Return why a pod waits with that moment's numbers, or "" if only the record can tell."""


async def views(lookup: Lookup, view: type[V], namespace: str = "", name: str = "") -> list[V]:
    """Return objects of the kind that this struct is a view of."""
    documents = await lookup.documents(KINDS[view.__name__], namespace, name)
    return [msgspec.convert(document, view) for document in documents]


def custom_kinds(source: asking.Source, at: Moment | None) -> list[Kind]:
    """Return the kinds that a cell's own definitions add."""

    async def read(recording: Recording) -> list[CustomResourceDefinition]:
        return await views(await replayed(recording, "", at), CustomResourceDefinition)

    async def ask(client: Client) -> list[CustomResourceDefinition]:
        return await views(await served(client, "", None), CustomResourceDefinition)

    return list(map(defined_by, source.read(read) if source.is_ledger else source.ask(ask)))


async def replayed(recording: Recording, namespace: str | None, at: Moment | None) -> Lookup:
    """Return a lookup in the state that a ledger has at a moment, by default its last."""
    with Progress("Replaying") as progress:
        state = await recording.start(at or END)
        sources.check_start(state, at or END)
        with state.catching_up():
            async for record in sources.records(recording, state.seq, at or END, progress):
                fold(state, record)
    return _Replayed(state, namespace or "default")


async def served(client: Client, namespace: str | None, at: Moment | None) -> Lookup:
    """Return a lookup that asks claim-api about a moment, by default the present."""
    seq = None
    if at:
        any_pod = Key("Pod", namespace or client.namespace, "any")  # each answer names its seq
        query = any_pod._asdict() | {"at": as_parameter(at), "limit": 1}
        answer = await client.request("GET", "/moorage/v1/history", query=query)
        if (seq := answer["seq"]) < answer.get("archivedThrough", 0):
            raise Archived("that moment is archived: add --archive")
    return _Served(client, namespace or client.namespace, seq)


class _Replayed:
    def __init__(self, state: State, namespace: str) -> None:
        self.namespace = namespace
        self.seq: int | None = state.seq
        self.notes: list[str] = []
        self._state, self._objects = state, state.objects

    async def documents(self, kind: Kind, namespace: str = "", name: str = "") -> list[Json]:
        if name:
            keys = self._objects.keys() & {Key(kind.name, namespace, name)}
        else:
            keys = {k for k in self._objects if k.kind == kind.name and namespace in ("", k[1])}
        return [self._objects[key].document() for key in sorted(keys)]

    async def explanation(self, pod: Key) -> str:
        view = self._objects[pod].view
        assert isinstance(view, Pod)
        return render(why_waiting(scratch(self._state), pod, view))


class _Served:
    def __init__(self, client: Client, namespace: str, seq: int | None) -> None:
        self.namespace = namespace
        self.seq = seq
        self.notes: list[str] = []
        self._get = partial(client.request, "GET")

    async def documents(self, kind: Kind, namespace: str = "", name: str = "") -> list[Json]:
        if self.seq == 0:
            return []
        root = f"/{'apis' if kind.group else 'api'}/{kind.api_version()}"
        within = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        query = {"fieldSelector": f"metadata.name={name}" if name else None}
        if self.seq:
            query |= {"resourceVersion": str(self.seq), "resourceVersionMatch": "Exact"}
        try:
            return list((await self._get(f"{root}{within}/{kind.plural}", query=query))["items"])
        except Forbidden:
            if namespace or not kind.namespaced:
                raise
        self.notes.append(f"only the pods and claims of the namespace {self.namespace} are shown")
        return await self.documents(kind, self.namespace, name)

    async def explanation(self, pod: Key) -> str:
        if self.seq is not None:
            self.notes.append("the numbers are as they were when the cause was recorded")
            return ""
        path = f"/moorage/v1/namespaces/{quote(pod.namespace)}/pods/{pod.name}/explanation"
        try:
            return str((await self._get(path))["explanation"])
        except ApiError as error:
            self.notes.append(f"this is as it was recorded; the allocator was not reached: {error}")
            return ""
