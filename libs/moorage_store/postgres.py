"""The read models on Postgres, one schema for each cell. The only module that knows its client."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

import anyio
import asyncpg

from moorage_store import tables
from moorage_store.database import Replacement, Row, Session, Statement
from moorage_store.errors import Unavailable, Unusable
from moorage_store.signal import Signal

_MAX_CONNECTIONS = 8
_DEADLINE = 20.0
_SESSION_LAPSE = "5s"  # so that a frozen projector lets go of its lock
_LOCK_RETRY = 0.25
_COPY_ROWS = 12  # COPY takes more round trips than INSERT, and a third of the time for each row
_TLS_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_EPOCH_OFFSET = 946_684_800_000  # Postgres counts from 2000
_NOT_VALID = (
    "the Postgres URL is not valid: postgresql://USER:PASSWORD@HOST/DATABASE, "
    "with any of / ? # @ & in the password percent-encoded"
)


def _address(url: str) -> str:
    """Return a URL's hosts and ports, for messages. Raises `Unusable` for a bad URL.

    The client's own errors would quote a password that cuts the URL short.
    """
    try:
        parts = urlsplit(url)
        parameters = parse_qs(parts.query, strict_parsing=True)
    except ValueError:
        raise Unusable(_NOT_VALID) from None
    if "@" in parts.path + "".join(parameters) or "#" in url or parts.netloc.count("@") > 1:
        raise Unusable(_NOT_VALID)
    address = parts.netloc.rpartition("@")[2]
    if not all(re.fullmatch(r"(\[.*\]|[^:]*)(:[0-9]{0,5})?", each) for each in address.split(",")):
        raise Unusable(_NOT_VALID)
    for name in _TLS_FILES:
        if name in parameters and not Path(parameters[name][-1]).is_file():
            raise Unusable(f"the Postgres URL's {name} is not a file: {parameters[name][-1]}")
    return address


class Postgres:
    """The `Database` of one cell on Postgres. It connects when it is first used."""

    def __init__(self, url: str, cell: str) -> None:
        self._url = url
        self._cell = cell
        self._schema = "moorage_" + cell.replace("-", "_")
        self._address = _address(url)
        # asyncpg's own pool waits without a deadline to clean up after a cancelled query.
        self._idle: list[Any] = []
        self._slots = anyio.Semaphore(_MAX_CONNECTIONS, fast_acquire=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._drop_idle()

    async def migrate(self) -> None:
        with self._reaching():
            try:
                connection = await self._connect()
            except asyncpg.InvalidCatalogNameError as error:
                await self._create_database(str(error).split('"')[1])
                connection = await self._connect()
        try:
            with self._reaching():
                await connection.execute("BEGIN")
                await connection.execute(
                    "SELECT pg_advisory_xact_lock(hashtext($1), 1)", self._schema
                )
                if not await connection.fetchval(
                    "SELECT 1 FROM pg_namespace WHERE nspname = $1", self._schema
                ):
                    await connection.execute(f'CREATE SCHEMA "{self._schema}"')
                if await connection.fetchval("SELECT current_schema()") != self._schema:
                    raise Unusable(
                        f"a connection to Postgres at {self._address} does not stay in schema "
                        f"{self._schema}: the user needs USAGE on it, and a pooler session pooling"
                    )
                await connection.execute(tables.VERSION_TABLE)
                version = await connection.fetchval(tables.VERSION_QUERY)
                # json, not jsonb, which refuses \u0000 and would reorder what users wrote.
                types = {"name": 'text COLLATE "C"', "time": "timestamptz", "json": "json"}
                await connection.execute(tables.migration(version, **types) + "COMMIT")
        finally:
            connection.terminate()

    async def fetch(self, sql: str, *arguments: object) -> Sequence[Row]:
        with self._reaching():
            async with self._slots:
                connection = self._idle.pop() if self._idle else None
                if connection is None or connection.is_closed():
                    connection = await self._connect()
                try:
                    rows: Sequence[Row] = await connection.fetch(sql, *arguments)
                except BaseException:
                    connection.terminate()
                    raise
                self._idle.append(connection)
                return rows

    async def has_table(self, name: str) -> bool:
        return bool((await self.fetch("SELECT to_regclass($1::text) IS NOT NULL", name))[0][0])

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        async with self._own_connection() as connection:
            session = _Session(connection, self._schema, self._reaching)
            # What a crash of Postgres loses is projected again, so commits need not wait for disk.
            settings = {
                "synchronous_commit": "off",
                "idle_session_timeout": _SESSION_LAPSE,
                "idle_in_transaction_session_timeout": _SESSION_LAPSE,
            }
            for setting in settings.items():
                await session.fetch("SELECT set_config($1, $2, false)", *setting)
            lock = "SELECT pg_try_advisory_lock(hashtext($1), 2)"
            while not (await session.fetch(lock, self._schema))[0][0]:  # noqa: ASYNC110
                await anyio.sleep(_LOCK_RETRY)
            yield session

    @asynccontextmanager
    async def listener(self) -> AsyncIterator[Callable[[float], Awaitable[None]]]:
        written = Signal()
        async with self._own_connection() as connection:
            connection.add_termination_listener(lambda _: written.set())
            with self._reaching():
                await connection.add_listener(self._schema, lambda *_: written.set())

            async def wait(seconds: float) -> None:
                await written.wait(seconds)
                if connection.is_closed():
                    raise Unavailable(f"Postgres at {self._address} closed the connection")

            yield wait

    @asynccontextmanager
    async def replacement(self) -> AsyncIterator[Replacement]:
        # No cell's name has a $.
        async with (
            self._own_connection() as connection,
            Postgres(self._url, f"{self._cell}$new") as new,
        ):
            with self._reaching():
                lock = "SELECT pg_try_advisory_lock(hashtext($1), 3)"
                if not await connection.fetchval(lock, self._schema):
                    raise Unusable("another rebuild of this cell is under way")
                await connection.execute(f'DROP SCHEMA IF EXISTS "{new._schema}" CASCADE')
            await new.migrate()
            yield Replacement(new, partial(self._swap, connection, new._schema))

    async def _swap(
        self, connection: Any, new: str, catch_up: Callable[[], Awaitable[object]]
    ) -> None:
        live, old = self._schema, f"{self._schema}$old"
        with self._reaching():
            await connection.execute(f'DROP SCHEMA IF EXISTS "{old}" CASCADE')
            await connection.execute(f'BEGIN; CREATE SCHEMA IF NOT EXISTS "{live}"')
            if await connection.fetchval("SELECT to_regclass('checkpoint')::text"):
                await connection.execute("LOCK checkpoint IN EXCLUSIVE MODE")  # reads go on
        await catch_up()
        with self._reaching():
            await connection.execute(f'ALTER SCHEMA "{live}" RENAME TO "{old}"')
            await connection.execute(f'ALTER SCHEMA "{new}" RENAME TO "{live}"; COMMIT')
            await connection.execute(f'DROP SCHEMA "{old}" CASCADE')

    @asynccontextmanager
    async def _own_connection(self) -> AsyncIterator[Any]:
        with self._reaching():
            connection = await self._connect()
        try:
            yield connection
        finally:
            connection.terminate()

    async def _connect(self) -> Any:
        settings = {"application_name": "moorage"}
        connection = await asyncpg.connect(self._url, server_settings=settings)
        try:
            await self._set_up(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def _set_up(self, connection: Any) -> None:
        # PgBouncer refuses these as start-up parameters, or drops them.
        await connection.execute(f'SET search_path = "{self._schema}"; SET jit = off')
        await connection.set_type_codec(
            "timestamptz",
            schema="pg_catalog",
            encoder=lambda time: ((time - _EPOCH_OFFSET) * 1000,),
            decoder=lambda parts: parts[0] // 1000 + _EPOCH_OFFSET,
            format="tuple",
        )

    async def _create_database(self, name: str) -> None:
        connection = await asyncpg.connect(self._url, database="postgres")
        try:
            # Another replica may be doing the same.
            with suppress(asyncpg.DuplicateDatabaseError, asyncpg.UniqueViolationError):
                await connection.execute(f'CREATE DATABASE "{name}"')
        finally:
            connection.terminate()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Give the block a deadline, and turn the client's errors into the store's."""
        try:
            with anyio.fail_after(_DEADLINE):
                yield
        except asyncpg.ClientConfigurationError as error:
            is_of_tls = str(error).startswith(("`sslmode`", "root certificate file"))
            raise Unusable(f"the Postgres URL: {error}" if is_of_tls else _NOT_VALID) from None
        except (
            asyncpg.PostgresError,
            asyncpg.InterfaceError,
            asyncpg.InternalClientError,
            OSError,
        ) as error:
            self._drop_idle()
            why = str(error) or "no answer in time"
            raise Unavailable(f"Postgres at {self._address}: {why}") from error

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()


class _Session:
    def __init__(self, connection: Any, channel: str, reaching: Callable[[], Any]) -> None:
        self._connection = connection
        self._channel = channel
        self._reaching = reaching

    async def fetch(self, sql: str, *arguments: object) -> Sequence[Row]:
        with self._reaching():
            rows: Sequence[Row] = await self._connection.fetch(sql, *arguments)
        return rows

    async def write(self, statements: Sequence[Statement]) -> None:
        # After a failure the session is closed, which rolls back.
        with self._reaching():
            # A rebuild's swap waits for this lock, so no write is split between old tables and new.
            await self._connection.execute("BEGIN; LOCK checkpoint IN ROW EXCLUSIVE MODE")
            for sql, rows, table, columns in statements:
                if table and len(rows) >= _COPY_ROWS:
                    await self._connection.copy_records_to_table(
                        table, records=rows, columns=columns
                    )
                else:
                    await self._connection.executemany(sql, rows)
            await self._connection.execute(f'NOTIFY "{self._channel}"; COMMIT')
