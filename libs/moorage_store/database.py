"""What the read models need of an SQL database. Parameters are written `$1`, `$2`."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

Row = Sequence[Any]


class Statement(NamedTuple):
    sql: str
    rows: Sequence[Row] = ()  # it is run once for each
    appends_to: str = ""  # the table, if all it does is to insert each row, of the columns below
    columns: Sequence[str] = ()


class Session(Protocol):
    """Held by the one replica that projects. It lapses if it is not used for some seconds."""

    async def fetch(self, sql: str, *arguments: object) -> Sequence[Row]: ...

    async def write(self, statements: Sequence[Statement]) -> None:
        """In one transaction, after which every listener is woken."""


class Replacement(NamedTuple):
    """Empty tables beside the live ones."""

    database: "Database"
    # Holds the live tables still, runs the function, and then puts these in their place.
    swap: Callable[[Callable[[], Awaitable[object]]], Awaitable[None]]


class Database(Protocol):
    """Times go in and out as milliseconds since 1970, and JSON as text."""

    async def migrate(self) -> None:
        """Create or update the tables. Raises `Unusable` for those of a newer release."""

    async def fetch(self, sql: str, *arguments: object) -> Sequence[Row]: ...

    def session(self) -> AbstractAsyncContextManager[Session]:
        """Waits until no other replica has one."""

    def listener(self) -> AbstractAsyncContextManager[Callable[[float], Awaitable[None]]]:
        """Gives a function that waits, for so many seconds at most, for a write."""

    def replacement(self) -> AbstractAsyncContextManager[Replacement]: ...
