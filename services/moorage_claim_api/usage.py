"""The routes `/moorage/v1/usage` and `/moorage/v1/availability`, which read many objects."""

from collections.abc import Collection, Mapping
from typing import cast, get_args

import anyio
import msgspec

from moorage_claim_api.history import seq_at
from moorage_claim_api.reading import Reading
from moorage_ledger.state.state import view_of
from moorage_ledger.usage.availability import COUNTED, Availability, Census
from moorage_ledger.usage.meter import METERED, Meter
from moorage_ledger.usage.totals import Grouping, Statement
from moorage_objects import refusals
from moorage_schemas.commands import Settings
from moorage_schemas.meta import Key, milliseconds, timestamp
from moorage_service.clock import now
from moorage_service.lifecycle import Pacer
from moorage_store.history import History
from moorage_store.projection import SETTINGS
from moorage_store.read_models import ReadModels, Scope


class Accounting:
    """Adds up the read models for callers who may not list all that the sums depend on."""

    def __init__(self, models: ReadModels, reading: Reading) -> None:
        self._models = models
        self._reading = reading
        self._past = History(models.database)
        self._counting = anyio.Lock()  # so that one copy of the fleet is in memory at a time
        self._counted: tuple[int, Availability] | None = None

    async def usage(
        self, query: Mapping[str, str], namespaces: Collection[str] | None
    ) -> Statement:
        """Return the usage of these namespaces, or with None of all. Raises `Refused`."""
        if (by := query.get("by") or "namespace") not in get_args(Grouping):
            raise refusals.bad_request(f"by must be one of {', '.join(get_args(Grouping))}")
        last, base = await self._reading.seq(), await self._models.base_seq()
        first, since = await self._moment(query.get("since") or str(base), last, "since")
        through, until = await self._moment(query.get("until", ""), last, "until")
        if min(first, through) < base:
            raise refusals.bad_request(f"the history up to seq {base} is archived: add --archive")
        if through < first or (until < since and query.get("since")):
            ends = f"{timestamp(until)}, before it starts at {timestamp(since)}"
            raise refusals.bad_request(f"the span ends at {ends}")

        def is_metered(kind: str, namespace: str) -> bool:
            return kind in METERED and (namespaces is None or namespace in ("", *namespaces))

        meter, pacer = Meter(cast(Grouping, by)), Pacer()
        for kind in METERED:
            async for namespace, name, body in self._models.objects(Scope(kind), first):
                if is_metered(kind, namespace):
                    meter.see(since, Key(kind, namespace, name), body)
                await pacer.pace()
        meter.start(min(since, until))
        async for versions in self._models.changes(first, through):
            for version in versions:
                if is_metered(version.kind, version.namespace):
                    key = Key(version.kind, version.namespace, version.name)
                    meter.see(
                        version.time, key, None if version.event == "deleted" else version.body
                    )
                await pacer.pace()
        await self._reading.check_kept(first)
        return meter.stop(until)

    async def availability(self) -> Availability:
        """Return what the fleet has now, and how much of that is taken."""
        async with self._counting:
            seq = await self._reading.seq()
            if self._counted is None or self._counted[0] != seq:
                self._counted = seq, await self._count(seq)
            return self._counted[1]

    async def _count(self, seq: int) -> Availability:
        configured = await self._past.of_object(SETTINGS, seq, 1)
        settings = msgspec.json.decode(configured[0].body if configured else "{}", type=Settings)
        census, pacer = Census(in_cluster=settings.mode == "in-cluster"), Pacer()
        for kind in COUNTED:
            async for namespace, name, body in self._models.objects(Scope(kind), seq):
                census.add(kind, view_of(Key(kind, namespace, name), body.encode()))
                await pacer.pace()
        return await anyio.to_thread.run_sync(census.availability)

    async def _moment(self, at: str, last: int, parameter: str) -> tuple[int, int]:
        """Return the seq and the time of a moment, which is the present if `at` is empty."""
        seq = await seq_at(self._past, at, last, parameter)
        if at and not at.isdecimal():
            return seq, milliseconds(at)
        versions = await self._past.of_cell(max(seq, 1), 1)
        time = versions[0].time if versions else 0
        return seq, time if at else max(time, now())
