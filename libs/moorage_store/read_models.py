"""Objects by version and allocations over time, in SQL that both databases speak."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage_schemas.events import Record
from moorage_schemas.meta import Key
from moorage_store import columns, projection
from moorage_store.database import Database, Session, Statement
from moorage_store.errors import Unusable

_CHECKPOINT = "SELECT seq, position, command_id FROM checkpoint"
_VERSION_COLUMNS = """v.seq, v.kind, v.namespace, v.name, v.uid, v.node, v.event, v.time,
    v.command_id, v.cause, v.sender, v.reason, v.message, v.warning, v.body"""
WITH_PREVIOUS = f"""SELECT {_VERSION_COLUMNS},
    (SELECT body FROM object_versions WHERE seq = v.previous) FROM object_versions v"""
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
    previous_body: str | None = None  # not for notices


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
        return Checkpoint(*(await self.database.fetch(_CHECKPOINT))[0]).seq

    async def get(self, key: Key) -> tuple[int, str | None]:
        """Return the seq that the projection has reached, and the object's body if it exists."""
        sql = """SELECT seq,
                (SELECT body FROM objects WHERE kind = $1 AND namespace = $2 AND name = $3)
            FROM checkpoint"""
        seq, body = (await self.database.fetch(sql, *columns.key(key)))[0]
        return seq, body

    async def page(self, scope: Scope, at: int, after: tuple[str, str], limit: int) -> list[Listed]:
        """Return objects as they stood at the seq `at`, ordered by namespace and name.

        The page starts after the namespace and name `after`.
        """
        arguments: list[object] = [at, *after, limit]
        narrowed = _narrowed(scope, arguments) + " AND (v.namespace, v.name) > ($2, $3)"
        # Those unchanged since, and the versions that later changes replaced. The cost follows
        # the page and the changes since, not the length of the history.
        sql = f"""SELECT * FROM (
                SELECT namespace, name, body FROM objects v WHERE seq <= $1 {narrowed}
                ORDER BY namespace, name LIMIT $4) unchanged
            UNION ALL
                SELECT v.namespace, v.name, v.body
                FROM object_versions later JOIN object_versions v ON v.seq = later.previous
                WHERE later.seq > $1 AND later.previous <= $1 {narrowed}
            ORDER BY namespace, name LIMIT $4"""
        return [Listed(*row) for row in await self.database.fetch(sql, *arguments)]

    async def changes(self, after: int, through: int, kind: str = "") -> list[Version]:
        """Return the versions after one seq and through another, in order, of one kind or all."""
        arguments: list[object] = [after, through]
        narrowed = _narrowed(Scope(kind), arguments)
        sql = f"{WITH_PREVIOUS} WHERE seq > $1 AND seq <= $2 {narrowed} ORDER BY seq"
        return [Version(*row) for row in await self.database.fetch(sql, *arguments)]

    async def notices(
        self, scope: Scope, since: int, after: int, at: int, limit: int
    ) -> list[Version]:
        """Return the versions since a time from which Kubernetes Events are derived, in order."""
        arguments: list[object] = [since, after, at, limit]
        sql = f"""SELECT {_VERSION_COLUMNS} FROM object_versions v
            WHERE reason IS NOT NULL AND time > $1 AND seq > $2 AND seq <= $3
            {_narrowed(scope, arguments)} ORDER BY seq LIMIT $4"""
        return [Version(*row) for row in await self.database.fetch(sql, *arguments)]


class Projector:
    """Moves the read models and their checkpoint forward together."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def checkpoint(self) -> Checkpoint:
        """Return the last record that has been projected."""
        return Checkpoint(*(await self._session.fetch(_CHECKPOINT))[0])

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
        move = Statement(
            "UPDATE checkpoint SET seq = $1, position = $2, command_id = $3", [reached]
        )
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


def _narrowed(scope: Scope, arguments: list[object]) -> str:
    """Return a scope as conditions on the table `v`, and add their values to the arguments."""
    conditions = ""
    for column, value in scope._asdict().items():
        if value:
            arguments.append(columns.text(value))
            conditions += f" AND v.{column} = ${len(arguments)}"
    return conditions + " AND v.node <> ''" * bool(scope.node)  # which lets its index be used
