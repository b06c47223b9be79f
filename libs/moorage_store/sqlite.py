"""The log and the read models in one SQLite file, for one process."""

import fcntl
import re
import sqlite3
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from functools import cache, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, Self

import anyio

from moorage_schemas.events import MAX_RECORD_BYTES
from moorage_store import tables
from moorage_store.database import Replacement, Row, Session, Statement
from moorage_store.errors import Archived, OutcomeUnknown, Unavailable, Unusable
from moorage_store.log import Input, InputStream, Message, OutputStream, Reader, Writer, first_batch
from moorage_store.signal import Signal

FORMAT = 1
_MAX_BATCH = 1000
_MAX_INPUTS = 100_000
_MAX_REPLIES = 10_000
_MAX_REPLY_BYTES = 64 * 2**20
_MAX_NOTES = 1000
_BUSY_SECONDS = 60
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)
_SCHEMA = f"""PRAGMA journal_mode = WAL; PRAGMA user_version = {FORMAT};
    CREATE TABLE IF NOT EXISTS ledger (position integer PRIMARY KEY, record blob NOT NULL);
    CREATE TABLE IF NOT EXISTS snapshots (run integer, number integer, part blob NOT NULL);
    CREATE TABLE IF NOT EXISTS bases (position integer, number integer, part blob NOT NULL);
    CREATE TABLE IF NOT EXISTS notes (number integer PRIMARY KEY, reply blob NOT NULL)"""

# "own": the one process that may write the ledger. "share": beside it, to rebuild the read models.
Access = Literal["own", "share", "read"]


class EmbeddedFile:
    """One SQLite file that holds a cell. Enter it, then use its `log` and its `database`."""

    def __init__(self, path: Path, access: Access = "own") -> None:
        self.path = path
        self._access = access
        self._signals: set[Signal] = set()
        self._writing = anyio.CapacityLimiter(1)
        self.log = _Log(self)
        self.database = _Database(self)

    async def __aenter__(self) -> Self:
        with ExitStack() as stack, self._reaching():
            if self._access == "own":
                lock = stack.enter_context(self.path.with_suffix(".lock").open("w"))
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise Unusable(f"{self.path} is in use by another process") from None
                self.path.touch(0o600)
            elif not self.path.exists():
                raise Unusable(f"there is no {self.path}; for a cell on Kafka, give --kafka")
            self._reader = self._writer = stack.enter_context(self._connect_reader())
            if (found := self._reader.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise Unusable(f"{self.path} is of format {found}, from a newer Moorage")
            if self._access != "read":
                self._writer = stack.enter_context(self._connect("rw"))
                self._writer.execute("PRAGMA synchronous = FULL")
            if self._access == "own":
                self._writer.executescript(_SCHEMA)
                for (note,) in self._writer.execute("SELECT reply FROM notes ORDER BY number"):
                    self.log.add_replies([note])
            self._open = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open.close()

    def query(
        self, sql: str, *arguments: object, size: Callable[[Row], int] | None = None
    ) -> list[Row]:
        """Return a query's rows, or given the size of a row, only one batch of them.

        This may run on the event loop: a read waits for no write.
        """
        with self._reaching(), closing(self._reader.execute(_numbered(sql), arguments)) as rows:
            return first_batch(rows, size) if size else rows.fetchall()

    async def write(self, work: Callable[[sqlite3.Connection], object]) -> None:
        """Run the function in one transaction, on a thread. Raises `OutcomeUnknown`."""

        def transact() -> None:
            with self._writer:
                work(self._writer)

        with self._reaching(OutcomeUnknown):
            await anyio.to_thread.run_sync(transact, limiter=self._writing)

    async def shrink(self) -> None:
        """Give the room of deleted rows back to the file system."""
        await self.write(lambda connection: connection.execute("VACUUM"))

    @contextmanager
    def signal(self) -> Iterator[Signal]:
        """Give a signal that is set at each `announce`, until the block ends."""
        self._signals.add(signal := Signal())
        try:
            yield signal
        finally:
            self._signals.remove(signal)

    def announce(self) -> None:
        """Wake this process's readers and listeners, since something has been written."""
        for signal in self._signals:
            signal.set()

    def _connect(self, mode: Literal["ro", "rw"]) -> closing[sqlite3.Connection]:
        uri = f"{self.path.absolute().as_uri()}?mode={mode}"
        return closing(sqlite3.connect(uri, _BUSY_SECONDS, check_same_thread=False, uri=True))

    @contextmanager
    def _connect_reader(self) -> Iterator[sqlite3.Connection]:
        """Give a connection for queries, even on a disk that is full.

        Connections share an index in a file, which the first one makes. If there is no room for
        it, nobody else has the database open, and an exclusive connection keeps it in memory.
        """
        with self._connect("ro" if self._access == "read" else "rw") as connection:
            try:
                connection.execute("PRAGMA user_version")
            except sqlite3.OperationalError as error:
                if self._access != "read" or error.sqlite_errorcode not in _NO_ROOM:
                    raise
            else:
                yield connection
                return
        with self._connect("rw") as connection:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            yield connection

    @contextmanager
    def _reaching(self, failure: type[Unavailable] = Unavailable) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, sqlite3.IntegrityError) as error:  # a full disk, for one
            raise failure(f"{self.path}: {error}") from error
        except (sqlite3.DatabaseError, OSError) as error:
            raise Unusable(f"{self.path}: {error}") from error


