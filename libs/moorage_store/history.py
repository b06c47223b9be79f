"""Questions about the past. Those about one object are answered from an index."""

from collections.abc import Collection
from typing import NamedTuple

from moorage_ledger.cell import ALLOCATOR
from moorage_schemas.meta import Key
from moorage_store import columns
from moorage_store.database import Database
from moorage_store.read_models import SELECT_ABRIDGED, ReadModels, Version, unabridged

# The versions of the pods of some events, from each of those events on. It goes by their names.
_OF_PODS = """seq IN (SELECT later.seq FROM (
        SELECT kind, namespace, name, uid, seq FROM object_versions WHERE seq <= $1 AND {}
        ORDER BY seq DESC LIMIT $2) chosen
    JOIN object_versions later USING (kind, namespace, name, uid) WHERE later.seq >= chosen.seq)"""


class Holding(NamedTuple):
    """One device of one allocation, with the events that began and ended it."""

    device: str  # DRIVER/POOL/NAME
    allocated_seq: int
    released_seq: int | None


class History:
    """Answers questions about the past from the read models.

    A method that takes `through` and `limit` returns the newest `limit` items up to the seq
    `through`, newest first. Versions lack their large bodies until they have been through `whole`.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    async def base_seq(self) -> int:
        """Return the seq up to which versions are no history, since the others are archived."""
        return await ReadModels(self._database).base_seq()

    async def whole(self, version: Version) -> Version:
        """Return a version with both of its bodies, however large they are."""
        return await unabridged(self._database, version)

    async def of_cell(self, through: int, limit: int) -> list[Version]:
        """Return the versions of all objects."""
        return await self._newest("true", through, limit)

    async def of_object(self, key: Key, through: int, limit: int) -> list[Version]:
        """Return the versions of the objects that have had this key."""
        where = "kind = $3 AND namespace = $4 AND name = $5"
        return await self._newest(where, through, limit, *columns.key(key))

    async def of_namespaces(
        self, namespaces: Collection[str] | None, after: int, through: int, limit: int
    ) -> list[Version]:
        """Return the versions after a seq in these namespaces, or with None those of all.

        The rewrites of Queues' statuses, which follow every change, are left out.
        """
        names = sorted(map(columns.text, namespaces or ()))
        where = (
            f"seq > $3 AND NOT (kind = 'Queue' AND event = 'updated' AND sender = '{ALLOCATOR}')"
        )
        if namespaces is not None:
            where += (
                f" AND namespace IN ({', '.join(f'${4 + n}' for n in range(len(names))) or 'NULL'})"
            )
        return await self._newest(where, through, limit, after, *names)

    async def of_pods_with(
        self, text: str, namespace: str, through: int, limit: int
    ) -> list[Version]:
        """Return the versions of a namespace's pods that have this text, and perhaps others."""
        where = "kind = 'Pod' AND namespace = $3 AND CAST(body AS text) LIKE $4"
        pattern = "%" + columns.text(text).replace("\\", "_") + "%"
        return await self._newest(where, through, limit, columns.text(namespace), pattern)

    async def placements_on(self, node: str, through: int, limit: int) -> list[Version]:
        """Return the versions in which pods were placed on this node."""
        return await self._newest("event = 'pod-placed' AND node = $3", through, limit, node)

    async def of_pods_on(self, node: str, through: int, limit: int) -> list[Version]:
        """Return the later versions of the pods that were last placed on this node."""
        where = _OF_PODS.format("event = 'pod-placed' AND node = $3") + " AND event != 'pod-placed'"
        return await self._newest(where, through, limit, node)

    async def of_victims(self, after: int, through: int, limit: int) -> list[Version]:
        """Return the versions of the pods that were last chosen for preemption, after a seq."""
        where = _OF_PODS.format("seq > $3 AND reason = 'Preempted'")
        return await self._newest(where, through, limit, after)

    async def last_explained(self, pod: Key, through: int) -> Version | None:
        """Return the version in which a pod was last told why it waits."""
        where = "kind = $3 AND namespace = $4 AND name = $5 AND event = 'pod-waiting'"
        return next(iter(await self._newest(where, through, 1, *columns.key(pod))), None)

    async def of_device(self, name: str, where: str, through: int, limit: int) -> list[Holding]:
        """Return a device's allocations. `where` is DRIVER/POOL, POOL, or empty for any pool."""
        sql = """SELECT driver || '/' || pool || '/' || device, allocated_seq, released_seq
            FROM allocations WHERE device = $3 AND allocated_seq <= $1 {}
            ORDER BY allocated_seq DESC LIMIT $2"""
        narrowed = "AND (pool = $4 OR (driver = $5 AND pool = $6))" if where else ""
        pool = (where, *where.partition("/")[::2]) if where else ()
        rows = await self._database.fetch(sql.format(narrowed), through, limit, name, *pool)
        return [Holding(*row) for row in rows]

    async def devices_given(self, pod: Key, uid: str) -> list[str]:
        """Return every device that a pod has held, as DRIVER/POOL/NAME."""
        sql = """SELECT DISTINCT driver || '/' || pool || '/' || device FROM pod_devices
            WHERE namespace = $1 AND pod = $2 AND pod_uid = $3 ORDER BY 1"""
        return [row[0] for row in await self._database.fetch(sql, pod.namespace, pod.name, uid)]

    async def version(self, seq: int) -> Version | None:
        """Return the version that the event of this seq made, if the read models hold it."""
        rows = await self._database.fetch(f"{SELECT_ABRIDGED} WHERE seq = $1", seq)
        return Version(*rows[0]) if rows else None

    async def origin(self, command_id: str) -> Version | None:
        """Return the last event of the command that set a chain of decisions off."""
        sql = f"""{SELECT_ABRIDGED} WHERE command_id = $1 AND cause = ''
            AND seq > (SELECT max(base_seq) FROM checkpoint) ORDER BY seq DESC LIMIT 1"""
        rows = await self._database.fetch(sql, command_id)
        return Version(*rows[0]) if rows else None

    async def seq_at(self, time: int, last: int) -> int:
        """Return the last seq at or before a time, found by bisection up to the seq `last`."""
        sql = "SELECT time FROM object_versions WHERE seq <= $1 ORDER BY seq DESC LIMIT 1"
        low, high = 0, last
        while low < high:
            middle = (low + high + 1) // 2
            rows = await self._database.fetch(sql, middle)
            low, high = (middle, high) if not rows or rows[0][0] <= time else (low, middle - 1)
        return low

    async def _newest(self, where: str, through: int, limit: int, *values: object) -> list[Version]:
        sql = f"{SELECT_ABRIDGED} WHERE seq <= $1 AND {where} ORDER BY seq DESC LIMIT $2"
        return [Version(*row) for row in await self._database.fetch(sql, through, limit, *values)]
