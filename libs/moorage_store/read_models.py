"""Objects by version and allocations over time, in SQL that both databases speak."""

from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

from moorage_schemas.events import Record
from moorage_schemas.meta import Key
from moorage_store import columns, projection
from moorage_store.database import Database, Row, Session, Statement
from moorage_store.errors import Unavailable, Unusable
from moorage_store.log import BATCH_BYTES

# Tables that are being restored, or were restored over others, give no row or several.
_SOUND_CHECKPOINT = "checkpoint WHERE seq = (SELECT coalesce(max(seq), 0) FROM object_versions)"
_CHECKPOINT = f"""SELECT seq, position, command_id, (SELECT count(*) FROM checkpoint)
    FROM {_SOUND_CHECKPOINT}"""
# If the checkpoint is not where the projector left it, the null fails the whole transaction.
_MOVE = """UPDATE checkpoint SET position = $2, command_id = $3,
    seq = CASE WHEN seq = $4 AND command_id = $5 THEN CAST($1 AS bigint) END"""
# A query for many rows gives '' for a large body, which is then fetched when its turn comes.
_SMALL_BODY = "CASE WHEN length(CAST(body AS text)) > 16384 THEN '' ELSE CAST(body AS text) END"
_COLUMNS = """SELECT v.seq, v.kind, v.namespace, v.name, v.uid, v.node, v.event, v.time,
    v.command_id, v.cause, v.sender, v.reason, v.message, v.warning,
    {body}, (SELECT {body} FROM object_versions WHERE seq = v.previous) FROM object_versions v"""
SELECT_ABRIDGED = _COLUMNS.format(body=_SMALL_BODY)
_SELECT_WHOLE = _COLUMNS.format(body="body")
_ROWS = 1000
_LOOKUP_WIDTH = 32


class Checkpoint(NamedTuple):
    """The last record that was projected: its last seq, its place in the log, and its command."""

    seq: int
    position: int
    command_id: str

    @classmethod
    def after(cls, record: Record, position: int) -> "Checkpoint":
        """Return the checkpoint that is reached once this record has been projected."""
        return cls(record.last_seq, position, columns.identifier(record.command.id))


class Version(NamedTuple):
    """One event of the ledger, and the object as that event left it."""

    seq: int
    kind: str
    namespace: str
    name: str
    uid: str
    node: str
    event: str
    time: int
    command_id: str
    cause: str
    sender: str
    reason: str | None  # set where a Kubernetes Event is derived from it
    message: str | None
    warning: bool
    body: str
    previous_body: str | None

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        return len(self.body) + len(self.previous_body or "") + len(self.message or "")


class Listed(NamedTuple):
    """One object of a list, with its JSON as `body`."""

    namespace: str
    name: str
    body: str


class Scope(NamedTuple):
    """What the database can narrow a list by. An empty field does not narrow it."""

    kind: str
    namespace: str = ""
    name: str = ""
    node: str = ""


class ReadModels:
    """Reads objects and their changes from a database, at any seq that has been projected."""

    def __init__(self, database: Database) -> None:
        self.database = database

    async def seq(self) -> int:
        """Return the seq of the last event that has been projected."""
        return (await self.checkpoint()).seq

    async def checkpoint(self) -> Checkpoint:
        """Return the last record that has been projected."""
        return Checkpoint(*_sound(await self.database.fetch(_CHECKPOINT)))

    async def base_seq(self) -> int:
        """Return the seq after which history is whole, which is 0 unless some is archived.

        It rises before anything is removed, so ask after a read whether that read can be trusted.
        """
        sql = "SELECT base_seq, (SELECT count(*) FROM checkpoint) FROM checkpoint"
        return int(_sound(await self.database.fetch(sql))[0])

    async def get(self, key: Key) -> tuple[int, str | None]:
        """Return the seq that the projection has reached, and the object's body if it exists."""
        sql = f"""SELECT seq,
                (SELECT body FROM objects WHERE kind = $1 AND namespace = $2 AND name = $3),
                (SELECT count(*) FROM checkpoint)
            FROM {_SOUND_CHECKPOINT}"""
        seq, body = _sound(await self.database.fetch(sql, *columns.key(key)))
        return seq, body

    async def objects(
        self, scope: Scope, at: int, after: tuple[str, str] = ("", "")
    ) -> AsyncGenerator[Listed, None]:
        """Yield objects as they stood at the seq `at`, ordered by namespace and name.

        They start after the namespace and name `after`.
        """
        while True:
            page = await self._page(scope, at, after)
            for namespace, name, seq, body in page:
                yield Listed(namespace, name, body or (await fetch_whole(self.database, seq)).body)
            if len(page) < _ROWS:
                return
            after = page[-1][0], page[-1][1]

    async def _page(self, scope: Scope, at: int, after: tuple[str, str]) -> Sequence[Row]:
        arguments: list[object] = [at, *after, _ROWS]
        narrowed = _narrowed(scope, arguments) + " AND (v.namespace, v.name) > ($2, $3)"
        # Those unchanged since, and the versions that later changes replaced. The cost follows
        # the page and the changes since, not the length of the history.
        sql = f"""SELECT * FROM (
                SELECT namespace, name, seq, {_SMALL_BODY} FROM objects v WHERE seq <= $1 {narrowed}
                ORDER BY namespace, name LIMIT $4) unchanged
            UNION ALL
                SELECT v.namespace, v.name, v.seq, {_SMALL_BODY}
                FROM (SELECT seq, previous FROM object_versions) later
                JOIN object_versions v ON v.seq = later.previous
                WHERE later.seq > $1 AND later.previous <= $1 {narrowed}
            ORDER BY namespace, name LIMIT $4"""
        return await self.database.fetch(sql, *arguments)

    async def changes(
        self, after: int, through: int, kind: str = ""
    ) -> AsyncGenerator[list[Version], None]:
        """Yield the versions after one seq and through another, in order, of one kind or all.

        They come in batches that are bounded in count and in bytes, and may be empty.
        """
        for start in range(after, through, _ROWS):
            arguments: list[object] = [start, min(through, start + _ROWS)]
            narrowed = _narrowed(Scope(kind), arguments)
            sql = f"{SELECT_ABRIDGED} WHERE seq > $1 AND seq <= $2 {narrowed} ORDER BY seq"
            batch, size = list[Version](), 0
            for row in await self.database.fetch(sql, *arguments):
                if size >= BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
                batch.append(version := await unabridged(self.database, Version(*row)))
                size += version.size
            yield batch

    async def notices(
        self, scope: Scope, since: int, after: int, at: int
    ) -> AsyncGenerator[Version, None]:
        """Yield the versions since a time from which Kubernetes Events are derived, in order."""
        while True:
            arguments: list[object] = [since, after, at, _ROWS]
            sql = f"""{SELECT_ABRIDGED}
                WHERE reason IS NOT NULL AND time > $1 AND seq > $2 AND seq <= $3
                {_narrowed(scope, arguments)} ORDER BY seq LIMIT $4"""
            rows = await self.database.fetch(sql, *arguments)
            for row in rows:
                yield await unabridged(self.database, Version(*row))
            if len(rows) < _ROWS:
                return
            after = rows[-1][0]