class _Log:
    """Inputs and replies are not on disk. An input that is lost was never answered."""

    max_record_bytes = MAX_RECORD_BYTES

    def __init__(self, file: EmbeddedFile) -> None:
        self.file = file
        self.inputs: deque[Input] = deque()
        self.arrived = Signal()
        self.replies: deque[Message] = deque()
        self._reply_bytes = 0
        self._leading = anyio.Semaphore(1)

    async def prepare(self, *, restoring: bool = False) -> None:
        """Opening the file has done it."""

    async def check(self) -> None:
        if not self.file.path.exists():
            raise Unusable(f"the ledger is lost: {self.file.path} has been deleted or moved")

    async def exists(self) -> bool:
        return True

    async def save_snapshot(self, parts: Sequence[bytes]) -> None:
        def save(connection: sqlite3.Connection) -> None:
            (run,) = connection.execute(
                "SELECT coalesce(max(run), 0) + 1 FROM snapshots"
            ).fetchone()
            connection.execute("DELETE FROM snapshots WHERE run < ?", (run - 1,))
            rows = [(run, number, part) for number, part in enumerate(parts)]
            connection.executemany("INSERT INTO snapshots VALUES (?, ?, ?)", rows)

        await self.file.write(save)

    async def snapshot(self, age: int) -> list[bytes]:
        sql = """SELECT part FROM snapshots WHERE run = (SELECT max(run) FROM snapshots) - $1
            ORDER BY number"""
        return [part for (part,) in self.file.query(sql, age)]

    async def save_base(self, position: int, parts: Sequence[bytes]) -> None:
        def save(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM bases WHERE position = ?", (position,))
            rows = [(position, number, part) for number, part in enumerate(parts)]
            connection.executemany("INSERT INTO bases VALUES (?, ?, ?)", rows)

        await self.file.write(save)

    async def base(self, position: int) -> list[bytes]:
        sql = "SELECT part FROM bases WHERE position = $1 ORDER BY number"
        return [part for (part,) in self.file.query(sql, position)]

    async def cut(self, position: int) -> None:
        def cut(connection: sqlite3.Connection) -> None:
            for table in ("ledger", "bases"):
                connection.execute(f"DELETE FROM {table} WHERE position < ?", (position,))

        await self.file.write(cut)

    async def send(self, stream: InputStream, payload: bytes) -> None:
        if len(self.inputs) >= _MAX_INPUTS:
            raise Unavailable(f"the allocator is {_MAX_INPUTS:,} inputs behind")
        self.inputs.append(Input(stream, payload))
        self.arrived.set()

    @asynccontextmanager
    async def reader(self, stream: OutputStream, position: int | None) -> AsyncIterator[Reader]:
        with self.file.signal() as signal:
            yield _Reader(self, stream, self.end(stream) if position is None else position, signal)

    @asynccontextmanager
    async def lead(self) -> AsyncIterator[Writer]:
        async with self._leading:
            yield _Writer(self)

    def add_replies(self, replies: Sequence[bytes]) -> None:
        """Append replies, and forget the oldest of those that are over the limits."""
        self.replies.extend(Message(*each) for each in enumerate(replies, self.end("replies")))
        self._reply_bytes += sum(map(len, replies))
        while len(self.replies) > _MAX_REPLIES or self._reply_bytes > _MAX_REPLY_BYTES:
            self._reply_bytes -= len(self.replies.popleft().payload)

    def start(self, stream: OutputStream) -> int:
        if stream == "replies":
            return self.replies[0].position if self.replies else 0
        start: int = self.file.query("SELECT coalesce(min(position), 0) FROM ledger")[0][0]
        return start

    def end(self, stream: OutputStream) -> int:
        if stream == "replies":
            return self.replies[-1].position + 1 if self.replies else 0
        end: int = self.file.query("SELECT coalesce(max(position) + 1, 0) FROM ledger")[0][0]
        return end

    def messages(self, stream: OutputStream, position: int) -> list[Message]:
        if stream == "replies":
            count = min(self.end(stream) - position, len(self.replies))
            return list(islice(reversed(self.replies), count))[::-1]
        sql = "SELECT position, record FROM ledger WHERE position >= $1 ORDER BY 1 LIMIT $2"
        rows = self.file.query(sql, position, _MAX_BATCH, size=lambda row: len(row[1]))
        if rows and 0 < position < rows[0][0]:  # here positions have no gaps
            raise Archived(f"position {position} of the ledger in {self.file.path} is archived")
        return [Message(*row) for row in rows]


class _Reader:
    def __init__(self, log: _Log, stream: OutputStream, position: int, signal: Signal) -> None:
        self.position = position
        self._log = log
        self._stream = stream
        self._signal = signal

    async def start(self) -> int:
        return self._log.start(self._stream)

    async def end(self) -> int:
        return self._log.end(self._stream)

    async def read(self, wait: float) -> list[Message]:
        await anyio.lowlevel.checkpoint()
        deadline = anyio.current_time() + wait
        while not (messages := self._log.messages(self._stream, self.position)):
            if (left := deadline - anyio.current_time()) <= 0:
                return []
            await self._signal.wait(left)
        self.position = messages[-1].position + 1
        return messages


class _Writer:
    def __init__(self, log: _Log) -> None:
        self._log = log
        self._polled = 0
        self._behind = 0  # inputs that were there at the last `caught_up`, and are yet to be polled

    async def poll(self, wait: float) -> list[Input]:
        await self._log.arrived.wait(wait if len(self._log.inputs) == self._polled else 0)
        waiting = islice(self._log.inputs, self._polled, self._polled + _MAX_BATCH)
        inputs = first_batch(waiting, lambda each: len(each.payload))
        self._polled += len(inputs)
        self._behind -= len(inputs)
        return inputs

    async def caught_up(self) -> bool:
        behind, self._behind = self._behind, len(self._log.inputs) - self._polled
        return behind <= 0

    async def commit(
        self, records: Sequence[bytes], replies: Sequence[bytes], *, repeatable: bool = False
    ) -> int | None:
        log = self._log
        if records:
            rows = [(record,) for record in records]
            sql = "INSERT INTO ledger (record) VALUES (?)"
            await log.file.write(lambda connection: connection.executemany(sql, rows))
        log.add_replies(replies)
        for _ in range(self._polled):
            log.inputs.popleft()
        self._polled = 0
        if records or replies:
            log.file.announce()
        return log.end("ledger") - 1 if records else None

    async def note(self, reply: bytes) -> None:
        def note(connection: sqlite3.Connection) -> None:
            added = connection.execute("INSERT INTO notes (reply) VALUES (?)", (reply,))
            oldest = (added.lastrowid or 0) - _MAX_NOTES
            connection.execute("DELETE FROM notes WHERE number <= ?", (oldest,))

        await self._log.file.write(note)
        self._log.add_replies([reply])


class _Database:
    def __init__(self, file: EmbeddedFile) -> None:
        self._file = file
        self._projecting = anyio.Semaphore(1)

    async def migrate(self) -> None:
        def migrate(connection: sqlite3.Connection) -> None:
            connection.execute(tables.VERSION_TABLE)
            version = connection.execute(tables.VERSION_QUERY).fetchone()[0]
            script = tables.migration(version, name="text", time="integer", json="text")
            connection.executescript(f"BEGIN; {script} COMMIT")

        await self._file.write(migrate)

    async def fetch(self, sql: str, *arguments: object) -> Sequence[Row]:
        await anyio.lowlevel.checkpoint()
        return self._file.query(sql, *arguments)

    async def has_table(self, name: str) -> bool:
        return bool(await self.fetch("SELECT 1 FROM sqlite_master WHERE name = $1", name))

    async def write(self, statements: Sequence[Statement]) -> None:
        def write(connection: sqlite3.Connection) -> None:
            for each in statements:
                connection.executemany(_numbered(each.sql), each.rows)

        await self._file.write(write)
        self._file.announce()

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        async with self._projecting:
            yield self

    @asynccontextmanager
    async def listener(self) -> AsyncIterator[Callable[[float], Awaitable[None]]]:
        with self._file.signal() as signal:
            yield signal.wait

    @asynccontextmanager
    async def replacement(self) -> AsyncIterator[Replacement]:
        with TemporaryDirectory(dir=self._file.path.parent) as folder:
            async with EmbeddedFile(Path(folder) / "next.db") as new:
                await new.database.migrate()
                yield Replacement(new.database, partial(self._swap, new.path))

    async def _swap(self, new: Path, catch_up: Callable[[], Awaitable[object]]) -> None:
        async def caught_up() -> None:
            await catch_up()

        def swap(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")  # which holds the ledger still too
            anyio.from_thread.run(caught_up)
            with closing(sqlite3.connect(new)) as source:
                listing = (
                    "SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY rowid"
                )
                for kind, name, sql in source.execute(listing).fetchall():
                    if name in ("ledger", "snapshots", "bases", "notes"):
                        continue
                    connection.execute(f"DROP {kind} IF EXISTS {name}")
                    connection.execute(sql)
                    if kind == "table":
                        rows = source.execute(f"SELECT * FROM {name}")
                        marks = ", ".join("?" * len(rows.description))
                        connection.executemany(f"INSERT INTO {name} VALUES ({marks})", rows)

        await self._file.write(swap)


@cache
def _numbered(sql: str) -> str:
    return re.sub(r"\$(\d+)", r"?\1", sql)
