"""What the read models need of an SQL database. Parameters are written `$1`, `$2`."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

Row = Sequence[Any]


class Statement(NamedTuple):
    """One SQL statement, and the rows of parameters to run it with."""

    sql: str
    rows: Sequence[Row] = ()  # it is run once for each
    appends_to: str = ""  # the table, if all it does is to insert each row, of the columns below
    columns: Sequence[str] = ()


class Session(Protocol):
    """The right to write the read models, which one replica holds at a time.

    It lapses if it is not used for some seconds.
    """

    async def fetch(self, sql: str, *arguments: object) -> Sequence[Row]:
        """Run a query on the session's own connection, and return its rows."""

    async def write(self, statements: Sequence[Statement]) -> None:
        """Run the statements in one transaction, and then wake every listener."""


class Replacement(NamedTuple):
    """Empty tables beside the live ones, which a rebuild fills and then swaps in."""

    database: "Database"
    # Holds the live tables still, runs the function, and then puts these in their place.
    swap: Callable[[Callable[[], Awaitable[object]]], Awaitable[None]]


class Database(Protocol):
    """An SQL database that holds one cell's read models.

    Times go in and out as milliseconds since 1970, and JSON as text.
    """

    async def migrate(self) -> None:
        """Create or update the tables. Raises `Unusable` for those of a newer release."""

    async def fetch(self, sql: str, *arguments: object) -> Sequence[Row]:
        """Run a query and return its rows. Raises `Unavailable`."""

    async def has_table(self, name: str) -> bool:
        """Tell whether the cell has a table of that name."""

    def session(self) -> AbstractAsyncContextManager[Session]:
        """Wait until no other replica has a session, and open one."""

    def listener(self) -> AbstractAsyncContextManager[Callable[[float], Awaitable[None]]]:
        """Give a function that waits for the next write, for so many seconds at most."""

    def replacement(self) -> AbstractAsyncContextManager[Replacement]:
        """Make empty tables beside the live ones. They replace those only if `swap` is called."""