async def unabridged(database: Database, version: Version) -> Version:
    """Return a version of `SELECT_ABRIDGED` with the large bodies that the query left out."""
    is_whole = "" not in (version.body, version.previous_body)
    return version if is_whole else await fetch_whole(database, version.seq)


async def fetch_whole(database: Database, seq: int) -> Version:
    """Return the version that the event of this seq made. Raises `Unavailable` if it is missing."""
    if not (rows := await database.fetch(f"{_SELECT_WHOLE} WHERE seq = $1", seq)):
        raise Unavailable(f"the read models lack event {seq}")
    return Version(*rows[0])


class Projector:
    """Moves the read models and their checkpoint forward together."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def checkpoint(self) -> Checkpoint:
        """Return the last record that has been projected."""
        return Checkpoint(*_sound(await self._session.fetch(_CHECKPOINT)))

    async def project(
        self, start: Checkpoint, records: Sequence[Record], position: int
    ) -> Checkpoint:
        """Write the records that follow `start` in one transaction, and return the checkpoint.

        `position` is that of the last record. Raises `Unusable` at a gap in the ledger.
        """
        seq = start.seq
        for event in (event for record in records for event in record.events):
            if event.seq != (seq := seq + 1):
                raise Unusable(f"the ledger is broken: event {event.seq} follows event {seq - 1}")
        earlier = await self._bodies(projection.earlier_claims(records))
        reached = Checkpoint.after(records[-1], position)
        if await self.checkpoint() != start:
            raise Unavailable("the read models were replaced")
        move = Statement(_MOVE, [(*reached, start.seq, start.command_id)])
        await self._session.write([*projection.project(records, earlier), move])
        return reached

    async def _bodies(self, seqs: list[int]) -> dict[int, str]:
        parameters = ", ".join(f"${number + 1}" for number in range(_LOOKUP_WIDTH))
        sql = f"SELECT seq, body FROM object_versions WHERE seq IN ({parameters})"
        bodies: dict[int, str] = {}
        for start in range(0, len(seqs), _LOOKUP_WIDTH):
            padded = (seqs[start : start + _LOOKUP_WIDTH] + [0] * _LOOKUP_WIDTH)[:_LOOKUP_WIDTH]
            bodies |= {row[0]: row[1] for row in await self._session.fetch(sql, *padded)}
        return bodies


def _sound(rows: Sequence[Row]) -> Row:
    """Return the one row of a query on the checkpoint, less its count of checkpoints."""
    if len(rows) != 1 or rows[0][-1] != 1:
        raise Unavailable(
            "the read models do not agree with their checkpoint: "
            "unless they are being restored, run `moorage rebuild`"
        )
    return rows[0][:-1]


def _narrowed(scope: Scope, arguments: list[object]) -> str:
    """Return a scope as conditions on the table `v`, and add their values to the arguments."""
    conditions = ""
    for column, value in scope._asdict().items():
        if value:
            arguments.append(columns.text(value))
            conditions += f" AND v.{column} = ${len(arguments)}"
    if scope.node:
        conditions += " AND v.node <> ''"  # which lets its index be used
    return conditions
